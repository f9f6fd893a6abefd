// Gives a launch copies of those of its tensors that are in the host's memory.
#pragma once

#include <deque>

#include "runtime/binding.h"
#include "runtime/cuda/queue.h"

namespace kw::cuda {

/// Copies the bytes as they are now to `address`, in `memory`. It does not wait, and can be captured.
void upload_constant(Queue& queue, const void* source, size_t bytes, const std::shared_ptr<Resource>& memory,
                     void* address);

class Transfer {
 public:
  /// Tensors that overlap do so in the copies too, and each is as well aligned as it was.
  Transfer(const ir::Kernel& kernel, const Binding& given, Queue& queue, const Stream& stream);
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
