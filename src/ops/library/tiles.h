// Pieces that several of the library's kernels are made of.
#pragma once

#include <functional>

#include "ops/framework/invocation.h"
#include "ops/framework/parameters.h"

namespace kw::ops {

inline bool is_gpu(const TargetInfo& target) { return target.architecture == Architecture::nvidia; }
/// Whether the CUDA back end will run the call. Its blocks are many and small, unlike the programs of emitted Triton.
bool is_for_cuda(const Invocation& call);

inline constexpr int64_t kLongestLine = int64_t{1} << 28;

/// A tile that holds a whole row has a power of two as its capacity, so that few kernels serve every width.
int64_t capacity_for(int64_t length);
/// The same in coarser steps, where the speed does not depend on it.
int64_t coarse_capacity_for(int64_t length);
/// A full axis, which may be empty.
inline Dim fixed(int64_t size) { return size > 0 ? Dim(size) : upto(1, 0); }

/// A few whole rows of matrices that have the same height.
struct Rows {
  Value first;
  Dim height;
  Dim width;

  /// As float32. A vector gives one row.
  Value load(const TensorRef& matrix) const { return matrix.load({first, 0}, {height, width}, Bounds::exact).to(f32); }
  Value load_row(const TensorRef& vector) const { return vector.load({0}, {width}, Bounds::exact).to(f32); }
  void store(const TensorRef& matrix, const Value& tile) const { matrix.store({first, 0}, tile.to(matrix.dtype())); }
  /// Codes and scales such that `tile` is about their product.
  void store_quantised(const TensorRef& codes, const TensorRef& scales, const Value& tile) const;
};
void for_each_rows(Builder& k, const Value& height, const Value& width, int64_t capacity,
                   const std::function<void(const Rows&)>& body);

inline Value silu(const Value& a) { return a / (1 + exp(-a)); }
/// 1 / sqrt(mean(x^2) + epsilon) for each row of a float32 matrix, also where the squares are beyond float32's range.
Value inverse_rms(Builder& k, const Value& x, const Value& epsilon);
/// The exponential of a score less the largest. A GPU has an instruction for exp2, and needs 16 for exp. That adds an
/// error of about the difference's last bit, which only weights that stay in float32 would show.
Value softmax_exp(const Value& difference, bool uses_exp2);
/// Along the last axis.
Value softmax_of(const Value& x, bool uses_exp2 = false);

struct Largest {
  Value value;
  Value place;
};

/// Of each row. NaN counts as the largest, and of equals the least place wins.
Largest largest_of(const Value& stored, const Value& places);

/// Adds a row to a table for each of 0, `step` and so on below `end`, after the `count` rows that it has. `row` is
/// given a column of those numbers, and gives a column or a scalar for each of the table's.
void append_rows(Builder& k, const TensorRef& table, Value& count, const Value& end, const Operand& step,
                 const std::function<std::vector<Value>(const Value&)>& row);

/// Fails, naming the place, unless each element of a vector is at least `low` and below `high`.
void require_between(Builder& k, const TensorRef& vector, const std::string& name, const Operand& low,
                     const Operand& high);
/// The same for the slots of a cache. Those that are not negative must also be distinct.
void require_slots(Builder& k, const TensorRef& slots, const std::string& name, const Value& high, int64_t capacity);
/// That capacity, for sorting so many slots. With 0, the blocks of a GPU share the work instead.
inline int64_t capacity_for_slots(const Invocation& call, int64_t count) {
  return is_for_cuda(call) && count <= kLongestLine ? 0 : coarse_capacity_for(count);
}
/// Stores the place that a stable sort would give each integer of a vector. It compares all pairs.
void store_ranks(Builder& k, const TensorRef& vector, const TensorRef& ranks);
/// Fails unless running totals never fall, and end at `total` if there is one.
void require_ends(Builder& k, const TensorRef& ends, const std::string& name, const std::optional<Value>& total);
/// Where a sequence starts, given running totals.
inline Value start_of(const TensorRef& ends, const Value& sequence) {
  return where(sequence > 0, ends.at({maximum(sequence - 1, 0)}), 0);
}
/// An entry of a block table, which must name one of `pages`.
Value page_at(Builder& k, const TensorRef& table, const Value& sequence, const Value& place, const Value& pages);

}  // namespace kw::ops
