// What is decided before any text is written: how threads share each loop nest, and where each stored tile lives.
#pragma once

#include <array>

#include "backend/cuda/thread_layout.h"
#include "passes/schedule.h"

namespace kw::cuda {

/// The last two are in global memory: a block's own, for what shared memory has no room for, and the grid's, for tiles
/// that are made outside parallel loops.
enum class Space : uint8_t { registers, shared, block, grid };

struct Home {
  DType dtype;
  int64_t elements;  ///< In registers, those of one thread.
  passes::Lifetime life;
  Space space = Space::shared;
  Shape strides{};
  int64_t offset = 0;

  int64_t bytes() const { return round_up(elements * size_of(dtype), 128); }
};

/// A matmul's operands pass through a ring of stages in shared memory, a chunk of their K at a time.
struct Pipeline {
  struct Panel {
    bool is_read_along_k;
    int64_t line_stride;
    int64_t k_stride;
    int64_t elements;
  };

  DType dtype = f32;
  int64_t k = 0;
  int stages = 0;
  std::array<Panel, 2> panels{};

  bool uses_tensor_cores() const { return dtype == f16 || dtype == bf16 || dtype == i8; }
  int64_t stage_elements() const { return panels[0].elements + panels[1].elements; }
};

struct Nest {
  ThreadLayout layout;
  bool uses_registers = false;
  const ir::Op* matmul = nullptr;
  Pipeline pipeline{};
  /// Homes that last only as long as the nest: a matmul's ring or the lines of a scan or sort, and a total for each
  /// warp.
  std::optional<size_t> work{}, totals{};
};

struct Plan {
  Plan(const ir::Kernel& kernel, const TargetInfo& target);

  /// For a tile of this shape that is not a matmul's.
  ThreadLayout layout_along(const Shape& shape, int axis) const;

  passes::Schedule schedule;
  int widest_run = 8;
  std::vector<Home> homes;  ///< One for each of the schedule's buffers, and then those of nests.
  std::unordered_map<const ir::Op*, Nest> nests;
  std::map<Space, int64_t> bytes;
};

// The steps, in order.
void choose_axes(const ir::Kernel& kernel, passes::Schedule& schedule);
void plan_nests(const ir::Kernel& kernel, const TargetInfo& target, Plan& plan);
void choose_registers(const ir::Kernel& kernel, Plan& plan);
void place_homes(const ir::Kernel& kernel, const TargetInfo& target, Plan& plan);

}  // namespace kw::cuda
