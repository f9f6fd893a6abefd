// The operators that are declared as definitions, family by family.
#pragma once

#include "ops/framework/definition.h"

namespace kw::ops {

using Definitions = std::vector<Definition>;

const Definitions& definitions();

Definitions elementwise_operators();
Definitions along_axis_operators();
Definitions norm_operators();
Definitions rotary_operators();
Definitions attention_operators();
Definitions sparse_attention_operators();
Definitions movement_operators();
Definitions sampling_operators();
Definitions paged_cache_operators();
Definitions product_operators();
Definitions expert_operators();

}  // namespace kw::ops
