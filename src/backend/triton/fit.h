#pragma once

#include "passes/passes.h"

namespace kw::triton {

void fit(ir::Kernel& kernel, PassContext& context);

}  // namespace kw::triton
