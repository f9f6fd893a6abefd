// The passes that every back end may list. The head of each one's source file shows what it does, and says where in a
// list it must stand. None knows a particular target.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>

#include "ir/nests.h"
#include "target/target_info.h"
#include "target/tunables.h"

namespace kw {

struct PassContext {
  const TargetInfo& target;
  const Tunables& tunables;
  // What an author may want to know about speed, each with its source line.
  std::vector<std::string> remarks{};  ///< Why loops run in order.
  std::vector<std::string> gathers{};  ///< Why gathers and scatters are not loads and stores.
};

namespace passes {

/// Picks matmuls by the type of their operands and the capacities of their result.
using MatmulFilter = std::function<bool(DType input, const Shape& result)>;

/// `has_one_accumulator` picks those that the back end would sum through all of K without blocking it.
void chunk_matmul_k(ir::Kernel& kernel, const MatmulFilter& has_one_accumulator);
void lower_extents(ir::Kernel& kernel);
void simplify(ir::Kernel& kernel);
void remove_dead_code(ir::Kernel& kernel);
void scalarise_carries(ir::Kernel& kernel);
void raise_windows(ir::Kernel& kernel, PassContext& context);
void forward_stores(ir::Kernel& kernel);
void parallelise(ir::Kernel& kernel, PassContext& context);
void split_reductions(ir::Kernel& kernel, PassContext& context);
void vectorise_loops(ir::Kernel& kernel);
void enclose_serial_work(ir::Kernel& kernel, PassContext& context);

// These are for a back end that has strided views and `pad`.
void raise_accesses(ir::Kernel& kernel, PassContext& context);
void narrow_reductions(ir::Kernel& kernel);
void narrow_tiles(ir::Kernel& kernel);
void raise_remainders(ir::Kernel& kernel, PassContext& context);
void unswitch_loops(ir::Kernel& kernel);

void join_stores(ir::Kernel& kernel);
void expand_extremes(ir::Kernel& kernel);
void merge_matmul_loops(ir::Kernel& kernel);
/// `blocks_k_itself` picks the matmuls that run faster given all of K at once.
void version_single_trip_loops(ir::Kernel& kernel, const MatmulFilter& blocks_k_itself);

struct SplitLimits {
  int64_t matmul_granule;  ///< The rows and columns of a matmul are cut at multiples of this.
  // The bytes of the largest tile in a loop whose body has neither reductions nor matmuls, one kind of them, or both.
  double elementwise_bytes, reduction_bytes, matmul_bytes, matmul_reduction_bytes;
  int64_t longest_matmul_side = INT64_MAX;
  /// An iteration with this much work is also cut at run time, if the loop has too few to occupy the threads.
  double min_parallel_work = HUGE_VAL;
};
void split(ir::Kernel& kernel, const SplitLimits& limits);
/// Into how many tasks that could cut each iteration of a parallel loop.
int64_t most_chunks(ir::Kernel& kernel, const SplitLimits& limits, ir::Op& parallel);

struct PartLimits {
  int64_t enough_tasks;  ///< A loop with so many is left as it is.
  double least_work;     ///< Of a part.
  /// The limits of a `split` that has yet to run, and will make more tasks.
  std::optional<SplitLimits> later_split{};
};
void split_inner_reductions(ir::Kernel& kernel, const PartLimits& limits);

// These are for a device whose tiles have no addresses, and which a host launches once for each stage.
void make_stages(ir::Kernel& kernel);
/// Whether that leaves such an operation to the host.
bool runs_on_host(const ir::Kernel& kernel, const ir::Op& op);
void check_views(ir::Kernel& kernel);
void vectorise_checks(ir::Kernel& kernel);
void hoist_checks(ir::Kernel& kernel);
void prove_comparisons(ir::Kernel& kernel);
/// Unless the device `sums_along_rows` as vector code, a running sum along the last axis is expanded too.
void expand_shapes(ir::Kernel& kernel, bool sums_along_rows);
/// `stays` picks those that the device has. It is told whether they are in an independent loop.
void loop_over_indices(ir::Kernel& kernel, const std::function<bool(const ir::Op&, bool is_independent)>& stays);

// These are for a back end that has `lookup` and `scaled_matmul`.
void raise_tables(ir::Kernel& kernel);
void factor_scales(ir::Kernel& kernel);

void hoist(ir::Kernel& kernel, int64_t most_packed_elements);
void copy_accumulators(ir::Kernel& kernel);
void isolate_carries(ir::Kernel& kernel);

// The rest fill in the fields of ir/schedule.h. A back end lists them last, with passes of its own between them.

/// A costlier expression is stored, which bounds the size of the code and how far the emitters recurse.
inline constexpr int kMaxFusedCost = 160;
/// A fused concatenation tests for its part at every vector.
inline constexpr size_t kMaxFusedParts = 4;

/// What a back end's nests can do beyond the least.
struct FusionAbilities {
  bool joins_stores = false;    ///< Each of ir::StoreGroups is one nest.
  bool interleaves = false;     ///< See Nests::interleaves.
  bool regroups_lines = false;  ///< A reshape that leaves the last axis whole, or splits it into pairs, costs nothing.
};
void fuse(ir::Kernel& kernel, FusionAbilities abilities);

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

inline void require_buffers(const ir::Kernel& kernel) {
  require_pass(kernel.scheduled, "fuse", kernel);
  const auto is_stored = [](const ir::ValueInfo& value) { return value.schedule.stored; };
  require_pass(!kernel.buffers.empty() || std::ranges::none_of(kernel.values, is_stored), "share_buffers", kernel);
}

}  // namespace passes
}  // namespace kw
