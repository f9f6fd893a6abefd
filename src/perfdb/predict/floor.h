// The least time that an estimate may have.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>

namespace kw::perfdb {

/// The device's roofline, unless rows of about that size have beaten it, as those in a cache can.
class Floor {
 public:
  void add(double roofline, double latency) {
    if (latency >= roofline) return;
    double& least = least_shares_.try_emplace(std::ilogb(roofline), 1).first->second;
    least = std::min(least, latency / roofline);
  }

  double at(double roofline) const {
    double share = 1;
    for (const auto& [octave, least] : least_shares_)
      if (std::abs(octave - std::log2(roofline) + 0.5) <= kOctaves) share = std::min(share, least);
    return share * roofline;
  }

 private:
  static constexpr double kOctaves = 1.5;

  std::map<int, double> least_shares_;  // by the octave of the roofline
};

}  // namespace kw::perfdb
