// exp, log and tanh on float32 scalars or vectors, without branches. docs/language.md states their accuracy.
#pragma once

#include "backend/cpu/code.h"

namespace kw::cpu {

Reg emit_exp(Code& code, const Reg& x);
Reg emit_log(Code& code, const Reg& x);
Reg emit_tanh(Code& code, const Reg& x);

}  // namespace kw::cpu
