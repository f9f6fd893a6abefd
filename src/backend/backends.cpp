#include "backend/backends.h"

#include <algorithm>
#include <array>

#include "support/fail.h"

// Each folder defines `const TargetBackend& backend()` in a namespace of its name. The first are in kw::Backend's
// order.
#define KW_BACKENDS(X) \
  X(cpu)               \
  X(interp)            \
  X(cuda)              \
  X(triton)

namespace kw {

#define KW_DECLARE(folder)        \
  namespace folder {              \
  const TargetBackend& backend(); \
  }
KW_BACKENDS(KW_DECLARE)

std::span<const TargetBackend* const> backends() {
#define KW_ADDRESS(folder) &folder::backend(),
  static const std::array all{KW_BACKENDS(KW_ADDRESS)};
  return all;
}

std::vector<std::string_view> backend_names() {
  std::vector<std::string_view> names(backends().size());
  std::ranges::transform(backends(), names.begin(), &TargetBackend::name);
  return names;
}

const TargetBackend& backend_of(Backend backend) {
  const auto index = static_cast<size_t>(backend);
  if (index >= backends().size()) fail("there is no back end number {}", index);
  return *backends()[index];
}

Backend backend_named(std::string_view name, std::string_view subject) {
  const auto found = std::ranges::find(backends(), name, &TargetBackend::name);
  if (found == backends().end())
    fail("{} is `{}`, but must be one of {}", subject, name, fmt::join(backend_names(), ", "));
  return static_cast<Backend>(found - backends().begin());
}

const Device& device_for(Backend backend, int tensors_device) {
  // The default follows its tensors, and CUDA's is the only memory that a Tensor can be in besides the host's.
  const TargetBackend& chosen = backend_of(tensors_device >= 0 && backend == Backend::cpu ? Backend::cuda : backend);
  const Device* device = chosen.device(tensors_device);
  if (device == nullptr)
    fail("the back end {} cannot run a kernel; `kernwright compile` gives its code", chosen.name());
  return *device;
}

std::vector<std::string_view> target_names() {
  std::vector<std::string_view> names;
  for (const TargetBackend* backend : backends())
    for (const std::string_view name : backend->target_names()) names.push_back(name);
  return names;
}

NamedTarget named_target(std::string_view name, std::string_view stage, Backend preferred) {
  std::vector<const TargetBackend*> candidates{&backend_of(preferred)};
  candidates.insert(candidates.end(), backends().begin(), backends().end());
  std::ranges::stable_partition(candidates, [&](const TargetBackend* backend) {
    return std::ranges::count(backend->stages(), stage, &Stage::name) > 0;
  });
  for (const TargetBackend* backend : candidates)
    if (std::optional<TargetInfo> target = backend->find_target(name)) return {*backend, std::move(*target)};
  fail("there is no instruction set `{}`; choose from {}", name, fmt::join(target_names(), ", "));
}

}  // namespace kw
