#pragma once

#include "kernwright/program.h"

namespace kw::ops {

/// Copies between any two layouts. The tensors have the same type and shape, and at least two axes.
void copy_matrices(const Tensor& from, const Tensor& to, const Options& options);

}  // namespace kw::ops
