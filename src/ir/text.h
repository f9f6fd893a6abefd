// The text form of the IR. docs/ir.md gives the grammar.
#pragma once

#include "ir/ir.h"

namespace kw::ir {

std::string print(const Kernel& kernel);
/// Reads and verifies a kernel as an author may write it, which is safe to run. `file` names the text in errors.
Kernel parse(std::string_view text, std::string_view file);
/// Reads and verifies any number of kernels, as any pass may leave them, and keeps the names of their values. They are
/// for passes and printing, never for running: nothing can verify that their accesses are in range.
std::vector<Kernel> parse_any_stage(std::string_view text, std::string_view file);

}  // namespace kw::ir
