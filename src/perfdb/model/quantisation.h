// How a checkpoint stores its matrices and its cache.
#pragma once

#include "perfdb/model/families.h"

namespace kw::perfdb {

/// From a config's `quantization_config`, or the `quantization` of a hf_quant_config.json. A second call
/// replaces the formats of the first, but keeps its cache's type unless it names one.
void quantise(Model& model, ModelConfig& config, const Renames& renames);
/// Weights and activations, with a scale for each row.
void quantise_to_int8(Model& model);

}  // namespace kw::perfdb
