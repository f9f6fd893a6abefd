#pragma once

#include "fuzz/differential.h"

namespace kw::fuzz {

/// Emits each kernel as a Triton module for a random target, and has run_module.py launch that. `python` must have
/// PyTorch and Triton, and the environment says how Triton runs. What the back end refuses is thrown as Unsupported.
Runner through_triton(const std::string& python);

}  // namespace kw::fuzz
