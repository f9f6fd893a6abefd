// Element types in registers, and conversions between them. Each mirrors numeric/number.h bit for bit.
// A bool is an i1; floats narrower than float32 stay integers until they are cast.
#pragma once

#include "backend/cpu/code.h"
#include "numeric/number.h"

namespace kw::cpu {

LLVMTypeRef register_type(const Code& code, DType dtype);
Reg constant(const Code& code, DType dtype, Number number);
Reg cast(Code& code, const Reg& value, DType from, DType to, Rounding rounding);
inline Reg cast(Code& code, const Reg& value, DType from, DType to) {
  return cast(code, value, from, to, default_rounding(from, to));
}

}  // namespace kw::cpu
