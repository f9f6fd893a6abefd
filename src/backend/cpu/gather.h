#pragma once

#include "backend/cpu/context.h"

namespace kw::cpu {

/// As View::gather. A table that fits two registers is loaded whole, and the lanes are picked from those.
Reg gather_lanes(Context& context, int tensor, const Position& place, const Reg& wanted);
/// `entries` are 16 constants.
Reg look_up_constant(Code& code, const Regs& entries, const Reg& indices);

}  // namespace kw::cpu
