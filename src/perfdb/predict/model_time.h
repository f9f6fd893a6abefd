#pragma once

#include "perfdb/model/model.h"
#include "perfdb/predict/table_predictor.h"

namespace kw::perfdb {

ModelPrediction predict_model(TablePredictor& predictor, const Model& model, const Serving& serving);

}  // namespace kw::perfdb
