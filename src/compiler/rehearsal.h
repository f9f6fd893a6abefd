// A launch on copies of all that it would write, so that it can be repeated without touching the caller's data.
#pragma once

#include <deque>

#include "runtime/cpu/launch.h"

namespace kw {

class Rehearsal {
 public:
  Rehearsal(const ir::Kernel& kernel, std::span<const Argument> arguments, int threads);
  Rehearsal(const Rehearsal&) = delete;

  /// From the caller's values. Gives the microseconds of each of `count` launches.
  double run(const Executable& code, int64_t count = 1, Watcher* watcher = nullptr);
  /// Copies of the tensors that one launch writes.
  std::vector<Tensor> results_of(const Executable& code);

  Binding binding;
  Layouts layouts;

 private:
  struct Block {
    const std::byte* original;
    int64_t bytes;
    Tensor memory;
    std::byte* copy;
    bool is_read = false;
  };
  Tensor relocated(const Tensor& tensor, bool is_read);
  void restore(bool outputs_too) const;

  const ir::Kernel& kernel_;
  int threads_;
  std::vector<Block> blocks_;
  std::deque<Tensor> tensors_;
  std::deque<std::vector<Tensor>> lists_;
};

}  // namespace kw
