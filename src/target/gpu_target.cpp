#include "target/gpu_target.h"

#include <charconv>

#include "support/fail.h"

namespace kw {

GpuTarget gpu_target(int architecture) {
  if (architecture < 80) fail("the CUDA back end needs sm_80 or later, not sm_{}", architecture);
  // From the table of compute capabilities in CUDA's programming guide. No architecture has less than the last.
  const int64_t kibibytes = architecture == 90 || architecture == 100 ? 227 : architecture == 80 ? 163 : 99;
  return {architecture, kibibytes << 10};
}

GpuTarget gpu_target(std::string_view name) {
  if (name.empty()) return gpu_target(90);
  int architecture = 0;
  if (!name.starts_with("sm_") || std::from_chars(name.begin() + 3, name.end(), architecture).ptr != name.end())
    fail("`{}` is not the name of a GPU's architecture, such as sm_80 or sm_90", name);
  return gpu_target(architecture);
}

}  // namespace kw
