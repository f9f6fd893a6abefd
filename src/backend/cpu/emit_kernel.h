#pragma once

#include "backend/backend.h"
#include "backend/cpu/code.h"

namespace kw::cpu {

/// Fills `code` with the symbols of runtime/abi.h.
void emit_kernel(Code& code, const ir::Kernel& kernel, const CompileOptions& options);

}  // namespace kw::cpu
