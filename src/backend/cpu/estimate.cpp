#include "backend/cpu/generate.h"

#include <algorithm>
#include <cmath>

#include "analysis/buffers.h"
#include "backend/cpu/schedule.h"
#include "ir/text.h"

namespace kw::cpu {
namespace {

double real(int64_t count) { return static_cast<double>(count); }

/// The time of a multiply-add, where 1 is the instruction alone.
double matmul_cost(const ir::Kernel& kernel, const ir::Op& op, const MatmulBlocking& blocking,
                   const TargetInfo& target) {
  if (blocking.form != MatmulForm::packed) return 1;
  const Shape& shape = kernel.type(op.result()).shape;
  const double rows = real(shape.end()[-1 - blocking.vector_operand]), acc = blocking.rows * blocking.vectors;
  const double columns = real(std::min(shape.end()[blocking.vector_operand - 2], blocking.block_columns));
  const int registers = target.architecture == Architecture::x86_64 && target.vector.lanes < 16 ? 16 : 32;
  constexpr double kAccumulatorsToHideLatency = 8, kForPacking = 4, kForSaving = 4;
  const double microkernel =
      blocking.on_amx || acc + blocking.vectors + 1 <= registers
          ? std::max({1.0, (blocking.rows + blocking.vectors) / acc, kAccumulatorsToHideLatency / acc})
          : 1.5;
  const double beyond_l2 = columns * real(blocking.block_k * blocking.word_bytes()) / real(target.memory("l2").bytes);
  return microkernel * (1 + 0.1 * std::max(0.0, std::log2(beyond_l2))) + kForPacking * (1 / rows + 1 / columns) +
         kForSaving / real(blocking.block_k);
}

}  // namespace

CostEstimate estimate_cost(const ir::Kernel& lowered, const CompileOptions& options, const Binding& binding) {
  const TargetInfo& target = options.target;
  std::string fingerprint =
      fmt::format("{} {} {}", ir::print(lowered), options.tunables[kWorkScale],
                  ir::contains(lowered.body, ir::Opcode::task_count) ? options.tunables[kTasksPerThread] : 0);
  const LargeOutputs outputs = large_outputs(options);
  const char large = outputs.are_prefetched ? 'p' : 's';
  for (size_t i = 0; i < binding.tensors.size(); ++i)
    if (lowered.tensors[i].role == ir::Role::output)
      fingerprint += binding.tensors[i]->count() * size_of(lowered.tensors[i].dtype) >= outputs.bytes ? large : '-';
  std::vector<double> matmuls;
  ir::walk(lowered.body, [&](const ir::Op& op) {
    if (op.code == ir::Opcode::matmul && op.schedule.blocking)
      matmuls.push_back(matmul_cost(lowered, op, *op.schedule.blocking, target));
  });
  const int64_t cache = target.memory(matmuls.empty() ? "l1" : "l2").bytes;
  return {
      fingerprint,
      (matmuls.empty() ? 1 : std::ranges::max(matmuls)) *
          (1 + 0.05 * std::max(0.0, std::log2(real(analysis::footprint(lowered, kThreadMemory) + 1) / real(cache))))};
}

}  // namespace kw::cpu
