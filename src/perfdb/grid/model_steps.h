// The kernels that one device launches for one pass through a model.
#pragma once

#include "kernwright/predict.h"
#include "perfdb/model/model.h"
#include "perfdb/rows/row.h"

namespace kw::perfdb {

struct Launch {
  std::string kernel;
  Row row;
  Cells hints{};  ///< For a table that has their columns.
};

struct Step {
  std::string name;
  int64_t count;
  /// Frameworks differ, so any one of these does it. The first is what a sweep runs, unless there are parts.
  std::vector<Launch> ways;
  /// Of what some tables measure whole: the steps that it takes, each time.
  std::vector<Step> parts{};
};

struct ModelPass {
  /// Over whole prompts, or for one more token of each sequence, with which it has `context`.
  ModelPass(const Model& model, const Serving& serving, bool decodes);

  std::vector<Step> steps;
  double weight_bytes = 0;
  double cache_bytes = 0;
};

/// The rows of both passes, at each batch and context. Collectives are left out.
std::vector<std::pair<std::string, Row>> rows_of_model(const Model& model, Serving serving, const Shape& batches,
                                                       const Shape& contexts);

}  // namespace kw::perfdb
