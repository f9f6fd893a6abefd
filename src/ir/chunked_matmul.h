#pragma once

#include "ir/builder.h"

namespace kw::ir {

/// Builds `a` times `b` as a loop that multiplies `step` of K at a time, and adds up the partial products as `total`.
Value matmul_in_chunks(Builder& out, Value a, Value b, int64_t step, DType total);

}  // namespace kw::ir
