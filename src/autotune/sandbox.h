// Launches on copies of all that they would write, so that they can be repeated without touching the caller's data.
#pragma once

#include <deque>

#include "backend/device.h"

namespace kw {

class BenchmarkSandbox {
 public:
  BenchmarkSandbox(const Device& device, const ir::Kernel& kernel, std::span<const Argument> arguments, int threads);
  BenchmarkSandbox(const BenchmarkSandbox&) = delete;

  /// Gives the microseconds of each of `count` launches, which all start from the caller's values.
  double time(const LoadedKernel& code, int64_t count = 1, Watcher* watcher = nullptr);
  /// One launch that is not timed. Only such a launch can find that it needs more of a GPU's memory.
  void warm_up(const LoadedKernel& code);
  /// Copies on the host of the tensors that one launch writes.
  std::vector<Tensor> results_of(const LoadedKernel& code);

  const Binding& binding() const { return binding_; }

 private:
  /// The bytes that some overlapping tensors cover between them.
  struct Block {
    Tensor original, copy;
    bool is_written;
    bool is_read = false;
  };
  Tensor relocated(const Tensor& tensor, bool is_read);
  void restore(bool outputs_too) const;

  const Device& device_;
  const ir::Kernel& kernel_;
  int threads_;
  Binding binding_;
  Layouts layouts_;
  std::vector<Block> blocks_;
  std::deque<Tensor> tensors_;
  std::deque<std::vector<Tensor>> lists_;
};

}  // namespace kw
