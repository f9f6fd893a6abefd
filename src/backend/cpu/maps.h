#pragma once

#include "backend/cpu/code.h"
#include "ir/ir.h"

namespace kw::cpu {

/// A map other than cast and select, as ir::evaluate defines it. The operands have the same number of lanes.
/// Lanes beyond an extent hold anything, so no input traps.
Reg emit_map(Code& code, ir::Opcode opcode, DType dtype, const Reg& a, const Reg& b, const Reg& c = {});

}  // namespace kw::cpu
