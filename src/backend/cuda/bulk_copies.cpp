#include "backend/cuda/bulk_copies.h"

#include <algorithm>

#include "analysis/queries.h"
#include "runtime/cuda/tensor_maps.h"

namespace kw::cuda {

std::vector<BulkOperand> bulk_operands(const ir::Kernel& kernel, const ir::Nests& nests, const ir::Op& matmul,
                                       const ThreadLayout& layout) {
  constexpr int64_t kMostLinesInBox = 256;
  const ir::Pipeline& pipeline = matmul.schedule.pipeline.value();
  const Operands operands(kernel, nests, matmul, layout, pipeline);
  if (!pipeline.warpgroups || pipeline.stages < 2 || pipeline.k * size_of(operands.dtype) != ir::kSwizzleBytes) return {};
  // The engine would not see the kernel's own stores without a fence after each.
  const std::set<int> written = analysis::memories_written(kernel, kernel.body);
  std::vector<BulkOperand> found;
  for (int side = 0; side < 2; ++side) {
    if (!operands.sides[side].in_place.empty()) continue;
    const std::vector<OperandPart> parts = parts_of(kernel, nests, matmul, side);
    const ir::Op* load = parts.size() == 1 ? nests.fused(parts[0].tile) : nullptr;
    if (load == nullptr || load->code != ir::Opcode::load) return {};
    const ir::TensorInfo& tensor = kernel.tensors[load->tensor];
    const int line_axis = tensor.rank - 2 + parts[0].line_axis, k_axis = tensor.rank - 1 - parts[0].line_axis;
    const bool along_k = operands.sides[side].k_stride == 1;
    const int64_t lines = side == 0 ? block_rows(layout) : block_columns(layout);
    if (is_scoped(tensor.role) || written.contains(tensor.memory) || tensor.block > 0 || tensor.dtype != operands.dtype ||
        std::cmp_greater(tensor.rank, kMostMappedAxes) || tensor.unit_axis != (along_k ? k_axis : line_axis) ||
        (along_k && lines > kMostLinesInBox && lines % kMostLinesInBox != 0))
      return {};
    TensorMap map{load->tensor, {tensor.unit_axis, along_k ? line_axis : k_axis},
                  along_k ? std::min(lines, kMostLinesInBox) : pipeline.k};
    for (int axis = tensor.rank - 2; axis-- > 0;) map.axes.push_back(axis);
    found.push_back({side, load, line_axis, k_axis, std::move(map)});
  }
  return found;
}

std::vector<TensorMap> tensor_maps(const ir::Kernel& kernel, const ir::Nests& nests, size_t most) {
  std::vector<TensorMap> maps;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    const ir::Op* matmul = op.schedule.threads ? nests.matmul_of(op) : nullptr;
    if (matmul == nullptr) return;
    for (BulkOperand& operand : bulk_operands(kernel, nests, *matmul, *op.schedule.threads))
      if (maps.size() < most && std::ranges::count(maps, operand.map) == 0) maps.push_back(std::move(operand.map));
  });
  return maps;
}

}  // namespace kw::cuda
