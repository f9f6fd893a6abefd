#pragma once

#include "analysis/separable_axes.h"

namespace kw::passes {

/// Gives a parallel loop one more index, which runs over chunks of `axis`. Each chunk is `step` long, which may be
/// decided at run time but never exceeds `capacity`, and is a multiple of `granule`, a power of two, if the axis is.
void cut_axis(ir::Kernel& kernel, ir::Op& parallel, const analysis::SeparableAxis& axis, int64_t capacity,
              ir::Value step, int64_t granule);

}  // namespace kw::passes
