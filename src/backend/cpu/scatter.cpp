// Scatters and atomics. Windows are written one after another, so that repeated offsets mean what they do in the
// interpreter.
#include "backend/cpu/casts.h"
#include "backend/cpu/loops.h"
#include "backend/cpu/maps.h"
#include "backend/cpu/nests.h"

namespace kw::cpu {
namespace {

using ir::Opcode;

/// Nothing where it takes a loop of compare-and-swap.
std::optional<LLVMAtomicRMWBinOp> instruction_for(Opcode combiner, DType dtype) {
  if (combiner == Opcode::store) return LLVMAtomicRMWBinOpXchg;
  if (is_float(dtype)) return std::nullopt;
  const bool is_signed = least_integer(dtype) < 0;
  if (combiner == Opcode::min) return is_signed ? LLVMAtomicRMWBinOpMin : LLVMAtomicRMWBinOpUMin;
  if (combiner == Opcode::max) return is_signed ? LLVMAtomicRMWBinOpMax : LLVMAtomicRMWBinOpUMax;
  if (combiner == Opcode::bit_and) return LLVMAtomicRMWBinOpAnd;
  if (combiner == Opcode::bit_or) return LLVMAtomicRMWBinOpOr;
  return combiner == Opcode::bit_xor ? LLVMAtomicRMWBinOpXor : LLVMAtomicRMWBinOpAdd;
}

/// Gives the old value.
Reg update_atomically(Code& code, Opcode combiner, DType dtype, const Reg& address, const Reg& value) {
  const auto as_value = [&](const Reg& bits) { return bits.convert(LLVMBitCast, value.type()); };
  if (const std::optional<LLVMAtomicRMWBinOp> instruction = instruction_for(combiner, dtype))
    return as_value(code.atomic(*instruction, address, as_bits(code, value)));
  const auto attempt = [&](const Regs& last) {
    const Reg next = emit_map(code, combiner, dtype, as_value(last[1]), value);
    const Reg found = code.compare_and_swap(address, last[1], as_bits(code, next));
    return Regs{found.differs(last[1]), found};
  };
  return as_value(
      code.loop_while({code.truth(true), code.load_atomic(code.int_type(value.bits()), address)}, attempt)[1]);
}

}  // namespace

void emit_atomic(Context& context, const ir::Op& op) {
  Code& code = context.code;
  const View& tensor = context.tensors[op.tensor];
  const int window = context.kernel.window_rank(op);
  for_each_outer(code, context.extents(op.operands[0]), {}, [&](const Regs& index) {
    const auto update = [&] {
      const Reg address = tensor.window(code, read_offsets(context, op, {index}), window)
                              .address(code, {index.end() - window, index.end()});
      const Reg value = read(context, op.operands[0], {index});
      const std::optional<ir::Value> expected = context.kernel.operand(op, ir::Group::expected);
      return Regs{expected ? code.compare_and_swap(address, read_index(context, op, *expected, {index}), value)
                           : update_atomically(code, op.combiner, tensor.dtype, address, value)};
    };
    const Reg old = code.choose(read_mask(context, op, {index}), update,
                                [&] { return Regs{code.zero(register_type(code, tensor.dtype))}; })[0];
    index.empty() ? context.define(op.result(), old) : context.store(context.buffer(op.result()), {index}, old);
  });
}

void emit_scatter(Context& context, const ir::Op& op) {
  const ir::Value tile = op.operands[0];
  const Regs extents = context.extents(tile);
  const int leading = context.kernel.index_rank(op);
  const int axis = contiguous_axis(context.kernel, op);
  Reg has_elements = context.code.truth(true);
  for (const Reg& extent : extents) has_elements = has_elements & (extent > 0);

  const auto window_at = [&](const Regs& index) {
    return context.tensors[op.tensor].window(context.code, read_offsets(context, op, {index}),
                                             context.kernel.window_rank(op));
  };
  const auto in_window = [&](Position position) {
    position.index.erase(position.index.begin(), position.index.begin() + leading);
    if (position.axis >= 0) position.axis -= leading;
    return position;
  };
  const auto write = [&](const View& window, const Position& from) {
    const Position to = in_window(from);
    Reg value = read(context, tile, from);
    if (op.combiner != Opcode::store)
      value = emit_map(context.code, op.combiner, window.dtype, context.load(window, to), value);
    context.store(window, to, value);
  };
  const auto write_run = [&](const Regs& index) {
    const View window = window_at(index);
    if (axis == ir::kAnyAxis) return write(window, {index});
    const Stepping stepping{extents[axis], context.shape(tile)[axis], context.lanes(),
                            unroll_for(context.schedule(tile).reading_cost())};
    // The CPU cannot foresee where the next window lies.
    Regs next = index;
    if (leading > 0) next[leading - 1] = (index[leading - 1] + 1).min(extents[leading - 1] - 1);
    const View following = window_at(next);
    for_each_wide_vector(context.code, stepping, [&](const Span& span, int lanes) {
      if (leading > 0 && lanes > stepping.lanes) {
        prefetch_run(context, following, in_window(along(index, axis, lanes, span)));
        prefetch_ahead(context, {&op}, along(index, axis, lanes, span));
      }
      write(window, along(index, axis, lanes, span));
    });
  };
  const auto write_unless_masked = [&](const Regs& index) {
    context.code.when(read_mask(context, op, {index}), [&] { write_run(index); });
  };
  context.code.when(has_elements, [&] { for_each_outer(context.code, extents, {axis}, write_unless_masked); });
}

}  // namespace kw::cpu
