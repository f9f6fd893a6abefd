// The fields in which the last passes record how a lowered kernel becomes loops. docs/ir.md shows their text form.
//
// A tile is either stored in a buffer, or fused: computed a few elements at a time inside whatever reads it. Each write
// to a tensor, stored tile and scalar is the root of one loop nest, which evaluates the fused tiles that lead to it.
#pragma once

#include <optional>
#include <string>

#include "target/matmul_layout.h"

namespace kw::ir {

inline constexpr int kAnyAxis = -1;
inline constexpr int kNoBuffer = -1;
/// The one memory that has no addresses.
inline constexpr std::string_view kRegisters = "registers";

/// Room for stored tiles, one after another, or for the working data of one nest.
struct Buffer {
  DType dtype = f32;
  std::string memory{};  ///< A scratchpad of the target, or an arena that the back end keeps in main memory.
  int64_t bytes = 0;
  Shape strides{};                  ///< In elements. Without them, its layout is known only to the nests that use it.
  bool padded = false;              ///< Whether the last, partial vector of a row may be written whole.
  bool pinned = false;              ///< Whether it may not spill to another memory.
  std::optional<int64_t> offset{};  ///< In bytes, once it is allocated.
  /// Whether it holds a matrix as a GPU's tensor cores read it, with zeros past the extents: see kSwizzleBytes.
  bool swizzled = false;
  /// If asynchronous copies fill it, the tiles that it has room for. All but one are for later trips of their loop.
  int stages = 0;
  bool lasting = false;  ///< Whether it keeps its bytes all through the loop that writes it.
};

/// A swizzled matrix is cut into strips whose lines are this long. In each of 8 lines, the packets have another order.
inline constexpr int64_t kSwizzleBytes = 128, kSwizzledAlignment = 8 * kSwizzleBytes;

struct TileSchedule {
  bool stored = false;
  int buffer = kNoBuffer;    ///< Of a stored tile: an index into Kernel::buffers.
  int lane_axis = kAnyAxis;  ///< The axis along which vectors, or neighbouring threads, best read it.
  /// The axis along which they compute it: the same, unless it is transposed on the way into its buffer.
  int compute_axis = kAnyAxis;
  int cost = 1;  ///< Roughly the instructions in its expression, fused operands included. It limits unrolling.

  int reading_cost() const { return stored ? 1 : cost; }
  bool operator==(const TileSchedule&) const = default;
};

/// How the threads of a GPU's block share a nest's elements. Nests with equal layouts can pass a tile in registers.
struct ThreadLayout {
  Shape shape;
  int axis = 0;    ///< Neighbouring threads take neighbouring runs along this axis, and then further lines.
  int lanes = 1;   ///< The elements in a run.
  int across = 1;  ///< The threads that share a line; in the layout of mma, the warps side by side.
  // In the layout in which tensor cores hold accumulators (mma), a warp has this many tiles of 16 by 8.
  int tiles_down = 0;
  int tiles_across = 0;
  int warps = 8;  ///< Of the block, so all of a kernel's layouts have as many.

  bool is_mma() const { return tiles_down > 0; }
  /// Whether a line has one element, which all of its threads can then hold.
  bool is_replicated() const { return lanes == 1 && shape[axis] == 1; }
  bool operator==(const ThreadLayout&) const = default;
};

/// A matmul's operands pass through its work buffer in chunks of `k`, with `stages` chunks on their way at once.
struct Pipeline {
  int64_t k = 0;
  int stages = 0;
  bool warpgroups = false;  ///< Whether four warps multiply together, with Hopper's wgmma.
};

struct OpSchedule {
  std::optional<MatmulBlocking> blocking{};  ///< Of a matmul, on a CPU.
  std::optional<Pipeline> pipeline{};        ///< Of a matmul, on a GPU.
  std::optional<ThreadLayout> threads{};     ///< Of a root, on a GPU.
  bool unrolled = false;                     ///< Whether the nest is unrolled, so that it can index registers.

  // Work buffers, which live only as long as the operation's nest.
  int work = kNoBuffer;    ///< Accumulators, the stages of a pipeline, or the lines of a scan or a sort.
  int totals = kNoBuffer;  ///< Partial totals: of each warp, or of each column.
  int packed_rows = kNoBuffer;
  int packed_columns = kNoBuffer;
};

}  // namespace kw::ir
