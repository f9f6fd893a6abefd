// The passes that fill in the fields of ir/schedule.h for every back end. A back end lists them last, in this order,
// with passes of its own between them.
#pragma once

#include "ir/nests.h"
#include "target/target_info.h"

namespace kw::passes {

/// A costlier expression is stored, which bounds the size of the code and how far the emitters recurse.
inline constexpr int kMaxFusedCost = 160;
/// A fused concatenation tests for its part at every vector.
inline constexpr size_t kMaxFusedParts = 4;

void fuse(ir::Kernel& kernel);

/// `buffer_for` chooses the memory and the layout of a new buffer, given the last tile that it will hold. Unless the
/// back end `reads_any_layout`, a tile that is stored transposed keeps a buffer of its own.
void share_buffers(ir::Kernel& kernel, const std::function<ir::Buffer(const ir::Nests&, ir::Value)>& buffer_for,
                   bool reads_any_layout);

/// What does not fit one of the target's scratchpads goes to `spill_memory`, or is an error if there is none.
void allocate(ir::Kernel& kernel, const TargetInfo& target, std::string_view spill_memory = {});

/// For a kernel that was written by hand, and lacks what an earlier pass would have given it.
inline void require_pass(bool has_run, std::string_view pass, const ir::Kernel& kernel) {
  if (!has_run) ir::fail_at(kernel.location, "`{}` must run first", pass);
}

}  // namespace kw::passes
