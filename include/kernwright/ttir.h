#pragma once

#include "kernwright/kernel.h"

namespace kw {

/// Imports a module of Triton's IR, in its custom or its generic syntax. `file` names the text in errors that have no
/// Python line. The kernel's parameters are those of the module, in order, and then the grid's three sizes. A pointer
/// becomes two: a tensor with one axis that spans its whole storage, and an offset in elements. See docs/ttir.md.
Kernel import_ttir(std::string_view text, std::string_view file = "<ttir>");

}  // namespace kw
