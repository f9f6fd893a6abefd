#pragma once

#include "ops/framework/operator.h"

namespace kw::pypto {

/// The tokens that a partial block needs to count, as in PyPTO's tests.
inline constexpr int kCompressedBlock = 32;

struct AttentionAttributes {
  float scale;
  int front, near, block_size, page_size;
};

/// What PyPTO's source computes, quirks included, in double precision. The inputs have been checked by running it.
ops::Expected attention_reference(const NamedTensors& inputs, const AttentionAttributes& attributes);
/// What the cost formulas of selected_attention name.
ops::Quantities measure_attention(const NamedTensors& inputs, const AttentionAttributes& attributes);

}  // namespace kw::pypto
