// Launches that were recorded, to be repeated without checking their arguments again. A kw::Recording repeats them on
// the same memory, and the cache of operator calls on other memory of the same layout.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "ir/ir.h"
#include "runtime/binding.h"
#include "runtime/cpu/threads.h"
#include "runtime/packed_arguments.h"
#include "runtime/stream.h"

namespace kw {

/// A call of code on the CPU, with its arguments packed. It owns the code, so a cache may evict that meanwhile.
class BoundLaunch {
 public:
  /// False if a launch does more than call the code: an NZ output has padding to clear.
  static bool can_bind(const ir::Kernel& kernel, const Binding& binding);
  /// `threads` is as in Options.
  BoundLaunch(std::shared_ptr<const Executable> code, const ir::Kernel& kernel, const Binding& binding, int threads);

  void rebase(std::span<const Tensor> bases);
  void run(std::span<const intptr_t> bases) const;
  int threads() const;

 private:
  /// An argument that is an offset from the address of one of the bases.
  struct Relocation {
    size_t position;
    size_t base;
  };

  std::shared_ptr<const Executable> code_;
  ir::Location location_;
  int threads_;
  std::vector<int64_t> packed_;
  std::vector<TableSlot> tables_;
  std::vector<std::pair<size_t, Tensor>> tensors_;  // with the positions of their addresses
  std::vector<Relocation> relocations_;
};

class LaunchList {
 public:
  /// Work that cannot be bound, such as a launch on a GPU. It owns all that it uses.
  using Action = std::function<void(const Stream&)>;
  using Step = std::variant<BoundLaunch, Action>;

  void add_launch(Step launch);
  /// For a row-major tensor that the next launches expect to hold zeros.
  void add_clearing(const Tensor& tensor);

  /// Lets go of the tensors that lie in any of `bases`, so that `run` can be given other addresses for those. Bases
  /// that overlap must then lie as far apart as they do now. False, with no change, if any step is an Action.
  bool rebase(std::span<const Tensor> bases);
  void run(const Stream& stream, std::span<const intptr_t> bases = {}) const;

  size_t launches() const { return launches_; }
  /// The most that a bound launch uses.
  int threads() const;

 private:
  std::vector<Step> steps_;
  size_t launches_ = 0;
};

}  // namespace kw
