// What the shapes of a row mean, for the kernel types whose work they do not show by themselves.
#pragma once

#include "ops/framework/operator.h"
#include "perfdb/rows/slots.h"

namespace kw::perfdb {

/// The operator of a kernel type, perhaps before a suffix such as _Decode. Null if we have none.
const ops::Operator* operator_for(const std::string& kernel);

/// `groups` GEMMs of [m, k] and [k, n]. For experts, m is the rows of them all.
struct Gemm {
  int64_t groups, m, n, k;
  bool weight_is_transposed;  ///< It is [n, k].
};
/// Nothing if the operator is no GEMM, or the shapes are not those of one.
std::optional<Gemm> gemm_of(const std::string& op, const Tensors& tensors);

struct AttentionRow {
  enum Slots : uint8_t {
    kQuery = 0,
    kKey = 1,
    kValue = 2,
    kMask = 4,
    kQueryLengths = 5,
    kKeyLengths = 6,
    kBlockTable = 14,
    kQueryRope = 24,
    kKeyRope = 25,
    kCount = 31
  };

  int64_t batch;
  Shape queries, keys;  ///< A length for each sequence, or one for them all.
  int64_t heads, kv_heads, key_width, value_width, rope_width;
  int64_t page;  ///< 0 unless the keys are paged.
  std::string layout;
  int64_t sparse_mode;
  bool lengths_are_guessed;
  bool batch_is_guessed = false, mode_is_guessed = false;
  int64_t window = 0;  ///< The most keys that a query sees; 0 for all.

  /// Of a query and a key that it sees.
  double pairs() const;
};
/// From msmodeling's Runtime cells, from `Batch` and `Seq Len`, or from the shapes alone.
std::optional<AttentionRow> attention_of(const Row& row, const Tensors& tensors);
/// Whether `attention_of` has accounted for a column.
bool describes_attention(const std::string& column);

/// Of DeepSeek's indexer, or its sparse attention.
struct PagedRow {
  int64_t sequences;
  int64_t queries;  ///< Of all sequences.
  int64_t keys;     ///< Of each.
  bool length_is_guessed;

  /// Of a query and a key that it sees, if none sees more than `most`.
  double pairs(int64_t most = INT64_MAX) const;
};
/// Without a cell for the length, each sequence fills its row of the block table, as far as the cache allows.
std::optional<PagedRow> paged_row_of(const ops::Operator& op, const Row& row, const Tensors& tensors);

/// A whole layer of gated experts with its routing, as one device runs it: [tokens, hidden] and [local, 2 width,
/// hidden].
struct ExpertLayer {
  int64_t tokens, hidden, width, local, experts, top_k;
};
/// Nothing unless it has those two inputs and `TopK`.
std::optional<ExpertLayer> expert_layer_of(const Row& row, const Tensors& tensors);
/// Whether `expert_layer_of` has accounted for a column.
bool describes_expert_layer(const std::string& column);

/// Equal for rows of one kernel type that describe the same launch.
std::string identity_of(const std::string& kernel, const Row& row);
/// Rounded to what a spreadsheet keeps, if it is a number.
std::string comparable(const std::string& cell);

/// Gives each slot that lacks a type or a format the one that our operator usually has there, or else DT_BF16 and ND.
/// A float type follows that of the first input, or `floats`.
void give_default_types(const std::string& kernel, Tensors& tensors, DType floats = bf16);
void give_default_types(const std::string& kernel, Row& row, DType floats = bf16);

}  // namespace kw::perfdb
