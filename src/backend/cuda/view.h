// Memory as the generated code addresses it.
#pragma once

#include "backend/cuda/thread_layout.h"

namespace kw::cuda {

/// A thread's run of elements, or one element that stands for all of them.
struct Lanes {
  std::string name;
  bool varies = false;

  /// Inside KW_LANES.
  std::string at_lane() const { return varies ? name + "[l]" : name; }
};

/// Names what `expression` gives, in each lane if `varies`.
Lanes define(Source& out, DType dtype, int lanes, bool varies, const std::string& expression);

struct View {
  std::string base;
  Expressions strides;
  DType dtype = f32;
  bool is_in_registers = false;
  bool may_be_contiguous = false;  ///< Along the last axis, which only a launch can tell.
  int blocked_axis = -1;           ///< Of an NZ tensor, where the stride is from one block to the next.
  int64_t block = 0;
  int64_t swizzled_lines = 0;  ///< Of a swizzled matrix, whose strides then only tell its contiguous axis.
  /// Whether a run that starts at a multiple of its length is contiguous, and aligned as its packets need.
  bool is_aligned = false;
  bool has_one_element = false;  ///< In each thread's registers, whatever the index.
  Expressions sizes{};           ///< Of a parameter or a local tensor.

  std::string element(const Expressions& index) const;
  /// Writes whichever of the two applies to the run, or both under a test.
  void by_contiguity(Source& out, const Position& run, const Source::Body& contiguous, const Source::Body& apart) const;
  /// Whether the run can be moved in whole packets, with no test.
  bool takes_packets(const Position& run) const;
  /// Lanes that do not exist are zero.
  Lanes load(Source& out, const Position& position) const;
  void store(Source& out, const Position& position, const Lanes& value) const;
};

}  // namespace kw::cuda
