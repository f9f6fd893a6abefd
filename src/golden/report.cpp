#include <cmath>

#include "golden/compare.h"
#include "golden/differences.h"
#include "io/json.h"
#include "numeric/dtype.h"
#include "support/fail.h"
#include "support/ranges.h"

namespace kw::golden {
namespace {

using io::Json;
using Text = std::back_insert_iterator<std::string>;

constexpr size_t kMostRunsShown = 8;

std::string axis_name(size_t axis, size_t rank) {
  if (axis + 2 < rank) return fmt::format("batch axis {}", axis);
  return axis + 2 == rank ? "rows" : "columns";
}

double bad_share(const Differences& found) {
  return static_cast<double>(found.mismatches) / static_cast<double>(std::max<int64_t>(found.elements, 1));
}

/// JSON has no NaN or infinity, so those are strings.
Json number(long double value) {
  const auto nearest = static_cast<double>(value);
  if (!std::isfinite(nearest)) return fmt::to_string(nearest);
  if (nearest == value || std::floor(value) != value || value < INT64_MIN || value > UINT64_MAX) return nearest;
  return value < 0 ? Json(static_cast<int64_t>(value)) : Json(static_cast<uint64_t>(value));
}

std::string digits_of(long double value, const io::ElementType& type) {
  const int digits = type.bits < 32 || type.step > 0x1p-30 ? 9 : type.step > 0 ? 17 : 20;
  return fmt::format("{:.{}g}", value, digits);
}

Json scatter_json(const ops::Scatter& scatter) {
  return {{"rms", number(scatter.rms)},
          {"most_rms", scatter.most_rms},
          {"bias", number(scatter.bias)},
          {"most_bias", scatter.most_bias}};
}

Json to_json(const std::vector<Run>& runs) {
  return mapped(runs, [](const Run& run) { return Json{run.first, run.last}; });
}

Json to_json(const Pair& pair, const Differences& found) {
  Json worst = Json::array();
  for (const BadElement& element : found.worst)
    worst.push_back({{"index", element.index},
                     {"stored_position", element.stored_position},
                     {"got", number(element.got)},
                     {"want", number(element.wanted)},
                     {"low", number(element.low)},
                     {"high", number(element.high)},
                     {"tolerance", number(element.tolerance)}});
  Json axes = Json::array();
  for (const BadRanges& along : found.axes)
    axes.push_back({{"ranges", to_json(along.runs)},
                    {"period", along.period},
                    {"ranges_in_period", to_json(along.runs_in_period)},
                    {"ragged_tile", along.ragged_tile}});
  return {{"passed", found.passed()},
          {"elements", found.elements},
          {"mismatches", found.mismatches},
          {"share", bad_share(found)},
          {"unexpected_nans", found.unexpected_nans},
          {"max_error", number(found.max_error)},
          {"atol", pair.tolerance.absolute},
          {"rtol", pair.tolerance.relative},
          {"per_element", pair.expected.has_value()},
          {"statistics", found.statistics ? statistics_json(*found.statistics) : Json()},
          {"worst", worst},
          {"axes", axes}};
}

std::string shown(const std::vector<Run>& runs) {
  std::vector<std::string> parts;
  for (const auto& [first, last] : std::span(runs).first(std::min(runs.size(), kMostRunsShown)))
    parts.push_back(first == last ? std::to_string(first) : fmt::format("{} to {}", first, last));
  if (runs.size() > kMostRunsShown) parts.push_back(fmt::format("and {} more ranges", runs.size() - kMostRunsShown));
  return fmt::to_string(fmt::join(parts, ", "));
}

std::string shown(const BadRanges& along) {
  if (along.runs[0].first == 0 && along.runs[0].last == along.size - 1) return fmt::format("all {}", along.size);
  if (along.period > 0) return fmt::format("{} of every {}", shown(along.runs_in_period), along.period);
  return fmt::format(
      "{} of {}{}", shown(along.runs), along.size,
      along.ragged_tile > 0 ? fmt::format(", all in the ragged edge of tiles of {}", along.ragged_tile) : "");
}

char mark(double bad_share) { return bad_share == 0 ? '.' : bad_share < 0.5 ? '+' : '#'; }

void write_places(const Differences& found, Text out) {
  fmt::format_to(out, "\n  where\n");
  for (size_t axis = 0; axis < found.axes.size(); ++axis)
    fmt::format_to(out, "  {:<14}{}\n", axis_name(axis, found.axes.size()), shown(found.axes[axis]));
  fmt::format_to(out, "\n  Each mark is {} x {} elements: . none bad, + some, # at least half\n", found.map.cell_rows,
                 found.map.cell_columns);
  for (int64_t row = 0; row < std::ssize(found.map.bad_shares); ++row)
    fmt::format_to(out, "  {:>8} {}\n", row * found.map.cell_rows,
                   fmt::join(mapped(found.map.bad_shares[row], mark), ""));
}

void write_table(const Pair& pair, const Differences& found, Text out) {
  fmt::format_to(out, "{}: {}; {} of {} elements ({:.3g}%) out of tolerance; largest error {:.3g}\n", pair.name,
                 found.passed() ? "passed" : "FAILED", found.mismatches, found.elements, 100 * bad_share(found),
                 found.max_error);
  const io::ElementType& type = *pair.wanted.type;
  fmt::format_to(out, "  {}{}{}, ", type.name, to_string(pair.wanted.shape()),
                 pair.wanted.bits.c0() > 0 ? " in NZ" : "");
  if (pair.expected)
    fmt::format_to(
        out, "{}\n",
        pair.tolerance.absolute + pair.tolerance.relative > 0 ? "within each element's own bounds" : "exactly");
  else
    fmt::format_to(out, "within {:.3g} + {:.3g} |want|{}\n", pair.tolerance.absolute, pair.tolerance.relative,
                   pair.from_manifest ? "" : " (no manifest lists it, so K is not known)");
  if (found.statistics) fmt::format_to(out, "  {}\n", found.statistics->text());
  if (found.mismatches == 0) return;
  if (found.unexpected_nans > 0) fmt::format_to(out, "  unexpected NaN: {}\n", found.unexpected_nans);
  constexpr std::string_view kLine = "  {:<18} {:>15} {:>15} {:>15} {:>15} {:>10}\n";
  fmt::format_to(out, "\n");
  fmt::format_to(out, kLine, "worst", "got", "want", "from", "to", "stored at");
  for (const BadElement& element : found.worst)
    fmt::format_to(out, kLine, to_string(element.index), digits_of(element.got, type), digits_of(element.wanted, type),
                   digits_of(element.low, type), digits_of(element.high, type), element.stored_position);
  if (!found.axes.empty()) write_places(found, out);
}

}  // namespace

Json statistics_json(const ops::Statistics& found) {
  Json json = scatter_json(found.whole);
  json.update({{"passed", found.passed()},
               {"rows", found.rows},
               {"bad_rows", found.bad_rows},
               {"worst_row", scatter_json(found.worst_row)}});
  json["worst_row"]["index"] = found.worst_row_index;
  return json;
}

Report compare(std::vector<Pair> pairs, const Comparison& comparison) {
  for (const std::optional<double>& given : {comparison.atol, comparison.rtol})
    if (given && !(std::isfinite(*given) && *given >= 0))
      fail("a tolerance must be a finite number from 0 up, not {}", *given);
  Report report;
  Json outputs = Json::object();
  for (Pair& pair : pairs) {
    pair.tolerance = {comparison.atol.value_or(pair.tolerance.absolute),
                      comparison.rtol.value_or(pair.tolerance.relative)};
    if (comparison.atol || comparison.rtol) pair.expected.reset();
    if (pair.got.type->is_complex != pair.wanted.type->is_complex)
      fail("`{}` is {}, which cannot be compared with {}", pair.name, pair.got.type->name, pair.wanted.type->name);
    const Differences found = find_differences(pair, comparison.worst);
    report.passed = report.passed && found.passed();
    outputs[pair.name] = to_json(pair, found);
    write_table(pair, found, std::back_inserter(report.table));
  }
  report.json = io::dump({{"passed", report.passed}, {"outputs", outputs}}, 2);
  return report;
}

}  // namespace kw::golden
