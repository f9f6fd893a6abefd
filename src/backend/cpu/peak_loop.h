#pragma once

#include "backend/cpu/multiply_add.h"

namespace kw::cpu {

/// The body of generate_peak_probe.
void emit_peak_loop(Code& code, const TargetInfo& target, MultiplyAdd instruction, const Reg& arguments);
/// The same for AMX.
void emit_amx_peak_loop(Code& code, const TargetInfo& target, MultiplyAdd instruction, const Reg& arguments);

}  // namespace kw::cpu
