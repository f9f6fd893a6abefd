#include "perfdb/predict/peaks.h"

#include <unistd.h>

#include "compiler/peaks.h"
#include "ops/framework/delays.h"
#include "perfdb/rows/text.h"
#include "perfdb/store/exchange.h"
#include "runtime/cuda/driver.h"
#include "support/fail.h"
#include "support/stopwatch.h"
#include "tiling/targets.h"

namespace kw::perfdb {
namespace {

/// In 10^12 operations a second, 2^40 bytes a second, and GiB.
struct Profile {
  const char* name;
  double flops_16, flops_32, int8_ops, bandwidth, memory;
  std::array<const char*, 2> chips{"", ""};
};

// From msmodeling's device profiles, commit 84fec853. It names products; the chips are inferred from their rates.
constexpr auto kProfiles = std::to_array<Profile>({
    {"ATLAS_800_A2_376T_64G", 353.9, 99.5, 752, 1.6, 64, {"Ascend910B2", ""}},
    {"ATLAS_800_A2_313T_64G", 294.9, 83, 626, 1.6, 64, {"Ascend910B3", ""}},
    {"ATLAS_800_A2_280T_64G", 245.8, 75, 560, 1.6, 64},
    {"ATLAS_800_A2_280T_32G_PCIE", 245.8, 75, 560, 0.8, 32, {"Ascend910B4", ""}},
    {"ATLAS_800_A3_752T_128G_DIE", 353.9, 99.5, 752, 1.6, 64, {"Ascend910_9381", "Ascend910_9382"}},
    {"ATLAS_800_A3_560T_128G_DIE", 245.8, 75, 560, 1.6, 64, {"Ascend910_9362", ""}},
    {"ATLAS_350_425T_112G", 378, 189, 756, 1.4, 112, {"Ascend950PR_957b", ""}},
    {"ATLAS_350_425T_84G", 378, 189, 756, 1.4, 84, {"Ascend950PR_957c", ""}},
});

constexpr auto kFields = std::to_array<std::pair<const char*, double Peaks::*>>({{"flops_16", &Peaks::flops_16},
                                                                                 {"flops_32", &Peaks::flops_32},
                                                                                 {"int8_ops", &Peaks::int8_ops},
                                                                                 {"bandwidth", &Peaks::bandwidth},
                                                                                 {"memory_bytes", &Peaks::memory_bytes},
                                                                                 {"threads", &Peaks::threads}});

}  // namespace

Peaks Peaks::measure(int threads) {
  constexpr double kMostShareQueued = 0.1;
  const Stopwatch watch;
  const ops::Delays before;
  return {.name = "this machine",
          .flops_16 = measure_peak_flops(bf16, threads),
          .flops_32 = measure_peak_flops(f32, threads),
          .int8_ops = measure_peak_flops(i8, threads),
          .bandwidth = measure_read_bandwidth(threads),
          .memory_bytes = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE)),
          .threads = static_cast<double>(threads),
          .was_quiet = ops::Delays().queued_since(before) < kMostShareQueued * watch.milliseconds()};
}

Peaks Peaks::of_gpu() {
  return {.name = cuda::device(0).name,
          .flops_16 = measure_gpu_peak_flops(bf16),
          .flops_32 = measure_gpu_peak_flops(f32),
          .int8_ops = measure_gpu_peak_flops(i8),
          .bandwidth = measure_gpu_bandwidth(),
          .memory_bytes = static_cast<double>(cuda::device(0).memory_bytes),
          .threads = 1,
          .was_quiet = true};
}

Peaks Peaks::from_json(std::string_view text, const std::string& place) {
  const io::Json json = io::parse_json(text, place);
  Peaks peaks{.name = "the machine that was swept"};
  for (const auto& [key, member] : kFields) peaks.*member = io::Fields(json, place).magnitude(key);
  peaks.was_quiet = json.value("was_quiet", io::Json()) == true;
  return peaks;
}

std::string Peaks::json() const {
  io::Json json;
  for (const auto& [key, member] : kFields) json[key] = this->*member;
  json["was_quiet"] = was_quiet;
  return json.dump(2);
}

