// Packed queries over a paged cache, as DeepSeek's indexer and its sparse attention both take them.
#pragma once

#include "ops/library/attention/attention.h"

namespace kw::ops {

/// Whether `sparse_mode` lets a query see only the keys up to its own.
bool is_causal(const Settings& settings);
/// The lengths, the block table and the mode, followed by `others`.
std::vector<Passed> with_sequences(Invocation& call, const std::vector<Passed>& others);

/// Checks the lengths and every block in use, and notes what each query sees.
class PagedQueries {
 public:
  PagedQueries(Builder& k, const Parameters& p);

  Value sequence(const Value& query) const { return table_.at({query, 0}); }
  Value visible(const Value& query) const { return table_.at({query, 1}); }

 private:
  TensorRef table_;
};

/// The same for references, costs and generated inputs.
struct PagedQuery {
  int64_t sequence;
  int64_t keys;  ///< Of its sequence.
  int64_t visible;
};
std::vector<PagedQuery> paged_queries(const NamedTensors& inputs, const Settings& settings);
/// Where a token of a sequence is, among all the rows of a cache.
int64_t row_of_token(const NamedTensors& inputs, int64_t sequence, int64_t token);

Declaration query_ends_input();
Declaration key_lengths_input();
Declaration block_table_input();
Attribute sparse_mode_attribute();
/// The shape of a generated cache with rows of the size `width`.
Shape generated_cache(const Generator& g, const char* width);
void generate_block_table(Generator& g);

}  // namespace kw::ops
