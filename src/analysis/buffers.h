// When a scheduled kernel's buffers are in use, and how much memory they take.
#pragma once

#include "ir/ir.h"

namespace kw::analysis {

/// In the positions of ir::Nests.
struct Lifetime {
  int begin = INT32_MAX;
  int end = -1;

  bool overlaps(const Lifetime& other) const { return begin <= other.end && other.begin <= end; }
};

/// One for each buffer.
std::vector<Lifetime> lifetimes(const ir::Kernel& kernel);

/// The bytes that the allocated buffers take in one memory. Local tensors, whose sizes only a launch knows, are extra.
int64_t footprint(const ir::Kernel& kernel, std::string_view memory);

}  // namespace kw::analysis
