// Tells how long the operating system kept this process from running.
#pragma once

#include <map>
#include <string>

namespace kw::ops {

/// The process's counters at one moment. Both results are the milliseconds since an earlier one.
class Delays {
 public:
  Delays();

  /// The longest that any thread waited for a core.
  double queued_since(const Delays& earlier) const;
  /// That, or else the time for which no thread ran, as when the process was stopped or its machine's host was busy.
  double lost_since(const Delays& earlier) const;

 private:
  std::map<std::string, double> queued_;  // by thread
  double idle_;
};

}  // namespace kw::ops
