#pragma once

#include "ir/ir.h"

namespace kw::ir {

/// Throws an Error at the first operation that breaks a rule of types, scopes or limits.
void verify(const Kernel& kernel);
/// The last part of that, for a scheduled kernel: what must be stored is, and nothing overwrites a tile that is live.
void verify_schedule(const Kernel& kernel);

}  // namespace kw::ir
