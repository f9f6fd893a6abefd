#include "autotune/tuner.h"

#include <cmath>
#include <cstring>
#include <set>

#include "autotune/sandbox.h"
#include "backend/driver.h"
#include "ir/ir.h"
#include "support/statistics.h"
#include "support/stopwatch.h"

namespace kw {
namespace {

/// A variant whose estimated cost is worse than the best one's by this is not compiled.
constexpr double kHopeless = 1.1;
/// A winner must take at most this share of the time, twice over.
constexpr double kClearGain = 0.97;

/// The rounding of the narrowest floats that the kernel handles, which any result may have been through.
double coarsest_step(const ir::Kernel& kernel) {
  double step = 0x1p-16;
  for (const ir::TensorInfo& tensor : kernel.tensors)
    if (is_float(tensor.dtype) && tensor.dtype != f32) step = std::max(step, tensor.dtype == f16 ? 0x1p-10 : 0x1p-7);
  return step;
}

/// Floats may differ as sums in another order do, and nothing else may.
bool agrees(const Tensor& got, const Tensor& expected, double step) {
  if (got.count() == 0 || std::memcmp(got.data(), expected.data(), got.count() * size_of(got.dtype())) == 0)
    return true;
  if (!is_wide_float(got.dtype())) return false;
  double squares = 0;
  for (int64_t i = 0; i < expected.count(); ++i)
    squares += std::isfinite(expected.get(i)) ? expected.get(i) * expected.get(i) : 0;
  const double typical = std::sqrt(squares / static_cast<double>(expected.count()));
  for (int64_t i = 0; i < expected.count(); ++i) {
    const double a = got.get(i), b = expected.get(i);
    const bool is_near = std::isfinite(b) && std::abs(a - b) <= step * (std::abs(b) + typical);
    if (!is_near && a != b && !(std::isnan(a) && std::isnan(b))) return false;
  }
  return true;
}

class Search {
 public:
  Search(const SearchSpace& space, std::span<const Argument> arguments, int threads)
      : space_(space),
        untuned_(space.variant({})),
        sandbox_(*untuned_.device, KernelAccess::ir(untuned_.kernel), arguments, threads),
        untuned_code_(untuned_.load_uncached()),
        best_code_(untuned_code_),
        expected_(sandbox_.results_of(*untuned_code_)) {
    // By the whole time, since restoring a large tensor may take far longer than updating it.
    constexpr double kLeastSampleMilliseconds = 0.3;
    const Stopwatch watch;
    sandbox_.time(*untuned_code_, 2);
    launches_ = static_cast<int64_t>(std::ceil(kLeastSampleMilliseconds / std::max(watch.milliseconds() / 2, 1e-3)));
    const CostEstimate estimate = estimate_of(untuned_);
    seen_.insert(estimate.fingerprint);
    best_cost_ = estimate.cost;
  }

  Tuning run() {
    for (const SearchSpace::Dimension& dimension : space_.dimensions()) {
      for (const auto& [label, apply] : dimension.choices) {
        TuningConfig config = best_;
        config[dimension.name] = label;
        try {
          consider(config);
        } catch (const Error&) {
          ++report_.rejected;  // as when its tiles are too large
        }
      }
    }
    // Afresh, since the times that chose the winner flatter it.
    const auto [untuned_us, ratio] = race(*untuned_code_, *best_code_, 4);
    const bool gains = !best_.empty() && ratio < 1;
    report_.usual_us = untuned_us;
    report_.tuned_us = gains ? untuned_us * ratio : untuned_us;
    report_.choices = gains ? to_string(best_) : "";
    return report_;
  }

 private:
  CostEstimate estimate_of(const Variant& variant) const {
    const TargetBackend& backend = variant.device->backend;
    return backend.estimate(lower(backend, KernelAccess::ir(variant.kernel), variant.options), variant.options,
                            sandbox_.binding());
  }

  /// In alternation, so that a busy machine slows both. Gives the first's time, and the second's share of that.
  std::pair<double, double> race(const LoadedKernel& first, const LoadedKernel& second, int length) {
    constexpr size_t kRounds = 3;
    constexpr double kMilliseconds = 30;
    sandbox_.warm_up(second);
    std::vector<double> times, ratios;
    for (const Stopwatch watch; times.size() < kRounds * length || watch.milliseconds() < kMilliseconds * length;) {
      times.push_back(sandbox_.time(first, launches_));
      ratios.push_back(sandbox_.time(second, launches_) / times.back());
    }
    return {Sample(times).median(), Sample(ratios).median()};
  }

  void consider(const TuningConfig& config) {
    ++report_.considered;
    const Variant variant = space_.variant(config);
    const CostEstimate estimate = estimate_of(variant);
    if (!seen_.insert(estimate.fingerprint).second || estimate.cost > kHopeless * best_cost_) return;
    ++report_.measured;
    const std::shared_ptr<const LoadedKernel> code = variant.load_uncached();
    if (race(*best_code_, *code, 1).second > kClearGain || race(*best_code_, *code, 2).second > kClearGain) return;
    const double step = coarsest_step(KernelAccess::ir(untuned_.kernel));
    if (!std::ranges::equal(sandbox_.results_of(*code), expected_,
                            [&](const Tensor& a, const Tensor& b) { return agrees(a, b, step); })) {
      ++report_.rejected;
      return;
    }
    best_ = config;
    best_code_ = code;
    best_cost_ = estimate.cost;
  }

  const SearchSpace& space_;
  Variant untuned_;
  BenchmarkSandbox sandbox_;
  std::shared_ptr<const LoadedKernel> untuned_code_, best_code_;
  std::vector<Tensor> expected_;
  int64_t launches_;
  std::set<std::string> seen_;
  TuningConfig best_;
  double best_cost_;
  Tuning report_;
};

}  // namespace

Tuning autotune(const SearchSpace& space, std::span<const Argument> arguments, int threads) {
  return Search(space, arguments, threads).run();
}

}  // namespace kw