double Peaks::rate_for(const Workload& work) const {
  // The wider operand of a product says which instructions it takes.
  const double width =
      work.inputs.size() > 1 ? std::max(element_bytes(work.inputs[0].type), element_bytes(work.inputs[1].type)) : 2;
  const double rate = width <= 1 ? int8_ops : width == 2 ? flops_16 : flops_32;
  return rate > 0 ? rate : flops_16 * 2 / width;
}

double Peaks::bound(const Workload& work, double share_of_arithmetic, double share_of_bandwidth) const {
  const bool lacks_outputs = work.outputs.empty() && work.flops == 0 && !work.inputs.empty();
  const double bytes = work.bytes() + (lacks_outputs ? Workload::bytes_of({work.inputs[0]}) : 0);
  const auto seconds = [](double amount, double rate) { return rate > 0 ? amount / rate : 0; };
  return 1e6 * std::max(seconds(work.flops, rate_for(work) * share_of_arithmetic),
                        seconds(bytes, bandwidth * share_of_bandwidth));
}

Prediction Peaks::estimate(const Workload& work) const {
  const double latency = bound(work, usual_share_of_arithmetic, usual_share_of_bandwidth);
  return {.latency_us = latency + kUsualLaunch,
          .low_us = bound(work),
          .high_us = 2.5 * latency + kLongLaunch,
          .source = Source::roofline,
          .method = "peaks of " + name};
}

UsualCosts usual_costs(const std::optional<Peaks>& peaks, const Workload& work) {
  // Midway among the accelerators of 2020 to 2025, and their links.
  static const Peaks any{.name = "", .flops_16 = 400e12, .flops_32 = 100e12, .int8_ops = 800e12, .bandwidth = 2e12};
  constexpr double kLinkBandwidth = 50e9;
  if (work.kind == "collective") return {0, 1e6 / kLinkBandwidth, false};
  const bool is_known = peaks && peaks->bandwidth > 0 && peaks->flops_16 > 0;
  const Peaks& of = is_known ? *peaks : any;
  return {1e6 / (of.rate_for(work) * of.usual_share_of_arithmetic), 1e6 / (of.bandwidth * of.usual_share_of_bandwidth),
          is_known};
}

std::optional<Peaks> chip_peaks(const std::string& name) {
  const auto is_named = [plain = folded(name)](const std::string& other) {
    return !plain.empty() && (folded(other) == plain || folded(other) == "ascend" + plain);
  };
  for (const Profile& it : kProfiles) {
    if (!is_named(it.name) && std::ranges::none_of(it.chips, is_named)) continue;
    const bool is_350 = std::string_view(it.name).starts_with("ATLAS_350");
    return Peaks{name,
                 it.flops_16 * 1e12,
                 it.flops_32 * 1e12,
                 it.int8_ops * 1e12,
                 it.bandwidth * 0x1p40,
                 it.memory * 0x1p30,
                 is_350 ? 0.9 : 0.7,
                 is_350 ? 0.8 : 0.6};
  }
  for (const Target& chip : plan::known_targets())
    if (chip.cube_cores > 0 && is_named(chip.name))
      return Peaks{.name = chip.name,
                   .flops_16 = static_cast<double>(chip.cube_cores * chip.cube_mhz) * 1e6 * 2 * 16 * 16 * 16,
                   .memory_bytes = static_cast<double>(chip.memory_bytes)};
  return std::nullopt;
}

std::optional<Peaks> peaks_of(const Store& store, const std::string& device, const std::string& chip) {
  std::optional<Peaks> peaks = chip_peaks(chip.empty() ? device : chip);
  if (!chip.empty() && !peaks)
    fail("`{}` is neither a chip that `kernwright targets` lists nor a device such as {}", chip, kProfiles[0].name);
  for (const Dataset& dataset : store.datasets()) {
    if (dataset.device != device || !chip.empty()) continue;
    const std::map<std::string, std::string> files = store.attachments(dataset);
    if (files.contains(kPeaksFile)) peaks = Peaks::from_json(files.at(kPeaksFile), store.path() + ": " + kPeaksFile);
  }
  return peaks;
}

}  // namespace kw::perfdb
