// The public Predictor, and a whole model's time as the sum of its kernels'.
#include "kernwright/serving.h"
#include "perfdb/predict/step_prediction.h"

namespace kw::perfdb {
namespace {

ModelPrediction::Phase predict_phase(TablePredictor& predictor, const std::vector<Step>& steps,
                                     const Serving& serving) {
  ModelPrediction::Phase phase;
  for (auto& [step, way, count, each] : predict_steps(predictor, steps, serving, Effort::thorough))
    phase.parts.push_back({step->name, way->kernel, spell_row(way->row), count, std::move(each), 0});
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
  const Model described = served_model(model, serving);
  predictor_->check_hints(serving.cells);
  const ModelPass prefill(described, serving, false), decode(described, serving, true);
  ModelPrediction result{predict_phase(*predictor_, prefill.steps, serving),
                         predict_phase(*predictor_, decode.steps, serving),
                         decode.weight_bytes,
                         decode.cache_bytes,
                         predictor_->peaks().value_or(Peaks()).memory_bytes,
                         {},
                         described.notes};
  // Engines take long prompts a chunk at a time.
  const int64_t tokens = std::clamp(ServingRequest().chunk, serving.batch, serving.batch * serving.context);
  result.activation_bytes = activation_bytes(described, decode, tokens, serving.batch);
  if (result.memory_bytes > 0)
    result.fits = result.weight_bytes + result.cache_bytes + result.activation_bytes <= result.memory_bytes;
  if (described.can_draft) result.notes.emplace_back(kDraftNote);
  return result;
}

}  // namespace kw
