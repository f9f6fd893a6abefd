// Ahead-of-time compilation: a kernel as files for a program that has no compiler.
#pragma once

#include "backend/backend.h"

namespace kw::cpu {

/// An object, with its C header and the C++ source that every such object links with.
Artifact compile_ahead_of_time(const ir::Kernel& lowered, const CompileOptions& options);

}  // namespace kw::cpu
