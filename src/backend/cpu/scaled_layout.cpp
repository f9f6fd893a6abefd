#include "backend/cpu/scaled_layout.h"

#include "ir/typing.h"
#include "target/matmul_blocking.h"

namespace kw::cpu {
namespace {

/// Whether an axis of a tile comes from the contiguous axis of the largest tile that it is made of.
bool is_contiguous(const ir::Kernel& kernel, const ir::Nests& nests, ir::Value tile, int axis) {
  const ir::Op* op = nests.fused(tile);
  if (axis < 0 || kernel.type(tile).shape[axis] == 1) return false;
  if (op == nullptr || !ir::is_lanewise(op->code)) return kernel[tile].schedule.lane_axis == axis;
  const ir::Value source = *std::ranges::max_element(
      op->operands, {}, [&](ir::Value operand) { return element_count(kernel.type(operand).shape); });
  const ir::Type &from = kernel.type(source), &to = kernel.type(tile);
  if (op->code == ir::Opcode::transpose) return is_contiguous(kernel, nests, source, op->order[axis]);
  if (op->code != ir::Opcode::reshape) return is_contiguous(kernel, nests, source, axis + from.rank() - to.rank());
  for (const ir::AxisGroup& group : ir::reshape_groups(from.shape, to.shape))
    if (group.to_begin <= axis && axis < group.to_end) return is_contiguous(kernel, nests, source, group.from_begin);
  return false;
}

MultiplyAdd instruction_for(const ir::Kernel& kernel, const ir::ScaledMatmul& op, const TargetInfo& target) {
  if (kernel.type(op.rows).dtype == f32) return MultiplyAdd::float32;
  if (target.vector.has(kInt8Quads) && op.greatest <= INT8_MAX) return MultiplyAdd::int8_quads;
  if (target.vector.has(kOffsetQuads)) return MultiplyAdd::offset_quads;
  const bool has_byte_pairs = target.architecture == Architecture::x86_64 && target.vector.lanes >= 8;
  return has_byte_pairs && most_byte_pairs(op) >= 2 ? MultiplyAdd::byte_pairs : MultiplyAdd::int16_pairs;
}

}  // namespace

bool lies_across_k(const ir::Kernel& kernel, const ir::Nests& nests, ir::Value codes) {
  return is_contiguous(kernel, nests, codes, 0);
}

MatmulBlocking block_scaled_matmul(const ir::Kernel& kernel, const ir::Nests& nests, const ir::Op& matmul,
                                   const TargetInfo& target) {
  constexpr int64_t kLongestPass = 8192, kCodesInCacheLine = 128;
  const ir::ScaledMatmul op(kernel, matmul);
  const Shape& shape = kernel.type(op.rows).shape;
  const VectorUnit& unit = target.vector;
  const bool is_across = lies_across_k(kernel, nests, op.codes);
  MatmulBlocking blocking{MatmulForm::packed, instruction_for(kernel, op, target), unit.lanes};
  const auto share_rows = [&](int64_t most) { return static_cast<int>(ceil_div(shape[0], ceil_div(shape[0], most))); };
  int64_t k = kLongestPass;
  if (!is_across && shape[0] <= kFewRows) {
    blocking.form = MatmulForm::dot_gemv;
    blocking.rows = share_rows(kFewRows);
    const int columns = unit.lanes / kWordsInPart;
    blocking.vectors = blocking.rows <= 2 ? std::max(4 / columns, 2) : std::max(2 / columns, 1);
    blocking.block_columns = int64_t{columns} * blocking.vectors;
  } else {
    // Sums that are widened as they go need registers for two words of each column.
    const bool widens = blocking.instruction == MultiplyAdd::byte_pairs && most_byte_pairs(op) < op.group / 4;
    blocking.rows = share_rows(widens ? 4 : unit.matmul_rows);
    blocking.vectors = blocking.rows <= 2 ? 4 : unit.matmul_vectors;
    const bool is_wide = is_across && shape[0] <= 4 * kFewRows;
    blocking.block_columns = is_wide ? round_up(kCodesInCacheLine, blocking.columns()) : blocking.columns();
    k = target.memory("l1").bytes / 2 / (blocking.word_bytes() * blocking.block_columns) * blocking.elements_per_word();
  }
  blocking.block_k = round_up(ceil_div(std::min(k, shape[1]), op.block), blocks_in_step(op));
  return blocking;
}

}  // namespace kw::cpu
