// Latency as a function of sizes, fitted to rows of one kind. docs/database.md gives the method.
#pragma once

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
inline constexpr double kUsualLaunch = 5, kLongLaunch = 60;

/// The microseconds that a flop and a byte would be taken to cost without any rows.
struct UsualCosts {
  double flop, byte;
  bool are_the_devices;  ///< Or else those of any accelerator.
};

struct Answer {
  double latency;
  double spread;  ///< The 90% interval reaches this factor's natural logarithm to each side.
  bool is_outside;
  std::string_view method;
};

/// It is fitted region by region as it is asked, so it is not for several threads at once.
class Surface {
 public:
  /// The locations are distinct. Without `usual` the work is not known, and the product of the sizes stands for the
  /// flops.
  Surface(const std::vector<Location>& locations, const std::vector<double>& latencies,
          const std::vector<bool>& is_text, const std::optional<UsualCosts>& usual);
  Surface(Surface&&) noexcept;
  ~Surface();

  Answer at(const Location& location);
  /// For one of the rows, from the others.
  Answer left_out(size_t row);

 private:
  class Fit;
  std::unique_ptr<Fit> fit_;
};

}  // namespace kw::perfdb
