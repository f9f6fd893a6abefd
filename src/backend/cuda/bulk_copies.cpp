#include "backend/cuda/bulk_copies.h"

#include <algorithm>

#include "analysis/queries.h"
#include "runtime/cuda/tensor_maps.h"

namespace kw::cuda {
namespace {

constexpr int64_t kMostLinesInBox = 256;

/// For a load of a matrix.
std::optional<TensorMap> tensor_map_of(const ir::Kernel& kernel, const ir::Op& load, int64_t lines) {
  if (load.code != ir::Opcode::load) return std::nullopt;
  const ir::TensorInfo& tensor = kernel.tensors[load.tensor];
  if (is_scoped(tensor.role) || tensor.block > 0 || std::cmp_greater(tensor.rank, kMostMappedAxes) ||
      tensor.unit_axis < tensor.rank - 2 || lines > kMostLinesInBox)
    return std::nullopt;
  // The engine would not see the kernel's own stores without a fence after each.
  if (analysis::memories_written(kernel, kernel.body).contains(tensor.memory)) return std::nullopt;
  TensorMap map{load.tensor, {tensor.unit_axis, 2 * tensor.rank - 3 - tensor.unit_axis}, lines};
  for (int axis = tensor.rank - 2; axis-- > 0;) map.axes.push_back(axis);
  return map;
}

}  // namespace

std::vector<BulkOperand> bulk_operands(const ir::Kernel& kernel, const ir::Nests& nests, const ir::Op& matmul,
                                       const ThreadLayout& layout) {
  const ir::Pipeline& pipeline = matmul.schedule.pipeline.value();
  const Operands operands(kernel, nests, matmul, layout, pipeline);
  if (!pipeline.warpgroups || pipeline.stages < 2 || pipeline.k * size_of(operands.dtype) != ir::kSwizzleBytes)
    return {};
  std::vector<BulkOperand> found;
  for (int side = 0; side < 2; ++side) {
    if (!operands.sides[side].in_place.empty()) continue;
    const std::vector<OperandPart> parts = parts_of(kernel, nests, matmul, side);
    const ir::Op* load = parts.size() == 1 ? nests.fused(parts[0].tile) : nullptr;
    const bool along_k = operands.sides[side].k_stride == 1;
    const int64_t lines = side == 0 ? block_rows(layout) : block_columns(layout);
    std::optional<TensorMap> map =
        load == nullptr ? std::nullopt
                        : tensor_map_of(kernel, *load, along_k ? std::min(lines, kMostLinesInBox) : pipeline.k);
    if (!map || kernel.tensors[map->tensor].dtype != operands.dtype || (along_k && lines % map->lines != 0)) return {};
    const int line_axis = parts[0].line_axis;
    if (contiguous_axis(kernel, *load) != (along_k ? 1 - line_axis : line_axis)) return {};
    found.push_back({side, load, line_axis, std::move(*map)});
  }
  return found;
}

std::optional<TensorMap> bulk_map(const ir::Kernel& kernel, const ir::Op& load) {
  const ir::Buffer& buffer = kernel.buffers[kernel[load.result()].schedule.buffer];
  const ir::Type& type = kernel.type(load.result());
  const int axis = axis_of(kernel, load.result());
  if (!buffer.swizzled || swizzled_shape(type, axis) != type.shape || !is_access(load.code) ||
      contiguous_axis(kernel, load) != axis)
    return std::nullopt;
  return tensor_map_of(kernel, load, type.shape[1 - axis]);
}

std::vector<TensorMap> tensor_maps(const ir::Kernel& kernel, const ir::Nests& nests, size_t most) {
  std::vector<TensorMap> maps;
  const auto add = [&](const std::optional<TensorMap>& map) {
    if (map && maps.size() < most && std::ranges::count(maps, *map) == 0) maps.push_back(*map);
  };
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (op.code == ir::Opcode::load && op.schedule.totals != ir::kNoBuffer) add(bulk_map(kernel, op));
    if (const ir::Op* matmul = op.schedule.threads ? nests.matmul_of(op) : nullptr)
      for (const BulkOperand& operand : bulk_operands(kernel, nests, *matmul, *op.schedule.threads)) add(operand.map);
  });
  return maps;
}

std::string can_use_map(const Context& context, const ir::Op& load, const TensorMap& map) {
  return fmt::format("arguments.at[{}] != 0 && {} % {} == 0", context.first_map - 1,
                     context.scalar(context.kernel.offsets(load)[map.axes[0]]),
                     kPacketBytes / size_of(context.dtype(load.result())));
}

void start_bulk_copy(Context& context, const ir::Op& load, const TensorMap& map, const Expressions& place,
                     const std::string& to, const std::string& arrivals) {
  Expressions corner;
  for (const int axis : map.axes) {
    const int in_tile = axis + 2 - static_cast<int>(map.axes.size());
    corner.push_back(plus(fmt::format("int({})", context.scalar(context.kernel.offsets(load)[axis])),
                          in_tile < 0 ? "0" : place[in_tile]));
  }
  const size_t number = std::ranges::find(context.tensor_maps, map) - context.tensor_maps.begin();
  context.out.line("kw::start_bulk_copy(&{}, &arguments.at[{}], {}, {{{}}});", to,
                   context.first_map + number * kTensorMapWords, arrivals, fmt::join(corner, ", "));
}

void open_arrivals(Context& context, const std::string& arrivals, int stages) {
  context.out.line("if (thread == 0) KW_LANES({}) kw::open_arrivals({} + l);", stages, arrivals);
  context.barriers.barrier(std::nullopt, true);
}

void close_arrivals(Context& context, const std::string& arrivals, int stages) {
  context.out.line("if (thread == 0) KW_LANES({}) kw::close_arrivals({} + l);", stages, arrivals);
}

}  // namespace kw::cuda
