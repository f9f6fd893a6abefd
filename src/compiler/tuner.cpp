#include "compiler/tuner.h"

#include <cmath>
#include <cstring>
#include <set>

#include "compiler/pipeline.h"
#include "compiler/rehearsal.h"
#include "ir/ir.h"
#include "support/statistics.h"
#include "support/stopwatch.h"

namespace kw {
namespace {

/// A variant whose forecast is worse than the best one's by this is not compiled.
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
bool agrees(const Tensor& got, const Tensor& usual, double step) {
  if (got.count() == 0 || std::memcmp(got.data(), usual.data(), got.count() * size_of(got.dtype())) == 0) return true;
  if (!is_wide_float(got.dtype())) return false;
  double squares = 0;
  for (int64_t i = 0; i < usual.count(); ++i) squares += std::isfinite(usual.get(i)) ? usual.get(i) * usual.get(i) : 0;
  const double typical = std::sqrt(squares / static_cast<double>(usual.count()));
  for (int64_t i = 0; i < usual.count(); ++i) {
    const double a = got.get(i), b = usual.get(i);
    const bool is_near = std::isfinite(b) && std::abs(a - b) <= step * (std::abs(b) + typical);
    if (!is_near && a != b && !(std::isnan(a) && std::isnan(b))) return false;
  }
  return true;
}

class Search {
 public:
  Search(const SearchSpace& space, std::span<const Argument> arguments, int threads)
      : space_(space),
        usual_(space.variant({})),
        rehearsal_(KernelAccess::ir(usual_.kernel), arguments, threads),
        usual_code_(code_of(usual_)),
        best_code_(usual_code_),
        expected_(rehearsal_.results_of(*usual_code_)) {
    // By the whole time, since restoring a large tensor may take far longer than updating it.
    constexpr double kLeastSampleMilliseconds = 0.3;
    const Stopwatch watch;
    rehearsal_.run(*usual_code_, 2);
    launches_ = static_cast<int64_t>(std::ceil(kLeastSampleMilliseconds / std::max(watch.milliseconds() / 2, 1e-3)));
    const Forecast forecast(usual_, rehearsal_.layouts, rehearsal_.binding);
    seen_.insert(forecast.fingerprint);
    best_cost_ = forecast.cost;
  }

  Tuning run() {
    for (const SearchSpace::Knob& knob : space_.knobs()) {
      for (const auto& [value, setting] : knob.settings) {
        Choices choices = best_;
        choices[knob.name] = value;
        try {
          consider(choices);
        } catch (const Error&) {
          ++report_.rejected;  // as when its tiles are too large
        }
      }
    }
    // Afresh, since the times that chose the winner flatter it.
    const auto [usual_us, ratio] = race(*usual_code_, *best_code_, 4);
    const bool gains = !best_.empty() && ratio < 1;
    report_.usual_us = usual_us;
    report_.tuned_us = gains ? usual_us * ratio : usual_us;
    report_.choices = gains ? to_string(best_) : "";
    return report_;
  }

 private:
  std::shared_ptr<const Executable> code_of(const Variant& variant) const {
    return load_code(KernelAccess::ir(variant.kernel), rehearsal_.layouts, variant.target);
  }

  /// In alternation, so that a busy machine slows both. Gives the first's time, and the second's share of that.
  std::pair<double, double> race(const Executable& first, const Executable& second, int length) {
    constexpr size_t kRounds = 3;
    constexpr double kMilliseconds = 30;
    rehearsal_.run(second);
    std::vector<double> times, ratios;
    for (const Stopwatch watch; times.size() < kRounds * length || watch.milliseconds() < kMilliseconds * length;) {
      times.push_back(rehearsal_.run(first, launches_));
      ratios.push_back(rehearsal_.run(second, launches_) / times.back());
    }
    return {Sample(times).median(), Sample(ratios).median()};
  }

  void consider(const Choices& choices) {
    ++report_.considered;
    const Variant variant = space_.variant(choices);
    const Forecast forecast(variant, rehearsal_.layouts, rehearsal_.binding);
    if (!seen_.insert(forecast.fingerprint).second || forecast.cost > kHopeless * best_cost_) return;
    ++report_.measured;
    const std::shared_ptr<const Executable> code = code_of(variant);
    if (race(*best_code_, *code, 1).second > kClearGain || race(*best_code_, *code, 2).second > kClearGain) return;
    const double step = coarsest_step(KernelAccess::ir(usual_.kernel));
    if (!std::ranges::equal(rehearsal_.results_of(*code), expected_,
                            [&](const Tensor& a, const Tensor& b) { return agrees(a, b, step); })) {
      ++report_.rejected;
      return;
    }
    best_ = choices;
    best_code_ = code;
    best_cost_ = forecast.cost;
  }

  const SearchSpace& space_;
  Variant usual_;
  Rehearsal rehearsal_;
  std::shared_ptr<const Executable> usual_code_, best_code_;
  std::vector<Tensor> expected_;
  int64_t launches_;
  std::set<std::string> seen_;
  Choices best_;
  double best_cost_;
  Tuning report_;
};

}  // namespace

Tuning search(const SearchSpace& space, std::span<const Argument> arguments, int threads) {
  return Search(space, arguments, threads).run();
}

}  // namespace kw
