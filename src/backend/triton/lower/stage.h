#pragma once

#include "backend/triton/program.h"

namespace kw::triton {

/// Adds the stage's code to an empty program. That is left with dead code, and parameters that only this uses.
void write_stage(const ir::Kernel& kernel, const ir::Op& stage, const TargetInfo& target, Program& program);

}  // namespace kw::triton
