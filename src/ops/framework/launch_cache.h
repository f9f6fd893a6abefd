// Runs an operator. Checking and dispatching a call takes longer than a small one runs, so the context keeps its
// launches.
#pragma once

#include "ops/framework/operator.h"

namespace kw::ops {

struct Arguments {
  std::vector<std::pair<std::string, Tensor>> tensors;  ///< Inputs, and any outputs that the caller has.
  std::vector<std::pair<std::string, std::string>> attributes;
};

/// A new tensor, or the place among the arguments of one that was written.
using Output = std::variant<Tensor, size_t>;

/// Gives the outputs that this call makes, in their order.
std::vector<Output> run(const Operator& op, const Arguments& arguments, const Options& options);

}  // namespace kw::ops
