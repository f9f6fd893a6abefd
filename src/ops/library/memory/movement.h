#pragma once

#include "ops/framework/invocation.h"

namespace kw::ops {

/// Copies to `y` the slices along `axis` that a vector of indices names. If `wraps`, a negative one counts from the
/// end.
void gather_into(Invocation& call, const Tensor& x, int axis, const Tensor& indices, const Tensor& y,
                 bool wraps = false);

}  // namespace kw::ops
