// Puts __syncthreads between two uses of memory where one thread could race with another, and only there.
#pragma once

#include "backend/cuda/schedule.h"

namespace kw::cuda {

/// A whole tensor's memory, or the bytes of a buffer.
struct MemoryAccess {
  bool writes;
  int tensor;  ///< Its TensorInfo::memory, or -1 for a buffer.
  std::string_view memory{};
  int64_t begin = 0;
  int64_t end = 1;
  bool is_copy = false;      ///< Whether it is a write that may still be under way.
  bool is_swizzled = false;  ///< Whether it is a write that warpgroups may read.

  auto operator<=>(const MemoryAccess&) const = default;
};
using MemoryAccesses = std::set<MemoryAccess>;

class Barriers {
 public:
  Barriers(const ir::Kernel& kernel, const ir::Nests& nests, Source& out);

  /// What a root reads and writes, apart from registers and tensors that the kernel never writes.
  MemoryAccesses accesses_of(const ir::Op& root) const;

  /// Before code that makes these.
  void prepare(const MemoryAccesses& accesses);
  /// A barrier in the nest of a root, which afterwards uses only the buffers that it writes.
  void within(const ir::Op& root);
  /// A barrier, unless no memory has been accessed since the last.
  void settle();

  /// One that first waits until only so many groups of copies are under way, if that is given. If it `publishes`,
  /// warpgroups can then read what was written before it.
  void barrier(std::optional<int> copies_under_way, bool publishes) const;

  /// Around the body of a loop that has a barrier of its own before each trip.
  void repeating_after_barrier(const Source::Body& body);
  /// Around the body of a loop. Tasks share no tensor that is a parameter.
  void repeating(bool are_tasks, const Source::Body& body);
  /// Around code that may be skipped.
  void optional(const Source::Body& body);
  /// Around code that each thread runs by itself, and that a grid barrier follows.
  void suspended(const Source::Body& body);
  void forget() { pending_.clear(); }

 private:
  const ir::Kernel& kernel_;
  const ir::Nests& nests_;
  Source& out_;
  std::set<int> written_;
  MemoryAccesses pending_;
  size_t preparations_ = 0;
  bool is_suspended_ = false;
  bool has_warpgroups_;
};

}  // namespace kw::cuda
