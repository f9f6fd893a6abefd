#pragma once

#include "perfdb/model/model.h"
#include "perfdb/predict/oracle.h"

namespace kw::perfdb {

ModelPrediction predict_model(Oracle& oracle, const Model& model, const Serving& serving);

}  // namespace kw::perfdb
