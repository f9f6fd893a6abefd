// The rows of launches that a model makes and that other tools measure. Both sides must spell them alike.
#pragma once

#include "perfdb/model/model.h"
#include "perfdb/rows/meaning.h"

namespace kw::perfdb {

inline constexpr const char* kLinearKernel = "MatMulV2";
inline constexpr const char* kAttentionKernel = "FusedInferAttentionScore";
inline constexpr const char* kExpertLayerKernel = "GroupedMatmul_MoE";
// These are our own names. No operator runs them.
inline constexpr const char* kModuleKernel = "AttentionModule";
inline constexpr const char* kConvolutionKernel = "CausalConv1d";
inline constexpr const char* kSendKernel = "hcom_send_";

inline std::string kernel_in_phase(const std::string& kernel, bool decodes) {
  return decodes ? kernel + "_Decode" : kernel;
}

/// Every tensor has the one type.
Row typed_row(const std::vector<Shape>& inputs, const std::vector<Shape>& outputs, const std::string& type);
/// Causal, in the three tensors and two columns that are enough without rotary parts.
Row short_attention_row(const AttentionRow& attention, const std::string& type, const std::string& cache_type);
/// Sets the types of its first two inputs, which are activations and weights.
Row with_format(Row row, const WeightFormat& format, DType floats);
Row with_cache_type(Row attention, const std::string& type);
/// With quantised activations, the time includes quantising them.
Row linear_row(int64_t m, int64_t n, int64_t k, const WeightFormat& format, DType floats);
Row expert_layer_row(const ExpertLayer& layer, const WeightFormat& format, DType floats);
Row collective_row(int64_t bytes, int64_t devices, const std::string& type);
/// A layer's latent attention with its projections and its indexer. Only the heads and lengths of `attention` count.
Row module_row(int64_t hidden, const Layer& layer, const AttentionRow& attention, const WeightFormat& format,
               const std::string& cache_type, DType floats);
Row convolution_row(const Recurrence& recurrence, int64_t batch, int64_t length, DType floats);
Row recurrence_row(const Recurrence& recurrence, int64_t batch, int64_t length, DType floats);

}  // namespace kw::perfdb
