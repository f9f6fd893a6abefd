// Requests to simulate: those of a trace, or random ones.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kw::perfdb {

struct Arrival {
  double ms;
  int64_t prompt, output;
};

/// In the order of their times. A simulation takes a step for each token, so their number is limited.
std::vector<Arrival> read_trace(const std::string& file);
/// The same ones each time, and enough of them to fill `batch` several times over.
std::vector<Arrival> random_arrivals(double per_second, int64_t prompt, int64_t output, int64_t batch);

}  // namespace kw::perfdb
