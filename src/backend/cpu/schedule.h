// How code for a CPU is scheduled: what autotuning may change, and the passes of its own that fill in ir/schedule.h.
#pragma once

#include <array>
#include <bit>

#include "backend/backend.h"

namespace kw::cpu {

/// Scratch memory: each thread's own, and the launch's, for what is made outside parallel loops.
inline constexpr std::string_view kThreadMemory = "thread", kLaunchMemory = "launch";

/// Scales how long a task is taken to run, when threads might be woken for it.
inline constexpr Tunable kWorkScale{"wake", 1};
/// How many tasks each thread should get, where a loop with too few is cut at run time.
inline constexpr Tunable kTasksPerThread{"tasks", 1};
/// Scales the share of a cache that a tile is cut to fit.
inline constexpr Tunable kTileScale{"cut", 1};

enum LargeOutputChoice : uint8_t { kAsTargetSays, kNeverStream, kAlwaysStream, kAlwaysPrefetch };
inline constexpr Tunable kLargeOutputs{"stream", kAsTargetSays};

inline LargeOutputs large_outputs(const CompileOptions& options) {
  const std::array<LargeOutputs, 4> choices{{options.target.large_outputs, {INT64_MAX}, {0}, {0, true}}};
  return choices.at(static_cast<size_t>(options.tunables[kLargeOutputs]));
}

void choose_layouts(ir::Kernel& kernel, PassContext& context);
void share_padded_buffers(ir::Kernel& kernel, PassContext& context);
void add_work_buffers(ir::Kernel& kernel, PassContext& context);

/// The axis along which one nest can make a group of stores, or nothing if one of them has to transpose.
std::optional<int> common_axis(const ir::Kernel& kernel, const std::vector<const ir::Op*>& stores);
/// The loads and stores of such a group if it works element by element on short rows, and else none. Where the rows
/// adjoin in all of those, vectors run straight through them.
std::vector<const ir::Op*> accesses_of_short_rows(const ir::Kernel& kernel, const ir::Nests& nests,
                                                  const std::vector<const ir::Op*>& stores, int lanes);

// What the sizes of work buffers and the code that uses them both depend on.

/// In a GEMV, a float that has had this many products added to it joins a total, and starts again.
inline constexpr int64_t kMostGemvTerms = 1024;
/// From one row of a GEMV's accumulators to the next.
inline int64_t gemv_row_stride(const MatmulBlocking& blocking) {
  return round_up(blocking.block_columns, blocking.lanes) + blocking.lanes;
}
/// The rows that are packed together.
inline int64_t strip_height(const MatmulBlocking& blocking) {
  return std::max<int64_t>(blocking.packed_layout(1 - blocking.vector_operand, 1).width, blocking.rows);
}
/// The last strip may be two low microkernels in place of a full one and a very low one.
inline int64_t tallest_strip(const MatmulBlocking& blocking) {
  const bool is_one_microkernel = !blocking.on_amx && blocking.packed_layout(1 - blocking.vector_operand, 1).width == 1;
  return is_one_microkernel ? std::max<int64_t>(blocking.rows, int64_t{2} * std::bit_floor(blocking.rows - 1U))
                            : strip_height(blocking);
}
/// The keys that a sort holds at once. If few are wanted, that is less than a line.
int64_t keys_at_once(const ir::Kernel& kernel, const ir::Op& sort, int lanes);

}  // namespace kw::cpu
