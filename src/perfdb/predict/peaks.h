// The roofs of a device: the published ones, or those that a sweep measured.
#pragma once

#include "backend/device.h"
#include "kernwright/predict.h"
#include "perfdb/predict/surface.h"
#include "perfdb/predict/workload.h"
#include "perfdb/store/store.h"
#include "target/products.h"

namespace kw::perfdb {

/// A roofline model.
struct Peaks : PeakRates {
  static Peaks measure(const Device& device, int threads);
  static std::optional<Peaks> stored(const Store& store, const Dataset& dataset);
  std::string json() const;

  /// The least time that the work could take, in microseconds.
  double bound(const Workload& work, double share_of_arithmetic = 1, double share_of_bandwidth = 1) const;
  Prediction estimate(const Workload& work) const;
  /// Of the multiply-adds that the work's types take.
  double rate_for(const Workload& work) const;

  std::string name{};
  double memory_bytes = 0;
  /// What kernels are taken to reach.
  double arithmetic_efficiency = 0.7, bandwidth_efficiency = 0.6;
  double launch_us = kDefaultLaunch;
  double fp8_flops = 0, fp4_flops = 0;
  Links links{};
  /// A GEMM of more rows than this takes as long as one of the next multiple. 0 if that is not known.
  int64_t row_tile = 0;
  double threads = 0;  ///< That measured them.
  /// They had the cores to themselves. Otherwise the bandwidth is only roughly right, since they took turns with it.
  bool was_quiet = false;
};

DefaultCosts default_costs(const std::optional<Peaks>& peaks, const Workload& work);

/// A chip or a device that `kernwright targets` lists.
std::optional<Peaks> chip_peaks(const std::string& name);
/// Throws unless there is one.
Peaks named_peaks(const std::string& chip);
/// Those of `chip`; or else those that are stored for the device, or that its name gives.
std::optional<Peaks> peaks_of(const Store& store, const std::string& device, const std::string& chip);

}  // namespace kw::perfdb
