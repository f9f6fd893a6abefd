#pragma once

#include "perfdb/grid/model_shape.h"
#include "perfdb/predict/oracle.h"

namespace kw::perfdb {

ModelPrediction predict_model(Oracle& oracle, const ModelShape& model, const Serving& serving);

}  // namespace kw::perfdb
