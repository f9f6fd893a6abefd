// The kernels that one device launches for one pass through a model.
#pragma once

#include "kernwright/predict.h"
#include "perfdb/model/model.h"
#include "perfdb/rows/row.h"

namespace kw::perfdb {

inline constexpr int64_t kMostSequences = 1 << 16, kMostTokens = 1 << 24;

struct Launch {
  std::string kernel;
  Row row;
  Cells hints{};  ///< For a table that has their columns.
  /// Only other tools measure it. Where they have, it is preferred to the ways that follow it.
  bool is_foreign = false;
  double flops = 0, bytes = 0;  ///< Of a kernel type that has no operator to give them.
};

struct Step {
  std::string name;
  int64_t count;
  /// Frameworks differ, so any one of these does it. A sweep runs the parts, or else the first that is not foreign.
  std::vector<Launch> ways;
  /// Of what some tables measure whole: the steps that it takes, each time.
  std::vector<Step> parts{};
};

/// What a step's time follows. A pass that mixes prompts with decoding is put together from these.
enum class Driver : uint8_t {
  tokens,
  routed_tokens,  ///< Those of all the groups that share the experts.
  sequences,
  keys,
};

struct ModelPass {
  /// Over whole prompts, or for one more token of each sequence, with which it has `context`.
  ModelPass(const Model& model, const Serving& serving, bool decodes, std::optional<Driver> only = std::nullopt);

  std::vector<Step> steps;
  double weight_bytes = 0;
  double table_bytes = 0;  ///< The share of the weights that is the embeddings' and the logits'.
  double cache_bytes = 0;
  double token_bytes = 0;  ///< Of the activations that one token has at once, in the widest layer.
};

/// The devices of one pipeline stage: a tensor-parallel group, or all the groups that share the experts.
int64_t stage_devices(const Serving& serving);
/// Why the model cannot be cut that way. Empty if it can.
std::string parallel_problem(const Model& model, const Serving& serving);

/// Null unless we have an operator for one of its ways.
const Launch* swept_way(const Step& step);
/// The rows of both passes, at each batch and context. Collectives are left out.
std::vector<std::pair<std::string, Row>> rows_of_model(const Model& model, Serving serving, const Shape& batches,
                                                       const Shape& contexts);

}  // namespace kw::perfdb
