// Between float32 and the narrower floats, without a table.
#pragma once

#include "backend/cpu/code.h"
#include "numeric/rounding.h"

namespace kw::cpu {

/// A float in its compute_type.
Reg widen(Code& code, const Reg& value, DType from);
/// A float32 as a narrower float, in any mode but hybrid.
Reg narrow(Code& code, const Reg& value, DType to, Rounding rounding);
/// A float32 or a float16 as a HiFloat8, by hybrid rounding.
Reg narrow_hybrid(Code& code, const Reg& value, DType from, bool saturate);

/// An unsigned magnitude without its last `bits` bits. Its top bit must be clear unless the rest are.
Reg shift_right_rounding(const Reg& magnitude, const Reg& bits, Round mode, const Reg& negative);

}  // namespace kw::cpu
