#include "target/target_info.h"

#include <algorithm>
#include <utility>

#include "support/fail.h"

namespace kw {

const MemoryLevel& TargetInfo::memory(std::string_view level) const {
  const auto found = std::ranges::find(memories, level, &MemoryLevel::name);
  if (found == memories.end()) fail("{} has no memory `{}`", name, level);
  return *found;
}

MemoryLevel& TargetInfo::memory(std::string_view level) {
  return memories[&std::as_const(*this).memory(level) - memories.data()];
}

const MatrixUnit* TargetInfo::matrix_unit(DType input) const {
  const auto found = std::ranges::find(matrix_units, input, &MatrixUnit::input);
  return found == matrix_units.end() ? nullptr : &*found;
}

std::string fingerprint(const TargetInfo& target) {
  std::string text =
      fmt::format("{} {} {} {} {} {}", target.name, static_cast<int>(target.architecture), target.emulated_on,
                  target.work_worth_sharing, target.large_outputs.bytes, target.large_outputs.are_prefetched);
  for (const auto& [name, kind, bytes, reserved] : target.memories)
    if (kind != MemoryLevel::Kind::main) text += fmt::format(" {} {}", name, bytes);
  return text;
}

}  // namespace kw
