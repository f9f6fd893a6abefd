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
    if (tensor.dtype != compute_type(tensor.dtype)) step = std::max(step, tensor.dtype == f16 ? 0x1p-10 : 0x1p-7);
  return step;
}

/// Floats may differ as sums in another order do, and nothing else may.
bool agrees(const Tensor& got, const Tensor& expected, double step) {
  if (got.dtype() != expected.dtype() || got.shape() != expected.shape()) return false;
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

/// Keeps the quickest of the variants that give the first one's results.
class Contest {
 public:
  Contest(const Variant& usual, std::span<const Argument> arguments, int threads)
      : threads_(threads),
        usual_(entrant(usual, arguments)),
        best_(usual_),
        expected_(usual_.sandbox->results_of(*usual_.code)) {
    // By the whole time, since restoring a large tensor may take far longer than updating it.
    constexpr double kLeastSampleMilliseconds = 0.3;
    const Stopwatch watch;
    usual_.sandbox->time(*usual_.code, 2);
    launches_ = static_cast<int64_t>(std::ceil(kLeastSampleMilliseconds / std::max(watch.milliseconds() / 2, 1e-3)));
  }

  const Binding& binding() const { return usual_.sandbox->binding(); }

  /// An error in `action`, as from tiles that are too large, only rejects the variant.
  void consider(const std::function<void()>& action) {
    ++report_.considered;
    try {
      action();
    } catch (const Error&) {
      ++report_.rejected;
    }
  }

  /// Whether it is the best now. Without arguments of its own, it has the first one's parameters.
  bool challenge(const std::string& choices, const Variant& variant,
                 std::optional<std::span<const Argument>> arguments = std::nullopt) {
    ++report_.measured;
    const Entrant next =
        arguments ? entrant(variant, *arguments) : Entrant{usual_.kernel, usual_.sandbox, variant.load_uncached()};
    if (race(best_, next, 1).second > kClearGain || race(best_, next, 2).second > kClearGain) return false;
    const double step = coarsest_step(KernelAccess::ir(usual_.kernel));
    if (!std::ranges::equal(next.sandbox->results_of(*next.code), expected_,
                            [&](const Tensor& a, const Tensor& b) { return agrees(a, b, step); })) {
      ++report_.rejected;
      return false;
    }
    best_ = next;
    report_.choices = choices;
    return true;
  }

  Tuning finish() {
    // Afresh, since the times that chose the winner flatter it.
    const auto [usual_us, ratio] = race(usual_, best_, 4);
    if (ratio >= 1) report_.choices.clear();
    report_.usual_us = usual_us;
    report_.tuned_us = report_.choices.empty() ? usual_us : usual_us * ratio;
    return report_;
  }

 private:
  struct Entrant {
    Kernel kernel;  ///< The one that the sandbox refers to.
    std::shared_ptr<BenchmarkSandbox> sandbox;
    std::shared_ptr<const LoadedKernel> code;
  };

  Entrant entrant(const Variant& variant, std::span<const Argument> arguments) const {
    return {variant.kernel,
            std::make_shared<BenchmarkSandbox>(*variant.device, KernelAccess::ir(variant.kernel), arguments, threads_),
            variant.load_uncached()};
  }

  /// In alternation, so that a busy machine slows both. Gives the first's time, and the second's share of that.
  std::pair<double, double> race(const Entrant& first, const Entrant& second, int length) const {
    constexpr size_t kRounds = 3;
    constexpr double kMilliseconds = 30;
    second.sandbox->warm_up(*second.code);
    std::vector<double> times, ratios;
    for (const Stopwatch watch; times.size() < kRounds * length || watch.milliseconds() < kMilliseconds * length;) {
      times.push_back(first.sandbox->time(*first.code, launches_));
      ratios.push_back(second.sandbox->time(*second.code, launches_) / times.back());
    }
    return {Sample(times).median(), Sample(ratios).median()};
  }

  int threads_;
  Entrant usual_, best_;
  std::vector<Tensor> expected_;
  int64_t launches_;
  Tuning report_;
};

}  // namespace

Tuning autotune(const SearchSpace& space, std::span<const Argument> arguments, int threads) {
  const Variant untuned = space.variant({});
  Contest contest(untuned, arguments, threads);
  const auto estimate_of = [&](const Variant& variant) {
    const TargetBackend& backend = variant.device->backend;
    return backend.estimate(lower(backend, KernelAccess::ir(variant.kernel), variant.options), variant.options,
                            contest.binding());
  };
  TuningConfig best;
  CostEstimate best_estimate = estimate_of(untuned);
  std::set<std::string> seen{best_estimate.fingerprint};
  for (const SearchSpace::Dimension& dimension : space.dimensions()) {
    for (const auto& choice : dimension.choices) {
      contest.consider([&] {
        TuningConfig config = best;
        config[dimension.name] = choice.first;
        const Variant variant = space.variant(config);
        const CostEstimate estimate = estimate_of(variant);
        if (!seen.insert(estimate.fingerprint).second || estimate.cost > kHopeless * best_estimate.cost) return;
        if (!contest.challenge(to_string(config), variant)) return;
        best = config;
        best_estimate = estimate;
      });
    }
  }
  return contest.finish();
}

Tuning choose_among(std::span<const Contender> contenders, int threads) {
  Contest contest(contenders[0].variant(), contenders[0].arguments, threads);
  for (const Contender& other : contenders.subspan(1))
    contest.consider([&] { contest.challenge(other.name, other.variant(), other.arguments); });
  return contest.finish();
}

}  // namespace kw
