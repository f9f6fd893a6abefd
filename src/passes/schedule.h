// How a lowered kernel becomes loops over vectors: which tiles are kept in memory, in what layout, and where.
//
// A tile is either stored, in a scratch buffer, or fused: computed piece by piece inside whatever reads it. Each store
// operation, stored tile and scalar is the root of one loop nest, which evaluates the fused tiles that lead to it.
#pragma once

#include <functional>
#include <set>

#include "ir/program_order.h"
#include "target/matmul_blocking.h"

namespace kw::passes {

using ir::ProgramOrder;

inline constexpr int kAnyAxis = -1;
/// A larger expression is stored, which bounds the size of the code and the depth of recursion.
inline constexpr int kMaxCost = 160;
/// A fused concatenation tests for its piece at every vector.
inline constexpr size_t kMaxFusedPieces = 4;

struct TilePlan {
  bool stored = false;
  /// The axis along which the tile's operation is best computed in vectors. For a reduction it is an operand's axis.
  int compute_axis = kAnyAxis;
  /// The axis along which it is best read: the same, unless it is stored in another layout.
  int lane_axis = kAnyAxis;
  /// Roughly the instructions in its expression, fused operands included.
  int cost = 1;

  int reading_cost() const { return stored ? 1 : cost; }
};

/// In the positions of ProgramOrder.
struct Lifetime {
  int begin = INT32_MAX;
  int end = -1;
};

/// What a buffer holds: a tile with these strides, or a packed operand.
struct Buffer {
  ir::Value tile;  ///< The last that it holds.
  bool per_thread = false;
  Lifetime life{};
  int64_t offset = 0;
  int64_t bytes = 0;
  Shape strides{};
  /// Whether rows are padded, so that a last, partial vector may be written whole.
  bool padded = false;
};

/// A matmul in the microkernel's terms.
struct MatmulPlan {
  MatmulBlocking blocking;
  /// The operand, 0 or 1, that is read in vectors. The other is broadcast.
  int vector_operand;
  /// Whether the broadcast operand is packed along its depth.
  bool rows_along_k;
};

struct Schedule {
  explicit Schedule(const ir::Kernel& kernel) : order(kernel) {}

  ProgramOrder order;
  ir::ValueMap<TilePlan> tiles;
  /// The matmul, if any, whose accumulators a root consumes as they are finished.
  std::unordered_map<const ir::Op*, const ir::Op*> fused_matmuls;
  std::unordered_map<const ir::Op*, MatmulPlan> matmuls;
  /// The matmul that each `pack` serves.
  ir::ValueMap<const ir::Op*> packed_for;

  std::vector<Buffer> buffers;
  ir::ValueMap<size_t> buffer_of;
  int64_t shared_bytes = 0;
  int64_t per_thread_bytes = 0;

  /// The operation to evaluate in place of reading `tile`, or null if that is stored.
  const ir::Op* fused(ir::Value tile) const { return tiles.at(tile).stored ? nullptr : order.definition(tile); }
};

/// The last axis that is longer than 1.
int innermost_axis(const Shape& shape);
/// Whether a reshape does more than add and drop axes of size 1.
bool regroups(const ir::Kernel& kernel, const ir::Op& op);
/// Whether a reshape only merges its last axes, in runs so long that no aligned vector spans two.
bool merges_long_runs(const ir::Kernel& kernel, const ir::Op& op);
/// Whether a tile is a view of a tensor or a buffer that is contiguous along `axis`.
bool is_in_memory(const ir::Kernel& kernel, const Schedule& schedule, ir::Value tile, int axis);
/// Whether each element of the result reads the operand at the same index alone.
bool reads_in_place(const ir::Kernel& kernel, const ir::Op& op, ir::Value operand);
/// The tile axis along which an access is contiguous in its tensor.
int contiguous_axis(const ir::Kernel& kernel, const ir::Op& op);
/// Strides that make `axis` contiguous, with its lines `pitch` apart.
Shape strides_along(const Shape& shape, int axis, int64_t pitch);
/// The axis of its result that a transpose or a reshape makes of its operand's, if any.
int axis_after(const ir::Kernel& kernel, const ir::Op& op, int axis);
/// Whether an operation that is not control flow gives rise to code where it stands.
bool is_root(const ir::Kernel& kernel, const Schedule& schedule, const ir::Op& op);
/// The tiles that a root evaluates or reads from buffers, and whether each time at its own index.
std::set<std::pair<ir::Value, bool>> tiles_read(const ir::Kernel& kernel, const Schedule& schedule, const ir::Op& root);
/// The matmul that a root computes at its own index, if any.
const ir::Op* matmul_of(const ir::Kernel& kernel, const Schedule& schedule, const ir::Op& root);
/// `root`, and the fused operations that it evaluates by way of operands that `follows` accepts.
std::vector<const ir::Op*> nest_of(const Schedule& schedule, const ir::Op& root,
                                   const std::function<bool(const ir::Op&, ir::Value)>& follows = {});
/// The first load or gather that evaluating a tile performs; null if it reads only scratch.
const ir::Op* fused_load(const Schedule& schedule, ir::Value tile);
/// Where a fused concatenation changes pieces along an axis, as far as that is constant. A loop that stays between two
/// seams need not test for its piece.
Shape seams(const ir::Kernel& kernel, const Schedule& schedule, ir::Value tile, int axis);
/// The layout of operand 0 or 1 of a matmul when `depth_words` of it are packed.
PackedLayout packed_layout(const MatmulPlan& plan, int operand, int64_t depth_words);

// The steps, in order.
void fuse(const ir::Kernel& kernel, Schedule& schedule);
void choose_layouts(const ir::Kernel& kernel, const TargetInfo& target, const Tunables& tunables, Schedule& schedule);
void share_buffers(const ir::Kernel& kernel, Schedule& schedule);
void plan_buffers(const ir::Kernel& kernel, const TargetInfo& target, Schedule& schedule);
/// All of those, for a CPU. The schedule refers to `lowered`, which must outlive it.
Schedule make_schedule(const ir::Kernel& lowered, const TargetInfo& target, const Tunables& tunables);

}  // namespace kw::passes
