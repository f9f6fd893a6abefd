#include "perfdb/predict/peaks.h"

#include "io/json.h"
#include "ops/framework/delays.h"
#include "support/fail.h"
#include "support/stopwatch.h"
#include "support/text.h"
#include "target/ascend.h"

namespace kw::perfdb {
namespace {

constexpr auto kFields = std::to_array<std::pair<const char*, double Peaks::*>>({{"flops_16", &Peaks::flops_16},
                                                                                 {"flops_32", &Peaks::flops_32},
                                                                                 {"int8_ops", &Peaks::int8_ops},
                                                                                 {"bandwidth", &Peaks::bandwidth},
                                                                                 {"memory_bytes", &Peaks::memory_bytes},
                                                                                 {"threads", &Peaks::threads}});

}  // namespace

Peaks Peaks::measure(const Device& device, int threads) {
  constexpr double kMostShareQueued = 0.1;
  const Stopwatch watch;
  const ops::Delays before;
  Peaks peaks{{device.measure_peak_flops(bf16, threads), device.measure_peak_flops(f32, threads),
               device.measure_peak_flops(i8, threads), device.measure_bandwidth(threads)},
              device.name(),
              static_cast<double>(device.target("").memory("global").bytes)};
  peaks.threads = threads;
  // Past a few rows, our GEMM on a CPU holds them in the lanes of vectors.
  constexpr int64_t kRowsInAVector = 8;
  peaks.row_tile = device.is_host() ? kRowsInAVector : 0;
  peaks.was_quiet = !device.is_host() || ops::Delays().queued_since(before) < kMostShareQueued * watch.milliseconds();
  return peaks;
}

std::optional<Peaks> Peaks::stored(const Store& store, const Dataset& dataset) {
  const std::map<std::string, std::string> files = store.attachments(dataset);
  if (!files.contains(kPeaksFile)) return std::nullopt;
  const std::string place = store.path() + ": " + kPeaksFile;
  const io::Json json = io::parse_json(files.at(kPeaksFile), place);
  Peaks peaks{{}, "the machine that was swept"};
  for (const auto& [key, member] : kFields) peaks.*member = io::Fields(json, place).magnitude(key);
  peaks.was_quiet = json.value("was_quiet", io::Json()) == true;
  if (json.contains("row_tile"))
    peaks.row_tile = static_cast<int64_t>(std::min<uint64_t>(io::Fields(json, place).count("row_tile"), 1 << 10));
  return peaks;
}

std::string Peaks::json() const {
  io::Json json;
  for (const auto& [key, member] : kFields) json[key] = this->*member;
  json["was_quiet"] = was_quiet;
  json["row_tile"] = row_tile;
  return io::dump(json, 2);
}

double Peaks::rate_for(const Workload& work) const {
  // The wider operand of a GEMM says which instructions it takes.
  const double width =
      work.inputs.size() > 1 ? std::max(element_bytes(work.inputs[0].type), element_bytes(work.inputs[1].type)) : 2;
  double rate = width <= 1 ? int8_ops : width == 2 ? flops_16 : flops_32;
  if (width <= 1 && work.inputs[0].type.find("FLOAT") != std::string::npos && fp8_flops > 0)
    rate = width < 1 && fp4_flops > 0 ? fp4_flops : fp8_flops;
  return rate > 0 ? rate : flops_16 * 2 / width;
}

double Peaks::bound(const Workload& work, double share_of_arithmetic, double share_of_bandwidth) const {
  const bool lacks_outputs = work.outputs.empty() && work.flops == 0 && !work.inputs.empty();
  const double bytes = work.bytes() + (lacks_outputs ? Workload::bytes_of(std::span(work.inputs).first(1)) : 0);
  const auto seconds = [](double amount, double rate) { return rate > 0 ? amount / rate : 0; };
  return 1e6 * std::max(seconds(work.flops, rate_for(work) * share_of_arithmetic),
                        seconds(bytes, bandwidth * share_of_bandwidth));
}

Prediction Peaks::estimate(const Workload& work) const {
  const double latency = bound(work, arithmetic_efficiency, bandwidth_efficiency);
  return {.latency_us = latency + launch_us,
          .low_us = bound(work),
          .high_us = 2.5 * latency + kLongLaunch * launch_us / kDefaultLaunch,
          .source = Source::roofline,
          .method = "peaks of " + name};
}

DefaultCosts default_costs(const std::optional<Peaks>& peaks, const Workload& work) {
  // Midway among the accelerators of 2020 to 2025, and their links.
  static const Peaks any{{.flops_16 = 400e12, .flops_32 = 100e12, .int8_ops = 800e12, .bandwidth = 2e12}};
  constexpr double kLinkBandwidth = 50e9;
  if (work.kind == "collective") return {0, 1e6 / kLinkBandwidth, false};
  const bool is_known = peaks && peaks->bandwidth > 0 && peaks->flops_16 > 0;
  const Peaks& of = is_known ? *peaks : any;
  return {1e6 / (of.rate_for(work) * of.arithmetic_efficiency), 1e6 / (of.bandwidth * of.bandwidth_efficiency),
          is_known};
}

std::optional<Peaks> chip_peaks(const std::string& name) {
  const Product* product = find_product(name);
  const std::vector<TargetInfo> chips = ascend_chips();
  const auto chip = std::ranges::find_if(chips, [&](const TargetInfo& each) {
    return folded(each.name) == folded(name) || folded(each.name) == "ascend" + folded(name);
  });
  if (product == nullptr && chip == chips.end()) return std::nullopt;
  Peaks peaks = chip != chips.end()
                    ? Peaks{chip->peaks, chip->name, static_cast<double>(chip->memory("global").bytes)}
                    : Peaks{product->peaks, std::string(product->name), static_cast<double>(product->memory_bytes)};
  if (product == nullptr) return peaks;
  std::tie(peaks.fp8_flops, peaks.fp4_flops, peaks.links) =
      std::tie(product->fp8_flops, product->fp4_flops, product->links);
  // From msmodeling's profiles of the products.
  if (product->architecture == Architecture::ascend_950)
    std::tie(peaks.arithmetic_efficiency, peaks.bandwidth_efficiency) = std::pair(0.9, 0.8);
  // From Vidur's rows of norms and activations on the H100, and AIConfigurator's of GEMMs.
  if (product->architecture == Architecture::nvidia)
    std::tie(peaks.launch_us, peaks.bandwidth_efficiency) = std::pair(2.5, 0.8);
  return peaks;
}

Peaks named_peaks(const std::string& chip) {
  std::optional<Peaks> peaks = chip_peaks(chip);
  if (!peaks)
    fail(
        "`{}` is neither a chip that `kernwright targets` lists nor a device such as {}, as `kernwright targets "
        "--devices` does",
        chip, products()[0].name);
  return *peaks;
}

std::optional<Peaks> peaks_of(const Store& store, const std::string& device, const std::string& chip) {
  if (!chip.empty()) return named_peaks(chip);
  std::optional<Peaks> peaks = chip_peaks(device);
  for (const Dataset& dataset : store.datasets())
    if (dataset.device == device)
      if (std::optional<Peaks> stored = Peaks::stored(store, dataset)) peaks = std::move(stored);
  return peaks;
}

}  // namespace kw::perfdb
