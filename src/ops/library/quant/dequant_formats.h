// Quantised weights as files hold them. docs/formats.md gives each layout.
#pragma once

#include "ops/library/library.h"

namespace kw::ops {

/// Which of a matrix's weights to decode.
struct WeightTile {
  Value expert, first_row;
  Dim rows;
  Value first_block;
  Dim blocks;
};

/// What a kernel has of the weights. `weight` is [experts, n, blocks, bytes], unless K comes first.
struct WeightTensors {
  TensorRef weight;
  std::optional<TensorRef> scales, zeros;
  std::optional<Value> groups{};  ///< Where K comes first: the group of each block, or of each input.
};

struct WeightFormat {
  enum class Layout : uint8_t {
    gguf,      ///< Each block holds its scales.
    separate,  ///< The scales are a tensor of their own, [n, blocks].
    gptq,      ///< These two have K first, with scales and zeros for each group.
    awq,
  };

  std::string_view name;
  Layout layout;
  int64_t block, bytes;  ///< The weights in a block, and what they take of `weight`.
  /// As float32 [rows, blocks * block].
  Value (*decode)(Builder&, const WeightTensors&, const WeightTile&);
  /// Where a block of GGUF has float16 scales, and the size of what they multiply.
  std::vector<std::pair<int64_t, double>> halves{};

  bool has_k_first() const { return layout == Layout::gptq || layout == Layout::awq; }
};

const std::vector<WeightFormat>& weight_formats();

/// The checked tensors of a call, each with a first axis of experts.
struct QuantisedWeights {
  /// `k` is -1 if it follows from `weight`.
  QuantisedWeights(Invocation& call, int64_t k, bool has_experts);
  std::vector<Passed> arguments() const;

  int64_t format;  ///< Its place in weight_formats().
  int64_t experts, n, k;
  Tensor weight;
  std::optional<Tensor> scales, zeros;
};

/// The format that the settings name, in the layout that has `scales` or in the one that does not.
const WeightFormat& weight_format(const Settings& settings, bool has_scales);
WeightTensors weight_tensors(const Parameters& p, const WeightFormat& format);

/// One weight in plain arithmetic, and the largest that its scales could make of any code.
struct DecodedWeight {
  double value, reach;
};
std::function<DecodedWeight(int64_t expert, int64_t row, int64_t i)> weight_decoder(const Reference& r);

void make_quantised_weights(Generator& g);
/// Random codes, with scales that keep a product near 1.
void fill_quantised_weights(const NamedTensors& inputs, const Settings& settings, Random& random);

}  // namespace kw::ops
