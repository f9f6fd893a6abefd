// Chooses how a block's threads share the elements of a tile, and writes the loops over them.
#pragma once

#include "backend/cuda/source.h"
#include "ir/ir.h"
#include "target/nvidia.h"

namespace kw::cuda {

/// The most that one instruction moves.
constexpr int64_t kPacketBytes = 16;

/// An element of a tile, or a thread's run of them.
struct Position {
  Expressions index;
  int axis = -1;  ///< That the run lies along, if it is one.
  int lanes = 1;
  std::string count = "1";      ///< Of the lanes that exist; at least one.
  bool is_aligned = true;       ///< Whether the run starts at a multiple of its length.
  std::string slot = "0";       ///< Its place among the thread's elements ...
  std::string line_slot = "0";  ///< ... and that of its line among the thread's lines.
  std::string exists{};         ///< A condition, unless a branch has tested it.

  /// Inside KW_LANES.
  Position lane() const;
};

using ir::ThreadLayout;

/// With runs of up to `lanes` along `axis`. If there are lines enough for all, only `sharing` threads share each.
ThreadLayout layout_of_runs(const Shape& shape, int axis, int lanes, int warps, int sharing = kWarpThreads);
/// The same, but a small tile has shorter runs, so that more threads take part.
ThreadLayout tile_layout(const Shape& shape, int axis, int widest_run, int warps);
/// For copying a tile in packets. A thread has few lines, since each may cost it the load of an index.
ThreadLayout copy_layout(const Shape& shape, int axis, DType dtype, int warps);
/// Of a tile with one element for each line, which the threads of that line all hold.
ThreadLayout line_layout(ThreadLayout layout);
/// The longest run that is worth taking anywhere in a kernel.
int widest_run(const ir::Kernel& kernel);
/// As tensor cores hold the accumulators of a matmul, over the last two axes.
ThreadLayout mma_layout(const Shape& shape, int warps);
/// The same, with the warps of each warpgroup one under another.
ThreadLayout warpgroup_layout(const Shape& shape, int warps);
/// Of a kernel whose layouts have been chosen.
int block_warps(const ir::Kernel& kernel);

/// The part of a matmul that a block holds at once.
inline int64_t block_rows(const ThreadLayout& mma) { return int64_t{mma.warps} / mma.across * mma.tiles_down * 16; }
inline int64_t block_columns(const ThreadLayout& mma) { return int64_t{mma.across} * mma.tiles_across * 8; }
bool takes_one_pass(const ThreadLayout& layout);
/// How many elements one thread holds.
int64_t thread_elements(const ThreadLayout& layout);
/// How many warps share a line, and how many lines the threads have in all, some of which may not exist.
int warps_in_line(const ThreadLayout& layout);
int64_t covered_lines(const ThreadLayout& layout);

struct Visitor {
  std::function<void(const Position&)> inside;
  std::function<void(const Position&)> outside{};  ///< For a run that lies past the extents.
};

/// One of a thread's lines.
struct Line : Position {
  std::string number;    ///< Among the covered lines.
  std::string is_own{};  ///< A condition. Where a tile has one line, the threads without one have its index too.
};

/// Writes the loops over a thread's elements.
class Traversal {
 public:
  enum class Mode : uint8_t {
    rolled,
    unrolled,
    /// Unrolled. Threads that have no line, since there is only one, or no element of a replicated line, visit it too.
    to_registers,
    /// It visits all that is within the capacities, with no branch for the extents. Only the usual version is unrolled.
    filling,
  };

  /// `corner` is where the pass at hand starts, for the accumulators of a matmul.
  Traversal(Source& out, ThreadLayout layout, Expressions extents, Mode mode, Expressions corner = {});

  void runs(const Visitor& visitor) const;

  /// Every thread makes the same trips.
  void lines(const std::function<void(const Line&)>& body) const;
  void runs_of_line(const Line& line, const Visitor& visitor) const;
  /// The same with no branch, whether or not the line exists. A run past the extent has a count of 0 or less.
  void counted_runs_of_line(const Line& line, const std::function<void(const Position&)>& body) const;
  /// The same, but every thread visits in every trip, with the condition that its run exists.
  void steps_of_line(const Line& line, bool backwards, const std::function<void(const Position&)>& body) const;

 private:
  void rows_of_accumulators(const std::function<void(const Line&)>& body) const;
  Unroll unroll() const {
    const bool is_unrolled = layout_.is_mma() || (mode_ == Mode::filling ? out_.is_usual() : mode_ != Mode::rolled);
    return is_unrolled ? Unroll::wholly : Unroll::never;
  }
  std::string extent_of_lines() const;
  /// `body` is also given the condition that the run is within the capacity.
  void trips_of_line(const Line& line, bool backwards,
                     const std::function<void(const Position&, const std::string&)>& body) const;
  std::string is_within(const std::string& index, const std::string& extent, int axis, bool is_within_capacity) const;

  Source& out_;
  ThreadLayout layout_;
  Expressions extents_;
  Mode mode_;
  Expressions corner_;
};

/// Where the accumulators of this thread's warp start within a pass, and its place among the warps that share a line.
std::string first_row(const ThreadLayout& mma);
std::string first_column(const ThreadLayout& mma);
std::string warp_in_line(const ThreadLayout& layout);

}  // namespace kw::cuda
