// Kernels for an Ascend chip or an NVIDIA GPU, as Triton's source. See docs/ascend.md.
#pragma once

#include <string>

#include "kernwright/kernel.h"

namespace kw {

/// A Python module whose launch() runs the kernel on PyTorch tensors. `target` is a chip's name or file, as for
/// find_target, or a GPU's architecture such as "sm_90".
std::string emit_triton(const Kernel& kernel, const std::string& target);

}  // namespace kw
