// The times of a pass's steps, each by the way and the table that have the best evidence for it.
#pragma once

#include "perfdb/grid/model_steps.h"
#include "perfdb/predict/table_predictor.h"

namespace kw::perfdb {

inline constexpr const char* kDraftNote = "the draft layers for predicting several tokens are not counted";

struct PredictedStep {
  const Step* step;
  const Launch* way;
  int64_t count;
  Prediction each;
};

/// A step that has parts is replaced by them, unless it has as good evidence whole.
std::vector<PredictedStep> predict_steps(TablePredictor& predictor, const std::vector<Step>& steps,
                                         const Serving& serving, Effort effort);

/// A model with the types that `serving` asks for.
Model served_model(const std::string& id_or_path, const Serving& serving);

/// Of a device's activations and logits, in a step of so many tokens and sequences.
double activation_bytes(const Model& model, const ModelPass& pass, int64_t tokens, int64_t sequences);

}  // namespace kw::perfdb
