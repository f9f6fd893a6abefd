// Lays out the buffers of stored tiles for `share_buffers`, and adds those that matmuls and sorts work in.
//
//   %c = matmul %a, %b : ... blocking(packed ...)    ->    ... blocking(packed ...) packed_rows #3 packed_columns #2
//
// `add_work_buffers` stands between two runs of `allocate`. That puts its buffers above all tiles, so every matmul
// packs into the same bytes, which stay in the cache.
#include "backend/cpu/scaled_layout.h"
#include "target/matmul_blocking.h"

namespace kw::cpu {
namespace {

/// Rows that are a multiple of this apart fall into a few cache sets.
constexpr int64_t kConflictStride = 512;

ir::Buffer scratch_buffer(const ir::Nests& nests, const ir::Op& op, DType dtype, int64_t bytes, Shape strides = {}) {
  return {dtype, std::string(nests.inside_parallel(op) ? kThreadMemory : kLaunchMemory), round_up(bytes, kCacheLine),
          std::move(strides)};
}

const MatmulBlocking& blocking_of(const ir::Kernel& kernel, const ir::Op* matmul) {
  passes::require_pass(matmul != nullptr && matmul->schedule.blocking, "choose_layouts", kernel);
  return matmul->schedule.blocking.value();
}

ir::Buffer tile_buffer(const ir::Kernel& kernel, const ir::Nests& nests, ir::Value tile, int lanes) {
  const ir::Op& op = *nests.definition(tile);
  const auto& [dtype, shape] = kernel.type(tile);
  if (op.code == ir::Opcode::pack) {
    const MatmulBlocking& blocking = blocking_of(kernel, nests.packed_for(tile));
    const int operand = nests.packed_for(tile)->operands[0] == tile ? 0 : 1;
    const PackedLayout layout =
        blocking.packed_layout(operand, ceil_div(shape[1 - operand], blocking.elements_per_word()));
    return scratch_buffer(nests, op, dtype, layout.words(shape[operand]) * blocking.word_bytes());
  }
  if (regroups(kernel, op))
    return scratch_buffer(nests, op, dtype, kernel.type(tile).bytes(), row_major_strides(shape));
  const int axis = kernel[tile].schedule.lane_axis;
  passes::require_pass(axis != ir::kAnyAxis, "choose_layouts", kernel);
  int64_t pitch = round_up(shape[axis], lanes);
  if (pitch * size_of(dtype) % kConflictStride == 0) pitch += kCacheLine / size_of(dtype);
  ir::Buffer buffer = scratch_buffer(nests, op, dtype, element_count(shape) / shape[axis] * pitch * size_of(dtype),
                                     ir::strides_along(shape, axis, pitch));
  buffer.padded = true;
  return buffer;
}

int add_buffer(ir::Kernel& kernel, ir::Buffer buffer) {
  kernel.buffers.push_back(std::move(buffer));
  return static_cast<int>(kernel.buffers.size()) - 1;
}

void add_matmul_buffers(ir::Kernel& kernel, const ir::Nests& nests, ir::Op& op) {
  const MatmulBlocking& blocking = blocking_of(kernel, &op);
  const auto& [dtype, shape] = kernel.type(op.result());
  const int64_t rows = shape.end()[-1 - blocking.vector_operand], all_rows = round_up(rows, blocking.rows);
  const int64_t k_words = ceil_div(kernel.type(op.operands[0]).shape.back(), blocking.elements_per_word());
  const auto add = [&](ir::Value like, int64_t words) {
    return add_buffer(kernel, scratch_buffer(nests, op, kernel.type(like).dtype, words * blocking.word_bytes()));
  };
  const auto add_packed = [&](int operand, int64_t words, int64_t lines) {
    if (nests.packed_for(op.operands[operand]) != nullptr) return ir::kNoBuffer;  // it is packed already
    return add(op.operands[operand], blocking.packed_layout(operand, words).words(lines));
  };
  ir::OpSchedule& buffers = op.schedule;
  if (blocking.form != MatmulForm::packed) {
    buffers.work = add(op.result(), all_rows * gemv_row_stride(blocking));
    buffers.packed_rows = add_packed(1 - blocking.vector_operand, k_words, all_rows);
    if (blocking.form == MatmulForm::axpy_gemv && is_float(dtype) && k_words > kMostGemvTerms)
      buffers.totals = add(op.result(), all_rows * gemv_row_stride(blocking));
    return;
  }
  if (k_words > blocking.block_k) buffers.work = add(op.result(), all_rows * blocking.block_columns);
  if (blocking.instruction == MultiplyAdd::offset_quads) buffers.totals = add(op.result(), blocking.block_columns);
  if (blocking.instruction == MultiplyAdd::f16_halves)
    buffers.totals =
        add(op.result(), blocking.packed_layout(1 - blocking.vector_operand, blocking.block_k).words(blocking.rows));
  buffers.packed_columns = add_packed(blocking.vector_operand, blocking.block_k,
                                      std::min(blocking.block_columns, shape.end()[blocking.vector_operand - 2]));
  const bool holds_all = packs_rows_once(blocking, rows, shape.end()[blocking.vector_operand - 2], k_words);
  // AMX still packs the rows at an edge.
  if (!blocking.rows_in_place || blocking.on_amx)
    buffers.packed_rows = add_packed(1 - blocking.vector_operand, blocking.block_k,
                                     holds_all ? rows : std::min(tallest_strip(blocking), rows));
}

void add_scaled_matmul_buffers(ir::Kernel& kernel, const ir::Nests& nests, ir::Op& op) {
  const bool is_packed = blocking_of(kernel, &op).form == MatmulForm::packed;
  const ScaledLayout layout(kernel, op);
  const auto add = [&](int64_t words) {
    return add_buffer(kernel, scratch_buffer(nests, op, f32, words * size_of(f32)));
  };
  op.schedule.totals = add(layout.totals);
  op.schedule.packed_rows = add(layout.packed_rows);
  if (is_packed) op.schedule.packed_columns = add(layout.packed_columns);
}

}  // namespace

int64_t keys_at_once(const ir::Kernel& kernel, const ir::Op& sort, int lanes) {
  constexpr int64_t kCandidatesPerKept = 3;
  const int64_t room = round_up(kCandidatesPerKept * kernel.type(sort.result()).shape[sort.axis], lanes);
  const int64_t line = kernel.type(sort.operands[0]).shape[sort.axis];
  return line > 2 * room ? room : line;
}

void share_padded_buffers(ir::Kernel& kernel, PassContext& context) {
  const auto buffer_for = [&](const ir::Nests& nests, ir::Value tile) {
    return tile_buffer(kernel, nests, tile, context.target.vector.lanes);
  };
  passes::share_buffers(kernel, buffer_for, false);
}

void add_work_buffers(ir::Kernel& kernel, PassContext& context) {
  passes::require_buffers(kernel);
  const ir::Nests nests(kernel);
  const int lanes = context.target.vector.lanes;
  ir::walk(kernel.body, [&](ir::Op& op) {
    if (op.code == ir::Opcode::matmul) add_matmul_buffers(kernel, nests, op);
    if (op.code == ir::Opcode::scaled_matmul) add_scaled_matmul_buffers(kernel, nests, op);
    if (op.code != ir::Opcode::sort) return;
    // One vector may arrive when the room is nearly taken, and another pads it.
    const int64_t keys = keys_at_once(kernel, op, lanes) + 2 * lanes;
    const DType dtype = kernel.type(op.result()).dtype;
    op.schedule.work = add_buffer(kernel, scratch_buffer(nests, op, dtype, keys * size_of(dtype)));
  });
}

}  // namespace kw::cpu
