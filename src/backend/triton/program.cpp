#include "backend/triton/program.h"

#include "backend/triton/lower/stage.h"
#include "passes/passes.h"

namespace kw::triton {
namespace {

/// A GPU's name leaves its size open. This is a few for each multiprocessor of the largest.
constexpr int64_t kProgramsOnGpu = 1024;

void drop_unused_parameters(Program& program) {
  analysis::ValueSet used;
  std::set<int> tensors;
  for (const ir::Op& op : program.code.body.ops)
    analysis::walk_values(op, [&](const ir::Values& values) { used.insert(values.begin(), values.end()); });
  ir::walk(program.code.body, [&](const ir::Op& op) { tensors.insert(op.tensor); });
  for (auto i = std::ssize(program.passing); i-- > 0;) {
    const ir::Parameter parameter = program.code.parameters[i];
    if (program.passing[i].kind == Passing::Kind::errors ||
        (parameter.is_tensor() ? tensors.contains(parameter.tensor) : used.contains(parameter.scalar)))
      continue;
    program.passing.erase(program.passing.begin() + i);
    program.code.parameters.erase(program.code.parameters.begin() + i);
  }
}

/// Pointers in the order of the kernel's tensors, then sizes and scalars, and then strides.
void order_parameters(Program& program, const ir::Kernel& kernel) {
  std::vector<std::pair<Passing, ir::Parameter>> all;
  all.reserve(program.passing.size());
  for (size_t i = 0; i < program.passing.size(); ++i) all.emplace_back(program.passing[i], program.code.parameters[i]);
  std::ranges::stable_sort(all, {}, [&](const auto& entry) {
    const Passing& it = entry.first;
    return std::tuple(it.kind, it.tensor, it.axis, std::ranges::count(kernel.sizes, it.value) == 0, it.value);
  });
  for (size_t i = 0; i < all.size(); ++i) std::tie(program.passing[i], program.code.parameters[i]) = all[i];
}

void find_stages(const ir::Block& block, std::vector<const ir::Op*>& stages) {
  for (const ir::Op& op : block.ops) {
    if (op.code == ir::Opcode::parallel)
      stages.push_back(&op);
    else
      for (const ir::Block& inner : op.blocks) find_stages(inner, stages);
  }
}

}  // namespace

bool has_dot(DType input) { return input == i8 || (is_float(input) && input != f64); }

analysis::ValueSet index_values(const ir::Kernel& kernel, const ir::Block& body) {
  analysis::ValueSet indices;
  ir::walk(body, [&](const ir::Op& op) {
    const auto is_index = [&](ir::Value value) { return !kernel.is_tile(value) || indices.contains(value); };
    if (is_pure(op.code) && std::ranges::all_of(op.operands, is_index)) indices.insert(op.result());
  });
  return indices;
}

std::vector<const ir::Op*> stages_in(const ir::Kernel& kernel) {
  std::vector<const ir::Op*> stages;
  find_stages(kernel.body, stages);
  return stages;
}

Program program_of(const ir::Kernel& kernel, const ir::Op& stage, const TargetInfo& target) {
  Program program;
  program.code.name = kernel.name;
  program.code.location = stage.location;
  write_stage(kernel, stage, target, program);
  program.origins.resize(program.code.values.size());
  passes::remove_dead_code(program.code);
  drop_unused_parameters(program);
  order_parameters(program, kernel);
  const bool uses_cubes = contains(program.code.body, ir::Opcode::matmul);
  if (program.loops_over_tasks)
    program.count = !is_ascend(target) ? kProgramsOnGpu : uses_cubes ? target.matrix_cores : target.cores;
  return program;
}

}  // namespace kw::triton
