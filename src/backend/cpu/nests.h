// The emitters of a whole kernel, and of the loop nests that compute its tiles and write them to memory.
#pragma once

#include "backend/cpu/elements.h"

namespace kw::cpu {

/// Roughly how much code an operation gives, with all that it holds, where one on scalars gives 1.
int64_t length_of(const Context& context, const ir::Op& op);

/// Emits a store, or the nest that fills the buffer of a stored tile.
void emit_nest(Context& context, const ir::Op& root);

/// Or a scan.
void emit_reduction(Context& context, const ir::Op& op);
void emit_sort(Context& context, const ir::Op& op);
void emit_scatter(Context& context, const ir::Op& op);
void emit_atomic(Context& context, const ir::Op& op);

/// What follows a matmul in its nest.
struct Epilogue {
  /// What to store, from the finished accumulators at a position of the matmul.
  std::function<Reg(const Position&, const Reg&)> result;
  int cost;
  View destination;
};
/// The matmul must not be empty.
void emit_register_matmul(Context& context, const ir::Op& op, const Epilogue& epilogue);
void emit_amx_matmul(Context& context, const ir::Op& op, const Epilogue& epilogue);
void emit_gemv(Context& context, const ir::Op& op, const Epilogue& epilogue);
void emit_scaled_matmul(Context& context, const ir::Op& op);

/// Fills `code` with the symbols of runtime/abi.h.
void emit_kernel(Code& code, const ir::Kernel& kernel, const CompileOptions& options);

// The body of generate_peak_probe, in vector registers or on AMX.
void emit_peak_loop(Code& code, const TargetInfo& target, MultiplyAdd instruction, const Reg& arguments);
void emit_amx_peak_loop(Code& code, const TargetInfo& target, MultiplyAdd instruction, const Reg& arguments);

}  // namespace kw::cpu
