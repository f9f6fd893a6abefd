// Latency as a function of sizes, fitted to rows of one kind. docs/database.md gives the method.
#pragma once

#include <memory>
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

struct Answer {
  double latency;
  double spread;  ///< The 90% interval reaches this factor's natural logarithm to each side.
  bool is_outside;
  std::string_view method;
};

/// It is fitted region by region as it is asked, so it is not for several threads at once.
class Surface {
 public:
  /// The locations are distinct. Unless `work_is_known`, the product of the sizes stands for the flops.
  Surface(const std::vector<Location>& locations, const std::vector<double>& latencies,
          const std::vector<bool>& is_text, bool work_is_known);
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
