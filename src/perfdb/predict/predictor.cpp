// The public Predictor, and a whole model's time as the sum of its kernels'.
#include "perfdb/grid/model_steps.h"
#include "perfdb/predict/table_predictor.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

/// Each device sends all but its own share around a ring, and for an all-reduce does so twice.
Prediction over_a_ring(const Launch& launch, double link_gbps) {
  constexpr double kDefaultHop = 5, kLongHop = 30;
  const double devices = number_in(launch.row["num_devices"]).value_or(1);
  const double bytes = number_in(launch.row[column::kMessageBytes]).value_or(0);
  const double hops = (devices - 1) * (launch.kernel == "hcom_allReduce_" ? 2 : 1);
  const double least = hops * bytes / (launch.kernel == "hcom_allGather_" ? 1 : devices) / (link_gbps * 1e3);
  return {.latency_us = least + kDefaultHop * std::log2(devices),
          .low_us = least,
          .high_us = 2.5 * least + kLongHop * hops,
          .source = Source::roofline,
          .method = fmt::format("a ring at {} GB/s", link_gbps),
          .reason = "there are no measured rows; this is a model's estimate"};
}

ModelPrediction::Part predict_step(TablePredictor& predictor, const Step& step, const Serving& serving) {
  ModelPrediction::Part best{};
  for (const Launch& launch : step.ways) {
    Cells hints = serving.cells;
    hints.insert(launch.hints.begin(), launch.hints.end());
    Prediction each = predictor.predict(launch.kernel, launch.row, hints);
    if (each.source == Source::missing && launch.row.has(column::kMessageBytes)) {
      each.reason += "; import its table, or give --link-gbps";
      if (serving.link_gbps > 0) each = over_a_ring(launch, serving.link_gbps);
    }
    if (best.name.empty() || each.source < best.each.source)
      best = {step.name, launch.kernel, spell_row(launch.row), step.count, std::move(each), 0};
  }
  return best;
}

/// The step whole, unless its parts rest on better evidence. Of those, the one that takes longest speaks for all.
std::vector<ModelPrediction::Part> predict_parts(TablePredictor& predictor, const Step& step, const Serving& serving) {
  const ModelPrediction::Part whole = predict_step(predictor, step, serving);
  std::vector<ModelPrediction::Part> parts;
  Source evidence = Source::missing;
  double longest = 0;
  for (const Step& each : step.parts) {
    ModelPrediction::Part& part = parts.emplace_back(predict_step(predictor, each, serving));
    part.count *= step.count;
    const double time = part.each.source == Source::missing ? HUGE_VAL : part.each.latency_us;
    if (time <= longest) continue;
    longest = time;
    evidence = part.each.source;
  }
  const bool is_whole = parts.empty() || (whole.each.source < Source::roofline && whole.each.source <= evidence);
  return is_whole ? std::vector{whole} : parts;
}

ModelPrediction::Phase predict_phase(TablePredictor& predictor, const std::vector<Step>& steps,
                                     const Serving& serving) {
  ModelPrediction::Phase phase;
  for (const Step& step : steps)
    std::ranges::move(predict_parts(predictor, step, serving), std::back_inserter(phase.parts));
  for (const ModelPrediction::Part& part : phase.parts) {
    const Prediction& each = part.each;
    phase.is_complete = phase.is_complete && each.source != Source::missing;
    if (each.source == Source::missing) continue;
    const auto count = static_cast<double>(part.count);
    phase.latency_us += count * each.latency_us;
    phase.low_us += count * each.low_us;
    phase.high_us += count * each.high_us;
  }
  for (ModelPrediction::Part& part : phase.parts)
    part.share = static_cast<double>(part.count) * part.each.latency_us / phase.latency_us;
  return phase;
}

}  // namespace
}  // namespace kw::perfdb

namespace kw {

std::string_view name_of(Source source) {
  return std::array{"measured", "interpolated", "extrapolated", "roofline", "missing"}.at(static_cast<size_t>(source));
}

Predictor::Predictor(const std::string& database, const PredictorOptions& options)
    : predictor_(std::make_shared<perfdb::TablePredictor>(database, options)) {}

Prediction Predictor::predict(const std::string& kernel, const std::vector<Shape>& inputs, std::optional<DType> dtype,
                              const Cells& cells) const {
  return predictor_->predict(
      kernel, perfdb::query_row(perfdb::spell_shapes(inputs), dtype ? perfdb::profiler_name(*dtype) : "", cells));
}

ModelPrediction Predictor::predict_model(const std::string& model, const Serving& serving) const {
  using namespace perfdb;
  const Model described = find_model(model, serving.dtype);
  predictor_->check_hints(serving.cells);
  const ModelPass prefill(described, serving, false), decode(described, serving, true);
  ModelPrediction result{predict_phase(*predictor_, prefill.steps, serving),
                         predict_phase(*predictor_, decode.steps, serving),
                         decode.weight_bytes,
                         decode.cache_bytes,
                         predictor_->peaks().value_or(Peaks()).memory_bytes,
                         {},
                         described.notes};
  if (result.memory_bytes > 0) result.fits = result.weight_bytes + result.cache_bytes <= result.memory_bytes;
  return result;
}

}  // namespace kw
