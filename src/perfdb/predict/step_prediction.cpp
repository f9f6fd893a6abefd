#include "perfdb/predict/step_prediction.h"

#include <cmath>

#include "perfdb/grid/launch_rows.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

/// Each device sends all but its own share around a ring, and for an all-reduce does so twice. Between nodes, each of
/// a node's devices has a link of its own, and all but an all-to-all share the traffic out among them.
Prediction over_links(const Launch& launch, const Links& links) {
  constexpr double kDefaultHop = 5, kLongHop = 30;
  const double devices = number_in(launch.row["num_devices"]).value_or(1);
  const double bytes = number_in(launch.row[column::kMessageBytes]).value_or(0);
  const double rounds = launch.kernel == "hcom_allReduce_" ? 2 : 1, hops = (devices - 1) * rounds;
  const double piece = bytes / (launch.kernel == "hcom_allGather_" ? 1 : devices);
  const double near = std::min(devices, static_cast<double>(links.node_devices));
  double least = (devices > near ? (near - 1) * devices / near * rounds : hops) * piece / (links.node_gbps * 1e3);
  if (devices > near)
    least += rounds * (devices - near) * piece / (launch.kernel.starts_with("hcom_alltoall") ? 1 : near) /
             (links.network_gbps * 1e3);
  return {.latency_us = least + kDefaultHop * std::log2(devices) * (devices > near ? 2 : 1),
          .low_us = least,
          .high_us = 2.5 * least + kLongHop * hops,
          .source = Source::roofline,
          .method = fmt::format("a ring at {} GB/s", devices > near ? links.network_gbps : links.node_gbps),
          .reason = "there are no measured rows; this is a model's estimate"};
}

Prediction of_collective(Prediction stored, const Launch& launch, const Serving& serving, const Links& own) {
  const int64_t devices = number_in<int64_t>(launch.row["num_devices"]).value_or(1);
  const bool spans_nodes = own.node_devices > 0 && devices > own.node_devices;
  // Rows from within a node say nothing of the network.
  if (stored.source < (spans_nodes ? Source::extrapolated : Source::missing)) return stored;
  if (serving.link_gbps > 0) return over_links(launch, {devices, serving.link_gbps});
  if (own.node_gbps > 0 && (!spans_nodes || own.network_gbps > 0)) return over_links(launch, own);
  if (spans_nodes) stored = {.reason = fmt::format("no rows have {} devices, which are more than a node's", devices)};
  stored.reason += "; import its table, or give --link-gbps";
  return stored;
}

/// Some of the engines' tables of quantised GEMMs were timed launch by launch, and show the host's time where the GEMM
/// is short. Inside a step it takes no longer than one in 16 bits and a kernel that quantises.
Prediction without_host_time(Prediction stored, const Launch& launch, TablePredictor& predictor, Effort effort) {
  const Tensors tensors(launch.row);
  const std::optional<Peaks>& peaks = predictor.peaks();
  if (!peaks || element_bytes(tensors.inputs[0].type) > 1) return stored;
  const Shape &x = tensors.inputs[0].shape, &weights = tensors.inputs[1].shape;
  Prediction wide = predictor.predict(launch.kernel, linear_row(x[0], weights[0], x[1], {}, bf16), {}, effort);
  if (wide.source > Source::interpolated || wide.latency_us + peaks->launch_us >= stored.latency_us) return stored;
  wide.latency_us += peaks->launch_us;
  wide.high_us += peaks->launch_us;
  wide.low_us = std::min(wide.low_us, (peaks->bound(Workload(launch.kernel, launch.row)) + wide.latency_us) / 2);
  wide.source = Source::interpolated;
  wide.reason = "its own rows are slower than those in 16 bits, and are taken to include the host's time";
  return wide;
}

PredictedStep predict_whole(TablePredictor& predictor, const Step& step, const Serving& serving, Effort effort) {
  const std::optional<Peaks>& peaks = predictor.peaks();
  PredictedStep best{&step, nullptr, step.count, {}};
  for (const Launch& launch : step.ways) {
    Cells hints = serving.cells;
    hints.insert(launch.hints.begin(), launch.hints.end());
    Prediction each = predictor.predict(launch.kernel, launch.row, hints, effort);
    if (launch.row.has(column::kMessageBytes))
      each = of_collective(std::move(each), launch, serving, peaks ? peaks->links : Links());
    if (launch.kernel == kLinearKernel && each.source < Source::roofline && !predictor.engine().empty())
      each = without_host_time(std::move(each), launch, predictor, effort);
    if (each.source == Source::missing && launch.bytes > 0 && peaks && peaks->bandwidth > 0) {
      Workload work(launch.kernel, launch.row);
      std::tie(work.flops, work.inputs, work.outputs) =
          std::tuple(launch.flops, std::vector<Traffic>{{launch.bytes, "INT8", ""}}, std::vector<Traffic>());
      each = peaks->estimate(work);
      each.reason = "there are no measured rows; this is a model's estimate";
    }
    if (best.way == nullptr || each.source < best.each.source ||
        (best.way->is_foreign && !launch.is_foreign && each.source == best.each.source))
      std::tie(best.way, best.each) = std::tuple(&launch, std::move(each));
    if (best.each.source <= (best.way->is_foreign ? Source::interpolated : Source::measured)) break;
  }
  return best;
}

double width_of(const Prediction& it) { return it.high_us / it.low_us; }

}  // namespace

std::vector<PredictedStep> predict_steps(TablePredictor& predictor, const std::vector<Step>& steps,
                                         const Serving& serving, Effort effort) {
  std::vector<PredictedStep> all;
  for (const Step& step : steps) {
    PredictedStep whole = predict_whole(predictor, step, serving, effort);
    // A search saves the time of reading the parts' tables.
    const bool is_enough = whole.each.source <= (effort == Effort::quick ? Source::interpolated : Source::measured);
    std::vector<PredictedStep> parts;
    if (!is_enough) parts = predict_steps(predictor, step.parts, serving, effort);
    // Of the parts, the one that takes longest speaks for all.
    const auto longest = std::ranges::max_element(parts, {}, [](const PredictedStep& part) {
      return part.each.source == Source::missing ? HUGE_VAL : part.each.latency_us;
    });
    const Source source = whole.each.source;
    if (parts.empty() || (source < Source::roofline && source <= longest->each.source &&
                          (longest->each.source != Source::extrapolated || source < Source::extrapolated ||
                           width_of(whole.each) <= width_of(longest->each)))) {
      all.push_back(std::move(whole));
      continue;
    }
    for (PredictedStep& part : parts) all.emplace_back(std::move(part)).count *= step.count;
  }
  return all;
}

Model served_model(const std::string& id_or_path, const Serving& serving) {
  return find_model(id_or_path, {serving.dtype, serving.weights, serving.experts, serving.cache});
}

double activation_bytes(const Model& model, const ModelPass& pass, int64_t tokens, int64_t sequences) {
  return pass.token_bytes * static_cast<double>(tokens) + Slot{{sequences, model.vocabulary, sizeof(float)}}.elements();
}

}  // namespace kw::perfdb
