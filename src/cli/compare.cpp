#include <cmath>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/progress.h"
#include "golden/differences.h"
#include "golden/pairs.h"
#include "numeric/dtype.h"
#include "numeric/fail.h"

namespace kw::cli {
namespace {

using Json = nlohmann::ordered_json;
using golden::Differences;

constexpr size_t kMostRunsShown = 8;

struct Flags {
  std::string got;
  std::string wanted;
  std::optional<double> atol;
  std::optional<double> rtol;
  int worst = 10;
  bool json = false;
};

std::string axis_name(size_t axis, size_t rank) {
  if (axis + 2 < rank) return fmt::format("batch axis {}", axis);
  return axis + 2 == rank ? "rows" : "columns";
}

double bad_share(const Differences& found) {
  return static_cast<double>(found.mismatches) / static_cast<double>(std::max<int64_t>(found.elements, 1));
}

/// JSON has no NaN or infinity, so those are strings.
Json number(double value) { return std::isfinite(value) ? Json(value) : Json(fmt::to_string(value)); }

Json to_json(const std::vector<golden::Run>& runs) {
  Json list = Json::array();
  for (const auto& [first, last] : runs) list.push_back({first, last});
  return list;
}

Json to_json(const golden::Pair& pair, const Differences& found) {
  Json worst = Json::array();
  for (const golden::BadElement& element : found.worst)
    worst.push_back({{"index", element.index},
                     {"stored_position", element.stored_position},
                     {"got", number(element.got)},
                     {"want", number(element.wanted)},
                     {"tolerance", element.tolerance}});
  Json axes = Json::array();
  for (const golden::Spread& spread : found.axes)
    axes.push_back({{"ranges", to_json(spread.runs)},
                    {"period", spread.period},
                    {"ranges_in_period", to_json(spread.runs_in_period)},
                    {"ragged_tile", spread.ragged_tile}});
  return {{"elements", found.elements},
          {"mismatches", found.mismatches},
          {"share", bad_share(found)},
          {"unexpected_nans", found.unexpected_nans},
          {"max_error", number(found.max_error)},
          {"atol", pair.tolerance.absolute},
          {"rtol", pair.tolerance.relative},
          {"worst", worst},
          {"axes", axes}};
}

std::string shown(const std::vector<golden::Run>& runs) {
  std::vector<std::string> parts;
  for (const auto& [first, last] : std::span(runs).first(std::min(runs.size(), kMostRunsShown)))
    parts.push_back(first == last ? std::to_string(first) : fmt::format("{} to {}", first, last));
  if (runs.size() > kMostRunsShown) parts.push_back(fmt::format("and {} more ranges", runs.size() - kMostRunsShown));
  return fmt::to_string(fmt::join(parts, ", "));
}

std::string shown(const golden::Spread& spread) {
  if (spread.runs[0].first == 0 && spread.runs[0].last == spread.size - 1) return fmt::format("all {}", spread.size);
  if (spread.period > 0) return fmt::format("{} of every {}", shown(spread.runs_in_period), spread.period);
  return fmt::format(
      "{} of {}{}", shown(spread.runs), spread.size,
      spread.ragged_tile > 0 ? fmt::format(", all in the ragged edge of tiles of {}", spread.ragged_tile) : "");
}

char mark(double bad_share) {
  if (bad_share == 0) return '.';
  return bad_share < 0.5 ? '+' : '#';
}

void print_places(const Differences& found) {
  fmt::print("\n  where\n");
  for (size_t axis = 0; axis < found.axes.size(); ++axis)
    fmt::print("  {:<14}{}\n", axis_name(axis, found.axes.size()), shown(found.axes[axis]));
  fmt::print("\n  Each mark is {} x {} elements: . none bad, + some, # at least half\n", found.map.cell_rows,
             found.map.cell_columns);
  for (int64_t row = 0; row < std::ssize(found.map.bad_shares); ++row) {
    std::string marks;
    for (const double share : found.map.bad_shares[row]) marks += mark(share);
    fmt::print("  {:>8} {}\n", row * found.map.cell_rows, marks);
  }
}

void print_table(const golden::Pair& pair, const Differences& found) {
  fmt::print("{}: {}; {} of {} elements ({:.3g}%) out of tolerance; largest error {:.3g}\n", pair.name,
             found.mismatches == 0 ? "passed" : "FAILED", found.mismatches, found.elements, 100 * bad_share(found),
             found.max_error);
  fmt::print("  {}{}{}, within {:.3g} + {:.3g} |want|{}\n", name_of(pair.wanted.dtype()),
             to_string(pair.wanted.shape()), pair.wanted.c0() > 0 ? " in NZ" : "", pair.tolerance.absolute,
             pair.tolerance.relative, pair.from_manifest ? "" : " (no manifest lists it, so K is not known)");
  if (found.mismatches == 0) return;
  if (found.unexpected_nans > 0) fmt::print("  unexpected NaN: {}\n", found.unexpected_nans);
  fmt::print("\n  {:<22}{:>16}{:>16}{:>12}{:>12}\n", "worst", "got", "want", "tolerance", "stored at");
  for (const golden::BadElement& element : found.worst)
    fmt::print("  {:<22}{:>16.9g}{:>16.9g}{:>12.3g}{:>12}\n", to_string(element.index), element.got, element.wanted,
               element.tolerance, element.stored_position);
  if (!found.axes.empty()) print_places(found);
}

bool compare(const Flags& flags) {
  for (const std::optional<double>& given : {flags.atol, flags.rtol})
    if (given && !(std::isfinite(*given) && *given >= 0))
      fail("a tolerance must be a finite number from 0 up, not {}", *given);
  Json outputs = Json::object();
  bool passed = true;
  for (golden::Pair& pair : golden::read_pairs(flags.got, flags.wanted)) {
    pair.tolerance = {flags.atol.value_or(pair.tolerance.absolute), flags.rtol.value_or(pair.tolerance.relative)};
    progress("comparing");
    const Differences found = golden::find_differences(pair.got, pair.wanted, pair.tolerance, flags.worst);
    progress("");
    passed = passed && found.mismatches == 0;
    outputs[pair.name] = to_json(pair, found);
    if (!flags.json) print_table(pair, found);
  }
  if (flags.json)
    fmt::print("{}\n",
               Json{{"passed", passed}, {"outputs", outputs}}.dump(2, ' ', false, Json::error_handler_t::replace));
  return passed;
}

}  // namespace

void add_compare(CLI::App& app, int& status) {
  const auto flags = std::make_shared<Flags>();
  CLI::App& command = *app.add_subcommand("compare", "Compare a result with golden data");
  command
      .add_option("GOT", flags->got,
                  "A .bin, .npy or safetensors file, or a folder of files named as the golden ones are")
      ->required();
  command
      .add_option("WANT", flags->wanted, "A folder of golden data or one of its files, or any .npy or safetensors file")
      ->required();
  command.add_option("--atol", flags->atol, "Absolute tolerance, in place of the default");
  command.add_option("--rtol", flags->rtol, "Relative tolerance, in place of the default");
  command.add_option("--worst", flags->worst, "Elements to show; 10 unless given")->check(CLI::Range(0, 10'000));
  command.add_flag("--json", flags->json, "Print JSON");
  command.callback([flags, &status] { status = compare(*flags) ? 0 : kDifference; });
}

}  // namespace kw::cli
