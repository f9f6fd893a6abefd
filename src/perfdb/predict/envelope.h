// How far an estimate may stray from the roofline that would answer without any rows.
#pragma once

#include <map>

#include "perfdb/predict/algebra.h"
#include "perfdb/predict/surface.h"

namespace kw::perfdb {

/// Hardly further than the rows do. A fit of a few rows cannot tell their fixed cost from their work, and far from
/// them it can be wrong by any factor.
class Envelope {
 public:
  Envelope(const UsualCosts& usual, const Vector& flops, const Vector& bytes, const Vector& log_times);

  double restrain(double log_time, double flops, double bytes) const;

 private:
  /// Of the logarithms of rows' times over their usual ones.
  struct Range {
    double least = 0, most = 0;
  };

  double usual_work(double flops, double bytes) const;

  UsualCosts usual_;
  double launch_;
  std::map<int, Range> ranges_;  // by the octave of the longer of the two
};

}  // namespace kw::perfdb
