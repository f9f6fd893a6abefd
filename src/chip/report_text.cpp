// A report as a table, and as JSON.
#include "chip/report.h"
#include "support/text.h"

namespace kw::chip {
namespace {

/// Such as "196,608".
std::string with_commas(int64_t number) {
  std::string digits = std::to_string(number);
  for (size_t at = digits.size(); at > 3;) digits.insert(at -= 3, ",");
  return digits;
}

std::string table_of(const triton::BufferUse& use) {
  constexpr int64_t kBarWidth = 24;
  const int64_t full = std::max(use.capacity, use.doubled_bytes);
  std::string text =
      fmt::format("  {}\n    {:>11} {:>11}  {:{}}  line\n", summary_of(use), "added", "live", "", kBarWidth);
  for (const auto& [location, added, live] : use.lines)
    text += fmt::format("    {:>11} {:>11}  {:-<{}}  {}:{}\n", with_commas(added), with_commas(live),
                        std::string(ceil_div(live * kBarWidth, full), '#'), kBarWidth, location.file, location.line);
  if (use.bytes <= use.capacity) return text;
  text += "    Live at the peak, with single buffers:\n";
  for (const triton::LiveTile& tile : use.at_single_peak)
    text += fmt::format("    {:>11}  {}:{}: {}\n", with_commas(tile.bytes), tile.location.file, tile.location.line,
                        tile.what);
  return text;
}

template <typename Number>
io::Json or_null(const std::optional<Number>& number) {
  return number ? io::Json(*number) : io::Json();
}

io::Json placed_at(const ir::Location& location, io::Json fields) {
  fields["file"] = location.file;
  fields["line"] = location.line;
  return fields;
}

io::Json json_of(const triton::BufferUse& use) {
  io::Json lines = io::Json::array(), tiles = io::Json::array();
  for (const auto& [location, added, live] : use.lines)
    lines.push_back(placed_at(location, {{"added_bytes", added}, {"live_bytes", live}}));
  for (const triton::LiveTile& tile : use.at_peak)
    tiles.push_back(placed_at(tile.location, {{"bytes", tile.bytes}, {"what", tile.what}}));
  return {{"memory", use.memory}, {"capacity", use.capacity},
          {"bytes", use.bytes},   {"doubled_bytes", use.doubled_bytes},
          {"lines", lines},       {"at_peak", tiles}};
}

std::optional<int64_t> cores_used(const Report& report, const KernelReport& kernel) {
  const int64_t cores = report.cores_for(kernel);
  return kernel.programs && cores > 0 ? std::optional(std::min(*kernel.programs, cores)) : std::nullopt;
}

}  // namespace

std::string title_of(const KernelReport& kernel) {
  return fmt::format("{}, {}, at {}:{}", kernel.name, kernel.is_fitted ? "as fitted" : "as written",
                     kernel.location.file, kernel.location.line);
}

std::string summary_of(const triton::BufferUse& use) {
  const std::string doubled =
      use.doubled_bytes > use.bytes ? fmt::format(", or {} with double buffers", with_commas(use.doubled_bytes)) : "";
  const std::string_view verdict = use.bytes > use.capacity           ? "It overflows"
                                   : use.doubled_bytes > use.capacity ? "It may fit only without them"
                                                                      : "It fits";
  return fmt::format("{}: {} of {} bytes{}. {}.", upper_case(use.memory), with_commas(use.bytes),
                     with_commas(use.capacity), doubled, verdict);
}

std::string cores_of(const Report& report, const KernelReport& kernel) {
  const int64_t cores = report.cores_for(kernel);
  if (cores == 0) return fmt::format("Cores: {} does not say how many there are.", report.target.name);
  const std::string_view kind = kernel.has_matmul ? "cube" : "vector";
  if (const std::optional<int64_t> used = cores_used(report, kernel))
    return fmt::format("Cores: {} of {} {} cores.", *used, cores, kind);
  return fmt::format("Cores: up to {} {} cores, as the grid or the data decide.", cores, kind);
}

std::string roofline_of(const Report& report) {
  const RooflineTime& time = report.roofline;
  if (!time.bytes) return "Roofline: not known, since TTIR does not say how much memory a launch touches.";
  const auto part = [](double amount, std::string_view unit, const std::optional<double>& us, std::string_view rate) {
    return us ? fmt::format("{:.3g} {} take {:.3g} us", amount, unit, *us)
              : fmt::format("the {} for {:.3g} {} is not known", rate, amount, unit);
  };
  const std::optional<double> least = time.least_us();
  return fmt::format(
      "Roofline, an estimate from published peaks: {}; {}; {}.",
      least ? fmt::format("at least {:.3g} us", *least) : "no time is known",
      part(*time.bytes / 1e6, "MB", time.memory_us, "bandwidth"),
      time.flops ? part(*time.flops / 1e6, "MFLOP", time.arithmetic_us, "peak rate") : "its arithmetic is not counted");
}

std::string as_text(const Report& report) {
  std::string text = fmt::format("On {}\n\n", report.target.name);
  for (const KernelReport& kernel : report.kernels) {
    text += fmt::format("{}\n  {}\n", title_of(kernel), cores_of(report, kernel));
    for (const triton::BufferUse& use : kernel.buffers)
      if (use.doubled_bytes > 0) text += table_of(use);
    for (const triton::Hazard& hazard : kernel.hazards) text += fmt::format("  {}\n", to_string(hazard));
    text += "\n";
  }
  if (!report.not_fitted.empty()) text += fmt::format("It cannot be fitted: {}\n\n", report.not_fitted);
  return text + roofline_of(report) + "\n";
}

io::Json as_json(const Report& report) {
  io::Json kernels = io::Json::array();
  for (const KernelReport& kernel : report.kernels) {
    io::Json buffers = io::Json::array(), hazards = io::Json::array();
    for (const triton::BufferUse& use : kernel.buffers) buffers.push_back(json_of(use));
    for (const triton::Hazard& hazard : kernel.hazards)
      hazards.push_back(placed_at(hazard.location, {{"kind", name_of(hazard.kind)}, {"message", hazard.message}}));
    kernels.push_back(placed_at(kernel.location, {{"kernel", kernel.name},
                                                  {"fitted", kernel.is_fitted},
                                                  {"core_kind", kernel.has_matmul ? "cube" : "vector"},
                                                  {"cores_used", or_null(cores_used(report, kernel))},
                                                  {"programs", or_null(kernel.programs)},
                                                  {"buffers", buffers},
                                                  {"hazards", hazards}}));
  }
  const RooflineTime& time = report.roofline;
  io::Json json{{"target", report.target.name},
                {"kernels", kernels},
                {"flops", or_null(time.flops)},
                {"bytes", or_null(time.bytes)},
                {"arithmetic_us", or_null(time.arithmetic_us)},
                {"memory_us", or_null(time.memory_us)},
                {"roofline_us", or_null(time.least_us())}};
  if (!report.not_fitted.empty()) json["not_fitted"] = report.not_fitted;
  return json;
}

}  // namespace kw::chip
