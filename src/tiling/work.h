// What a tiling record makes each core do, whatever the operator.
#pragma once

#include <functional>

#include "kernwright/plan.h"
#include "target/grid.h"

namespace kw::plan {

using Problems = std::vector<std::string>;

struct Box {
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
};

struct Share {
  int64_t core;
  Box box;
};

/// A buffer of each core, and what the largest load needs of it.
struct BufferUse {
  std::string_view name;
  int64_t needed;
  int64_t bytes;
};

struct Work {
  std::string_view unit;  ///< "block" or "element".
  int64_t rows;
  int64_t columns;
  int64_t cores;                ///< That the target has.
  std::vector<Share> shares{};  ///< None is empty.
  int64_t load_rows = 1;
  int64_t load_columns = 1;
  std::vector<BufferUse> buffers{};
  /// Fields that do not fit the job. Where they make no sense at all, there are no shares.
  Problems faults{};
};

/// Its faults, and every gap, overlap, overrun and overflow up to a few of each.
Problems find_problems(const Work& work);
PlanSummary summarise(const Work& work);
/// Core by core, and within a share row by row.
void for_each_load(const Work& work, const std::function<void(const Box&)>& visit);
std::string draw_svg(const Work& work);

}  // namespace kw::plan
