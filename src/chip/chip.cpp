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
  const ir::Kernel& written = KernelAccess::ir(kernel);
  return emit(found.backend, written, {found.target, usual_layouts(written)}, "triton").code;
}

}  // namespace kw
