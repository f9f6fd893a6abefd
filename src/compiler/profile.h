// Watches launches: which line each thread is at, and which tasks it runs.
#pragma once

#include "autotune/search_space.h"

namespace kw {

struct Profile {
  /// Launches on copies of the arguments, for about a second.
  Profile(const Variant& variant, std::span<const Argument> arguments, int threads);

  /// Events for chrome://tracing or Perfetto, as the items of a JSON list, from `start_us` on.
  std::string trace_events(const std::string& name, double start_us) const;

  struct Loop {
    int64_t tasks;
    int threads;
  };
  struct Chunk {
    int thread;
    size_t loop;
    int64_t first_task, tasks;
    double start_us, end_us;
  };

  double launch_us;  ///< The median, of code that is not watched.
  int64_t shared_scratch, thread_scratch;
  /// Of one launch, in order.
  std::vector<Loop> loops;
  std::vector<Chunk> chunks;
  /// The share of all the threads' time, by file and line. What is left they spent waiting.
  std::map<std::pair<std::string, int>, double> lines;
};

}  // namespace kw
