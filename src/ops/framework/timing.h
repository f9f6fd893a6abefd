// Times an operator as a model would meet it.
#pragma once

#include "ops/framework/launch_cache.h"
#include "support/statistics.h"

namespace kw::ops {

struct Timing {
  Sample microseconds;
  /// The process was descheduled in nearly every sample, so these are such samples, less the time that it waited. On
  /// one thread that is near the truth; on several, which wait for each other, it is not.
  bool is_disturbed = false;
};

class Launches {
 public:
  /// The outputs are made now. `pool` is overwritten. It is memory of the device's that outgrows its caches.
  Launches(const Operator& op, const NamedTensors& given, const Settings& settings, const Options& options,
           const Tensor& pool);

  /// After a warm-up. A sample in which the process was descheduled is taken again, for up to `patience_ms`. It takes
  /// longer than the two only to get three samples.
  Timing repeat_until_stable(double most_ms, double patience_ms);

  NamedTensors outputs;

 private:
  /// Gives the milliseconds of each.
  double time(int64_t count);

  std::vector<std::function<void(const Stream&)>> turns_;
  std::vector<std::pair<Tensor, Tensor>> originals_;
  const Device& device_;
  size_t launches_ = 0;
};

}  // namespace kw::ops
