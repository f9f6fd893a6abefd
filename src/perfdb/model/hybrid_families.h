// The families in which some layers keep a state or compressed keys, in place of a key for each token.
#pragma once

#include "perfdb/model/config.h"
#include "perfdb/model/model.h"

namespace kw::perfdb {

// The kernel types of their recurrences.
inline constexpr const char* kGatedDeltaRule = "GatedDeltaRule";
inline constexpr const char* kKimiDeltaRule = "KimiDeltaAttention";
inline constexpr const char* kSelectiveScan = "SelectiveScan";

void qwen3_next(ModelConfig& config, Model& model);
void qwen3_5(ModelConfig& config, Model& model);
void qwen3_5_moe(ModelConfig& config, Model& model);
void kimi_linear(ModelConfig& config, Model& model);
void nemotron_h(ModelConfig& config, Model& model);
void jamba(ModelConfig& config, Model& model);
void deepseek_v4(ModelConfig& config, Model& model);

}  // namespace kw::perfdb
