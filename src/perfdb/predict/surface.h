// Latency as a function of sizes, fitted to rows of one kind. docs/database.md gives the method.
#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

namespace kw::perfdb {

struct Location {
  /// A text is a number for each distinct one, and -1 if it is new.
  std::vector<double> values;
  double flops;
  double bytes;

  auto operator<=>(const Location&) const = default;
};

/// In microseconds: what the shortest kernels in published tables take, and the most that events around one have added.
inline constexpr double kDefaultLaunch = 5, kLongLaunch = 60;

/// The microseconds that a flop and a byte would be taken to cost without any rows.
struct DefaultCosts {
  double flop, byte;
  bool are_the_devices;  ///< Or else those of any accelerator.
};

struct Answer {
  double latency;
  double spread;  ///< The 90% interval reaches this factor's natural logarithm to each side.
  bool is_outside;
  std::string_view method;
};

/// A search asks thousands of questions, and has no time to fit large tables. It interpolates in those that are grids.
enum class Effort : uint8_t { thorough, quick };

/// What an answer may draw on.
struct Means {
  Effort effort = Effort::thorough;
  double prior_us = NAN;  ///< What another device takes.
};

/// It is fitted region by region as it is asked, so it is not for several threads at once.
class Surface {
 public:
  virtual ~Surface() = default;

  virtual Answer at(const Location& location, const Means& means = {}) = 0;
  /// For one of the rows, from the others.
  virtual Answer left_out(std::ptrdiff_t row) = 0;
};

/// The locations are distinct. Without `defaults` the work is not known, and the sizes' product stands for the flops.
std::unique_ptr<Surface> fit_surface(const std::vector<Location>& locations, const std::vector<double>& latencies,
                                     const std::vector<double>& priors, const std::vector<bool>& is_text,
                                     const std::optional<DefaultCosts>& defaults);

}  // namespace kw::perfdb
