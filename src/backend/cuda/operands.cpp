#include "backend/cuda/operands.h"

#include <algorithm>

#include "analysis/queries.h"

namespace kw::cuda {
namespace {

using ir::Opcode;

void add_parts(const ir::Kernel& kernel, const ir::Nests& nests, ir::Value tile, int line_axis,
               std::vector<OperandPart>& parts) {
  const ir::Op* op = nests.fused(tile);
  if (op != nullptr && op->code == Opcode::transpose)
    return add_parts(kernel, nests, op->operands[0], op->order[line_axis], parts);
  const int k_axis = 1 - line_axis;
  const auto is_full = [&](ir::Value part) {
    return kernel.known(kernel[part].extents[k_axis]) == kernel.type(part).shape[k_axis];
  };
  if (op != nullptr && op->code == Opcode::concat && op->axis == k_axis &&
      std::all_of(op->operands.begin(), op->operands.end() - 1, is_full)) {
    for (const ir::Value part : op->operands) add_parts(kernel, nests, part, line_axis, parts);
    return;
  }
  const int64_t begin = parts.empty() ? 0 : parts.back().k_end;
  parts.push_back({tile, line_axis, begin, begin + kernel.type(tile).shape[k_axis]});
}

bool is_readable(const ir::Kernel& kernel, const OperandPart& part, int64_t span) {
  const int buffer = kernel[part.tile].schedule.buffer;
  if (buffer == ir::kNoBuffer || !kernel.buffers[buffer].swizzled) return false;
  const ir::Type& type = kernel.type(part.tile);
  const int axis = axis_of(kernel, part.tile);
  // Only halves can be transposed on the way.
  return (type.dtype != i8 || axis != part.line_axis) && swizzled_shape(type, axis)[part.line_axis] % span == 0 &&
         (part.k_end - part.k_begin) * size_of(type.dtype) % kTensorCoreKBytes == 0;
}

}  // namespace

bool suits_warpgroups(const ir::Kernel& kernel, const ir::Op& matmul) {
  return is_for_tensor_cores(staged_type(kernel.type(matmul.operands[0]).dtype)) &&
         kernel.type(matmul.result()).shape.end()[-2] >= kWarpgroupRows;
}

bool has_rows_in_registers(const ir::Kernel& kernel, const ir::Op& matmul) {
  const int buffer = kernel[matmul.operands[0]].schedule.buffer;
  return buffer != ir::kNoBuffer && kernel.buffers[buffer].memory == ir::kRegisters &&
         element_count(kernel.type(matmul.operands[0]).shape) > 1;
}

bool uses_warpgroups(const ir::Kernel& kernel) {
  bool found = false;
  ir::walk(kernel.body,
           [&](const ir::Op& op) { found = found || (op.schedule.pipeline && op.schedule.pipeline->warpgroups); });
  return found;
}

bool fills_with_zeros(const ir::Kernel& kernel, const ir::Op& access) {
  const std::optional<ir::Value> fill = kernel.operand(access, ir::Group::fill);
  return !fill || (kernel[*fill].constant && to_bits(kernel[*fill].constant.value(), kernel.type(*fill).dtype) == 0);
}

int axis_of(const ir::Kernel& kernel, ir::Value tile) {
  const int axis = kernel[tile].schedule.lane_axis;
  return axis == ir::kAnyAxis ? ir::innermost_axis(kernel.type(tile).shape) : axis;
}

std::vector<OperandPart> parts_of(const ir::Kernel& kernel, const ir::Nests& nests, const ir::Op& matmul, int side) {
  std::vector<OperandPart> parts;
  if (kernel.type(matmul.operands[side]).rank() == 2) add_parts(kernel, nests, matmul.operands[side], side, parts);
  return parts;
}

Shape swizzled_shape(const ir::Type& matrix, int axis) {
  Shape shape(2);
  shape[axis] = round_up(matrix.shape[axis], ir::kSwizzleBytes / size_of(matrix.dtype));
  shape[1 - axis] = round_up(matrix.shape[1 - axis], 16);
  return shape;
}

Operands::Operands(const ir::Kernel& kernel, const ir::Nests& nests, const ir::Op& matmul, const ThreadLayout& layout,
                   const ir::Pipeline& pipeline)
    : dtype(staged_type(kernel.type(matmul.operands[0]).dtype)) {
  sides[0].span = pipeline.warpgroups ? kWarpgroupRows : int64_t{16} * layout.tiles_down;
  sides[1].span = int64_t{8} * layout.tiles_across;
  for (int side = 0; side < 2; ++side) {
    std::vector<OperandPart> parts = parts_of(kernel, nests, matmul, side);
    if ((side == 0 && has_rows_in_registers(kernel, matmul)) ||
        std::ranges::all_of(parts,
                            [&](const OperandPart& part) { return is_readable(kernel, part, sides[side].span); }))
      sides[side].in_place = std::move(parts);
  }
  if (depth(0) > 0 && depth(0) == depth(1)) return;
  const int64_t k = pipeline.k, capacity = kernel.type(matmul.operands[0]).shape.back();
  for (int side = 0; side < 2; ++side) {
    Side& own = sides[side];
    // Beside chunks, it must be one tile that ends with a chunk.
    if (own.in_place.size() == 1 && depth(side) >= capacity && depth(side) % k == 0) continue;
    own.in_place.clear();
    const ir::Value operand = matmul.operands[side];
    own.is_read_along_k = axis_of(kernel, operand) != kernel.type(operand).rank() - 2 + side;
    const bool lies_along_k = own.is_read_along_k || dtype == i8;
    const int64_t lines = side == 0 ? block_rows(layout) : block_columns(layout), length = lies_along_k ? k : lines;
    // A packet more in each row puts the rows that ldmatrix reads together into different banks.
    const int64_t pitch = pipeline.warpgroups ? round_up(length, ir::kSwizzleBytes / size_of(dtype))
                                              : length + kPacketBytes / size_of(dtype);
    own.line_stride = lies_along_k ? pitch : 1;
    own.k_stride = lies_along_k ? 1 : pitch;
    own.elements = pitch * (lies_along_k ? lines : k);
  }
}

std::vector<const ir::Op*> fetched_ahead(const ir::Kernel& kernel, const ir::Op& loop) {
  std::vector<const ir::Op*> loads;
  for (const ir::Op& op : loop.blocks[0].ops)
    if (makes_tile(kernel, op) && is_root(kernel, op) && kernel.buffers[kernel[op.result()].schedule.buffer].stages > 1)
      loads.push_back(&op);
  return loads;
}

std::optional<std::vector<const ir::Op*>> needed_ahead(const ir::Kernel& kernel, const ir::Nests& nests,
                                                       std::span<const ir::Op* const> loads) {
  const ir::Op* loop = nests.place(*loads[0]).parent;
  if (loop == nullptr || loop->code != Opcode::loop || loop->is_while || contains(loop->blocks[0], Opcode::atomic))
    return std::nullopt;
  const ir::Block& body = loop->blocks[0];
  const std::set<int> written = analysis::memories_written(kernel, body);
  // A load can be made safe without its checks if the tensor's sizes are at hand.
  const auto can_repeat = [&](const ir::Op& op) {
    if (op.code != Opcode::load && op.code != Opcode::gather)
      return is_map(op.code) ||
             (makes_tile(kernel, op) && (op.code == Opcode::iota || op.code == Opcode::broadcast ||
                                         op.code == Opcode::transpose || op.code == Opcode::reshape));
    const ir::TensorInfo& tensor = kernel.tensors[op.tensor];
    const auto declares_it = [&](const ir::Op& each) { return each.code == Opcode::alloc && each.tensor == op.tensor; };
    return tensor.source < 0 && !written.contains(tensor.memory) && std::ranges::none_of(body.ops, declares_it);
  };
  analysis::ValueSet wanted;
  for (const ir::Op* load : loads) wanted.insert(load->result());
  const auto is_wanted = [&](ir::Value value) { return wanted.contains(value); };
  std::vector<const ir::Op*> needed;
  for (auto op = body.ops.rbegin(); op != body.ops.rend(); ++op) {
    if (std::ranges::none_of(op->results, is_wanted)) continue;
    if (!can_repeat(*op)) return std::nullopt;
    wanted.insert(op->operands.begin(), op->operands.end());
    wanted.insert(kernel[op->result()].extents.begin(), kernel[op->result()].extents.end());
    needed.insert(needed.begin(), &*op);
  }
  if (std::any_of(body.arguments.begin() + 1, body.arguments.end(), is_wanted)) return std::nullopt;
  return needed;
}

}  // namespace kw::cuda
