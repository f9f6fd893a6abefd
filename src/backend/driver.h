// Takes a kernel through a back end's passes, and on to any of its stages.
#pragma once

#include "backend/backend.h"

namespace kw {

struct PassLog {
  std::vector<std::string> remarks{}, gathers{};
  /// Called after each pass, if it is set.
  std::function<void(std::string_view pass, const ir::Kernel&)> observe{};
};

ir::Kernel run_passes(ir::Kernel kernel, std::span<const Pass> passes, const CompileOptions& options,
                      PassLog* log = nullptr);
/// Runs all the back end's passes.
ir::Kernel lower(const TargetBackend& backend, ir::Kernel kernel, const CompileOptions& options,
                 PassLog* log = nullptr);
/// The first of that name.
Pass find_pass(const TargetBackend& backend, std::string_view name);

/// "ir", "passes" and "lowered", which every back end has, and then its own.
std::vector<Stage> stages_of(const TargetBackend& backend);
Stage find_stage(const TargetBackend& backend, std::string_view name);
/// For a kernel as it was written. Each pass is verified, and an interruption does not wait for the end.
Artifact emit(const TargetBackend& backend, const ir::Kernel& kernel, CompileOptions options, std::string_view stage);

/// Everything that `lower` and a code generator depend on, for the key of a cache.
std::string fingerprint(const ir::Kernel& kernel, const CompileOptions& options);

}  // namespace kw
