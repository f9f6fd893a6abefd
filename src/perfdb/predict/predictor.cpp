#include "perfdb/predict/model_time.h"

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
  return perfdb::predict_model(*predictor_, perfdb::find_model(model, serving.dtype), serving);
}

}  // namespace kw
