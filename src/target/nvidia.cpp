#include "target/nvidia.h"

#include <charconv>

#include "support/fail.h"

namespace kw {

TargetInfo nvidia_target(std::string_view name) {
  using enum MemoryLevel::Kind;
  int capability = 0;
  if (!name.starts_with("sm_") || std::from_chars(name.begin() + 3, name.end(), capability).ptr != name.end())
    fail("`{}` is not the name of a GPU's architecture, such as sm_80 or sm_90", name);
  if (capability < 80) fail("the CUDA back end needs sm_80 or later, not sm_{}", capability);
  // The most that one block may have, from the table of compute capabilities in CUDA's programming guide. No
  // architecture has less than the last.
  const int64_t shared_kib = capability == 90 || capability == 100 ? 227 : capability == 80 ? 163 : 99;
  return {.name = fmt::format("sm_{}", capability),
          .architecture = Architecture::nvidia,
          .memories = {{"shared", scratchpad, shared_kib << 10}, {"l2", cache, 0}, {"global", main, 0}},
          .vector = {.lanes = kWarpThreads},
          .matrix_units = {{f16, 16, 8, 16}, {bf16, 16, 8, 16}, {i8, 16, 8, 32}},
          .work_worth_sharing = 20'000};
}

}  // namespace kw
