// What a Context holds, and how a call's Options are completed from it.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>

#include "autotune/search_space.h"
#include "compiler/disk_cache.h"
#include "kernwright/program.h"
#include "runtime/launch_list.h"
#include "runtime/shared_cache.h"

namespace kw {

/// An operator's call, which can be repeated on other tensors of the same layout. The bases of its launches are its
/// arguments and, after those, its allocations.
struct CachedCall {
  struct Allocation {
    DType dtype;
    Shape shape;
    bool zeroed;
    int cuda_device;
  };

  std::vector<Allocation> allocations;
  LaunchList launches;
  std::vector<size_t> outputs;  ///< Among the bases.
};

struct ContextState {
  explicit ContextState(ContextOptions given);
  static ContextState& of(const Context& context) { return *context.state_; }

  const ContextOptions options;
  const std::shared_ptr<DiskCache> disk;  ///< Programs hold it too.
  SharedCache<std::string, Program, std::unordered_map> programs;
  SharedCache<std::string, std::shared_ptr<const CachedCall>, std::unordered_map> calls;
};

/// The one that the options name, or else the default.
Context context_of(const Options& options);
/// With `backend`, `tuned` and `context` filled in. An entry point does this once, and passes the result down.
Options resolved(Options options);
/// The back end that such a call uses for tensors in the host's memory.
Backend chosen_backend(const Options& options);
/// The machine that it runs on, for an operator to choose its tiles by. `tensors_device` is as for device_for.
const TargetInfo& target_for(const Options& options, int tensors_device = -1);
/// Adds to the key of one of a context's caches all the options that a launch depends on.
void append_key(const Options& options, std::string& key);

/// The context's program for one variant of a kernel, which is traced on first use. `variant` names all that `build`
/// depends on.
Program shared_program(std::string variant, const Options& options, const std::function<Kernel()>& build,
                       const std::function<Alternatives()>& alternatives = {});

}  // namespace kw
