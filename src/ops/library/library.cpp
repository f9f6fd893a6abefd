#include "ops/library/library.h"

#include <algorithm>

namespace kw::ops {

const Definitions& definitions() {
  static const Definitions all = [] {
    Definitions joined;
    for (const auto family : {product_operators, elementwise_operators, along_axis_operators, norm_operators,
                              rotary_operators, attention_operators, sparse_attention_operators, movement_operators,
                              sampling_operators, paged_cache_operators, expert_operators})
      std::ranges::move(family(), std::back_inserter(joined));
    return joined;
  }();
  return all;
}

}  // namespace kw::ops
