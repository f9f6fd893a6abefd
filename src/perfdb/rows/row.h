// A row of a kernel's table. Imported, generated and measured rows all have this form: msmodeling's named cells.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kw::perfdb {

namespace column {
inline constexpr const char* kInputShapes = "Input Shapes";
inline constexpr const char* kInputTypes = "Input Data Types";
inline constexpr const char* kInputFormats = "Input Formats";
inline constexpr const char* kOutputShapes = "Output Shapes";
inline constexpr const char* kOutputTypes = "Output Data Types";
inline constexpr const char* kOutputFormats = "Output Formats";
inline constexpr const char* kState = "OP State";
inline constexpr const char* kCore = "Accelerator Core";
inline constexpr const char* kAverage = "Average Duration(us)";
inline constexpr const char* kDuration = "Duration(us)";
inline constexpr const char* kProfileMean = "Profiling Average Duration(us)";
inline constexpr const char* kProfileMedian = "Profiling Median Duration(us)";
inline constexpr const char* kProfileDeviation = "Profiling Std Duration(us)";
inline constexpr const char* kMessageBytes = "message_bytes";
inline constexpr const char* kTier = "topology_tier";
// Our own.
inline constexpr const char* kWindow = "Window";
inline constexpr const char* kRouting = "Routing";
inline constexpr const char* kModule = "Module";
inline constexpr const char* kThreads = "Threads";
inline constexpr const char* kSamples = "Kernwright Samples";
inline constexpr const char* kLeast = "Kernwright Min Duration(us)";
inline constexpr const char* kMean = "Kernwright Mean Duration(us)";
inline constexpr const char* kDeviation = "Kernwright Std Duration(us)";
inline constexpr const char* kMeasuredBy = "Kernwright Measured By";
inline constexpr const char* kNote = "Kernwright Note";
}  // namespace column

enum class Role : uint8_t {
  tensors,  ///< Shapes, types or formats.
  key,      ///< Anything else that the time may depend on.
  duration,
  counter,
  provenance,
};
Role role_of(const std::string& column);
/// A column that we know in our spelling, whatever its case and spaces. Any other is only trimmed.
std::string canonical_name(std::string_view column);

inline bool is_blank(std::string_view cell) { return cell.empty() || cell == "N/A" || cell == "n/a"; }

class Row {
 public:
  using Cell = std::pair<std::string, std::string>;

  /// Empty if there is no such column.
  const std::string& operator[](std::string_view column) const;
  bool has(std::string_view column) const;
  void set(std::string_view column, std::string text);
  /// With only the columns that say what was run.
  Row unmeasured() const;

  std::vector<Cell> cells;
};

/// In microseconds. Each is absent where the row does not say.
struct Statistics {
  explicit Statistics(const Row& row);

  std::optional<double> latency;  ///< The one that counts. Without it the row has not been measured.
  std::optional<double> least, mean, median, deviation, samples;
};

/// "sweep", "profile", "benchmark", or for a row without a time "skipped" or "grid".
std::string_view origin_of(const Row& row);

}  // namespace kw::perfdb
