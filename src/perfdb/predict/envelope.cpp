#include "perfdb/predict/envelope.h"

#include <algorithm>
#include <cmath>

namespace kw::perfdb {

Envelope::Envelope(const UsualCosts& usual, const Vector& flops, const Vector& bytes, const Vector& log_times)
    : usual_(usual) {
  Index fastest = 0;
  const double least = std::exp(log_times.minCoeff(&fastest));
  const double work = usual_work(flops[fastest], bytes[fastest]);
  // The fastest row shows the cost of a launch, unless its work hides that.
  const bool shows_launch = 2 * work < least && least < 2 * kLongLaunch;
  launch_ = shows_launch ? least - work : std::min(least, 2 * kUsualLaunch);
  for (Index i = 0; i < log_times.size(); ++i) {
    const double time = launch_ + usual_work(flops[i], bytes[i]), stray = log_times[i] - std::log(time);
    Range& range = ranges_[std::ilogb(std::max(std::exp(log_times[i]), time))];
    range = {std::min(range.least, stray), std::max(range.most, stray)};
  }
}

double Envelope::restrain(double log_time, double flops, double bytes) const {
  // A kernel of fewer microseconds may not fill the device, and then says little of longer ones.
  constexpr double kFullSize = 300;
  const double margin = usual_.are_the_devices ? 0.05 : 0.15;
  const double usual = launch_ + usual_work(flops, bytes);
  Range allowed;
  for (const auto& [octave, range] : ranges_) {
    const double time = std::ldexp(2, octave), weight = std::min(time / std::min(usual, kFullSize), 1.0);
    allowed.least = std::min(allowed.least, weight * range.least);
    // The last keeps the limit from falling as the work grows.
    allowed.most = std::max({allowed.most, weight * range.most, range.most + std::log(std::min(time / usual, 1.0))});
  }
  return std::clamp(log_time, std::log(usual) + allowed.least - margin, std::log(usual) + allowed.most + margin);
}

double Envelope::usual_work(double flops, double bytes) const {
  return std::max(flops * usual_.flop, bytes * usual_.byte);
}

}  // namespace kw::perfdb
