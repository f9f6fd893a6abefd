#include <algorithm>
#include <unordered_map>

#include "ops/library/library.h"

namespace kw::ops {

const std::vector<Operator>& registry() {
  static const std::vector<Operator> operators = [] {
    std::vector<Operator> all;
    for (const auto family : {block_quant_operators,
                              chunk_cat_operators,
                              matmul_operators,
                              selected_attention_operators,
                              fused_matmul_operators,
                              elementwise_operators,
                              along_axis_operators,
                              norm_operators,
                              rotary_operators,
                              attention_operators,
                              sparse_attention_operators,
                              movement_operators,
                              sampling_operators,
                              paged_cache_operators,
                              expert_operators,
                              lightning_indexer_operators,
                              sparse_flash_attention_operators,
                              mla_preprocess_operators,
                              gated_delta_rule_operators,
                              scatter_operators,
                              indexing_operators,
                              moe_token_operators,
                              speculative_operators,
                              layer_norm_operators,
                              dequant_operators})
      std::ranges::move(family(), std::back_inserter(all));
    std::ranges::for_each(all, add_defaults);
    return all;
  }();
  return operators;
}

const Operator* find_operator(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Operator*> all;
    for (const Operator& op : registry()) {
      all.emplace(op.name, &op);
      for (const std::string& kernel_type : op.kernel_types) all.emplace(kernel_type, &op);
    }
    return all;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

}  // namespace kw::ops
