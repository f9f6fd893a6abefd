// The text form of the IR. docs/ir.md gives the grammar.
#pragma once

#include "ir/ir.h"

namespace kw::ir {

std::string print(const Kernel& kernel);
/// Reads and verifies a kernel that has not been lowered. `file` names the text in errors.
Kernel parse(std::string_view text, std::string_view file);

}  // namespace kw::ir
