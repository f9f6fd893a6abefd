#pragma once

#include <concepts>
#include <cstdint>
#include <variant>
#include <vector>

#include "kernwright/tensor.h"

namespace kw {

/// One argument of a launch: a tensor, a list of tensors or a number.
class Argument {
 public:
  Argument(const Tensor& tensor) : value_(&tensor) {}
  Argument(const std::vector<Tensor>& list) : value_(static_cast<const Tensor*>(nullptr)), list_(&list) {}
  Argument(std::integral auto number) : value_(static_cast<int64_t>(number)) {}
  Argument(std::floating_point auto number) : value_(static_cast<double>(number)) {}

  const std::variant<const Tensor*, int64_t, double>& value() const { return value_; }
  /// Null unless it is a list.
  const std::vector<Tensor>* list() const { return list_; }

 private:
  std::variant<const Tensor*, int64_t, double> value_;
  const std::vector<Tensor>* list_ = nullptr;
};

}  // namespace kw
