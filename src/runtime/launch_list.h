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
#include "runtime/held_arguments.h"
#include "runtime/packed_arguments.h"
#include "runtime/stream.h"

namespace kw {

/// The tensors whose memory a repeat works on.
using Bases = std::span<const Tensor* const>;

/// A launch on an accelerator that is ready but for its addresses. With the packed arguments, which it may change, it
/// is given the tensor that keeps the memory at each address, or null for one that is empty.
using DeviceCall = std::function<void(std::vector<int64_t>& packed, Bases owners, const Stream&)>;

/// A call of code, with its arguments packed. It owns the code, so a cache may evict that meanwhile.
class BoundLaunch {
 public:
  /// False if a launch does more than call the code: an NZ output has padding to clear.
  static bool can_bind(const ir::Kernel& kernel, const Binding& binding);
  /// `threads` is as in Options.
  BoundLaunch(std::shared_ptr<const Executable> code, const ir::Kernel& kernel, const Binding& binding, int threads);
  BoundLaunch(DeviceCall call, const ir::Kernel& kernel, const Binding& binding);

  /// As for HeldLaunch.
  bool rebase(std::span<const Tensor> bases);
  void run(const Stream& stream, Bases bases) const;
  int threads() const;

 private:
  /// An argument that is the address of a tensor, or once that is let go of, an offset from that of a base.
  struct Address {
    size_t position;
    std::optional<Tensor> tensor;
    std::optional<size_t> base{};
  };

  std::shared_ptr<const Executable> code_;
  DeviceCall device_call_;
  ir::Location location_;
  int threads_;
  std::vector<int64_t> packed_;
  std::vector<TableSlot> tables_;
  std::vector<Address> addresses_;
};

/// Any other launch, such as one that copies tensors to a GPU. It binds its arguments each time.
class HeldLaunch {
 public:
  using Launcher = std::function<void(std::span<const Argument>, const Stream&)>;
  HeldLaunch(Launcher launch, HeldArguments arguments) : launch_(std::move(launch)), arguments_(std::move(arguments)) {}

  /// False if a tensor lies in several bases, since those may differ in who orders their uses.
  bool rebase(std::span<const Tensor> bases);
  void run(const Stream& stream, Bases bases) const;

 private:
  struct Place {
    size_t base;
    int64_t offset;
  };

  Launcher launch_;
  HeldArguments arguments_;
  std::vector<std::optional<Place>> places_;  // of each tensor, once they have been let go of
};

class LaunchList {
 public:
  struct Clearing {
    Tensor tensor;
  };
  using Step = std::variant<BoundLaunch, HeldLaunch, Clearing>;

  void add_launch(Step launch);
  /// For a row-major tensor that the next launches expect to hold zeros.
  void add_clearing(const Tensor& tensor);

  /// Lets go of the tensors that lie in any of `bases`, so that `run` can be given other addresses for those. Bases
  /// that overlap must then lie as far apart as they do now. After false, the list is of no use.
  bool rebase(std::span<const Tensor> bases);
  void run(const Stream& stream, Bases bases = {}) const;

  size_t launches() const { return launches_; }
  /// The most that a bound launch uses.
  int threads() const;

 private:
  std::vector<Step> steps_;
  size_t launches_ = 0;
};

}  // namespace kw
