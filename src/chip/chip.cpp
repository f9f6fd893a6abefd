#include "chip/chip.h"

#include "backend/driver.h"
#include "ir/ir.h"
#include "kernwright/plan.h"
#include "kernwright/triton.h"
#include "support/text.h"
#include "target/ascend.h"
#include "target/nvidia.h"

namespace kw {
namespace {

/// What a file does not say is as on the first chip of its family.
TargetInfo described_by(const Target& target) {
  const std::vector<TargetInfo> chips = ascend_chips();
  const Architecture family = target.family == ops::Family::a2 ? Architecture::ascend_a2 : Architecture::ascend_950;
  TargetInfo info = *std::ranges::find(chips, family, &TargetInfo::architecture);
  info.name = target.name;
  for (const auto& [own, given] : {std::pair(&info.cores, target.vector_cores),
                                   {&info.matrix_cores, target.cube_cores},
                                   {&info.matrix_mhz, target.cube_mhz},
                                   {&info.memory("ub").bytes, target.ub_bytes},
                                   {&info.memory("l0a").bytes, target.l0a_bytes},
                                   {&info.memory("l0b").bytes, target.l0b_bytes},
                                   {&info.memory("l0c").bytes, target.l0c_bytes},
                                   {&info.memory("l1").bytes, target.l1_bytes},
                                   {&info.memory("l2").bytes, target.l2_bytes},
                                   {&info.memory("global").bytes, target.memory_bytes}})
    if (given > 0) *own = given;
  return info;
}

/// Python's floats are doubles, which an Ascend chip lacks. One that the kernel only rounds is rounded by the launch.
void round_on_the_host(ir::Kernel& kernel, ir::Value parameter) {
  const auto rounds_it = [&](const ir::Op& op) {
    return op.code == ir::Opcode::cast && op.operands[0] == parameter && !op.rounding &&
           kernel.type(op.result()).dtype == f32;
  };
  ir::ValueMap<ir::Value> rounded;
  int64_t uses = 0;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (rounds_it(op)) rounded[op.result()] = parameter;
    uses += std::ranges::count(op.operands, parameter);
    for (const ir::Block& block : op.blocks) uses += std::ranges::count(block.yields, parameter);
  });
  if (uses > std::ssize(rounded)) return;
  std::erase_if(kernel.body.ops, rounds_it);
  ir::walk(kernel.body, [&](ir::Op& op) {
    for (ir::Block& block : op.blocks) std::erase_if(block.ops, rounds_it);
  });
  kernel[parameter].type.dtype = f32;
  replace_uses(kernel, rounded);
}

}  // namespace

NamedTarget chip::named(const std::string& name_or_file) {
  const TargetBackend& backend = backend_of(backend_named("triton"));
  if (name_or_file.starts_with("sm_")) return {backend, nvidia_target(name_or_file)};
  if (std::optional<TargetInfo> known = find_ascend_chip(name_or_file)) return {backend, std::move(*known)};
  if (upper_case(name_or_file) == "HOST")
    fail("the target must be an Ascend chip or a GPU; a CPU is chosen with --isa");
  return {backend, described_by(find_target(name_or_file))};
}

std::string emit_triton(const Kernel& kernel, const std::string& target) {
  const NamedTarget found = chip::named(target);
  ir::Kernel written = KernelAccess::ir(kernel);
  for (const ir::Parameter& parameter : written.parameters)
    if (!parameter.is_tensor() && written.type(parameter.scalar).dtype == f64)
      round_on_the_host(written, parameter.scalar);
  return emit(found.backend, written, {found.target, usual_layouts(written)}, "triton").code;
}

}  // namespace kw
