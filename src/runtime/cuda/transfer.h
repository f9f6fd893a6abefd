// Gives a launch copies of those of its tensors that are in the host's memory.
#pragma once

#include <deque>

#include "runtime/binding.h"

namespace kw::cuda {

class Transfer {
 public:
  /// Tensors that overlap do so in the copies too, and each is as well aligned as it was.
  Transfer(const ir::Kernel& kernel, const Binding& given, int device, const Stream& stream);
  Transfer(const Transfer&) = delete;

  bool has_results() const { return !results_.empty(); }
  void bring_back() const;

  Binding binding;

 private:
  Stream stream_;
  std::deque<Tensor> tensors_;
  std::deque<std::vector<Tensor>> lists_;
  std::vector<std::pair<Tensor, Tensor>> results_;  // each copy, and its original
};

}  // namespace kw::cuda
