// Times an operator as a model would meet it.
#pragma once

#include "numeric/statistics.h"
#include "ops/plan_cache.h"

namespace kw::ops {

/// By the clock, or between events on a GPU.
double milliseconds_of(Backend backend, const std::function<void()>& launches);
/// Memory that outgrows that back end's caches.
Tensor make_pool(Backend backend);

class Launches {
 public:
  /// The outputs are made now. `pool` is overwritten, and says where the launches run.
  Launches(const Operator& op, const NamedTensors& given, const Settings& settings, const Options& options,
           const Tensor& pool);

  /// In microseconds, after a warm-up. It takes longer than `most_ms` only to get three samples.
  Sample repeat_until_stable(double most_ms = 100);

  NamedTensors outputs;

 private:
  /// Gives the milliseconds of each.
  double time(int64_t count);

  std::vector<std::function<void()>> turns_;
  std::vector<std::pair<Tensor, Tensor>> originals_;
  bool is_on_gpu_;
  size_t launches_ = 0;
};

}  // namespace kw::ops
