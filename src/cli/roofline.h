#pragma once

#include "backend/device.h"
#include "io/json.h"
#include "ops/framework/operator.h"

namespace kw::cli {

/// Each roof is measured when it is first needed.
class Roofline {
 public:
  Roofline(const Device& device, int threads)
      : device_(device), threads_(threads), bandwidth_(device.measure_bandwidth(threads)) {}

  /// The rates of a call, and the least time that it could take as a share of `microseconds`.
  io::Json rates(const ops::Operator& op, const NamedTensors& inputs, const ops::Settings& settings,
                 double microseconds) {
    const ops::Cost cost = op.cost(inputs, settings);
    if (!peaks_.contains(cost.dtype)) peaks_[cost.dtype] = device_.measure_peak_flops(cost.dtype, threads_);
    const double arithmetic = cost.flops / peaks_[cost.dtype], traffic = cost.bytes / bandwidth_;
    return {{"gflops", cost.flops / microseconds / 1e3},
            {"gbytes_per_second", cost.bytes / microseconds / 1e3},
            {"peak_gflops", peaks_[cost.dtype] / 1e9},
            {"peak_gbytes_per_second", bandwidth_ / 1e9},
            {"bound", arithmetic > traffic ? "arithmetic" : "memory"},
            {"roofline_us", 1e6 * std::max(arithmetic, traffic)},
            {"share_of_roofline", 1e6 * std::max(arithmetic, traffic) / microseconds}};
  }

 private:
  const Device& device_;
  int threads_;
  double bandwidth_;
  std::map<DType, double> peaks_;
};

}  // namespace kw::cli
