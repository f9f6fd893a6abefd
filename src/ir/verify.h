#pragma once

#include "ir/ir.h"

namespace kw::ir {

/// Throws an Error at the first operation that breaks a rule of types, scopes or limits.
void verify(const Kernel& kernel);

}  // namespace kw::ir
