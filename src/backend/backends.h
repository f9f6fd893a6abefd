// The table of back ends, and the choice among them.
#pragma once

#include <span>

#include "backend/device.h"
#include "kernwright/context.h"

namespace kw {

/// A kw::Backend is an index into these.
std::span<const TargetBackend* const> backends();
std::vector<std::string_view> backend_names();
const TargetBackend& backend_of(Backend backend);
/// An error begins with `subject`, which says where the name was given.
Backend backend_named(std::string_view name, std::string_view subject = "the backend");

/// Where a launch runs. `tensors_device` is the GPU that its tensors are on, or -1 for the host's memory.
const Device& device_for(Backend backend, int tensors_device = -1);

/// For code that is not to run here.
struct NamedTarget {
  const TargetBackend& backend;
  TargetInfo target;
};
std::vector<std::string_view> target_names();
/// By a name such as "neon" or "sm_90", or an empty one for a back end's default. Back ends that have `stage` are asked
/// first, and then `preferred`.
NamedTarget named_target(std::string_view name, std::string_view stage = "", Backend preferred = Backend::cpu);

}  // namespace kw
