// The search that shares a 2-D job among cores, and cuts a share into loads. Ascend tiling and CPU launches both use
// it. It is all in this header so that generated code can be linked with it alone.
#pragma once

#include <algorithm>
#include <cstdint>

namespace kw {

/// How a job may be cut. It counts in any units, such as blocks or elements. Every size is at least 1.
struct GridJob {
  int64_t rows;
  int64_t columns;
  int64_t column_granule = 1;     ///< A part's width is a multiple of this.
  int64_t most_rows = INT64_MAX;  ///< In one part.
  int64_t row_overhead = 0;       ///< What a core pays, in columns, for each row that it starts.
};

/// `down` by `across` parts, each at most `rows` by `columns`.
struct Grid {
  int64_t down = 0;
  int64_t across = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

/// Division of positive numbers, rounding up, that cannot overflow.
constexpr int64_t part_count(int64_t total, int64_t length) { return (total - 1) / length + 1; }

/// The smallest equal parts that cover the job in at most `down` by `across`.
constexpr Grid even_grid(const GridJob& job, int64_t down, int64_t across) {
  const int64_t rows = part_count(job.rows, down);
  const int64_t columns = part_count(part_count(job.columns, across), job.column_granule) * job.column_granule;
  return {part_count(job.rows, rows), part_count(job.columns, columns), rows, columns};
}

/// The grid of at most `cores` parts whose largest is the least work. Of equals, the one with the longest rows.
constexpr Grid best_core_grid(const GridJob& job, int64_t cores) {
  __extension__ using Wide = __int128;
  Grid best;
  Wide least = 0;
  for (int64_t down = std::min(cores, job.rows); down > 0; --down) {
    const Grid grid = even_grid(job, down, cores / down);
    const Wide work = Wide{grid.rows} * (std::min(grid.columns, job.columns) + job.row_overhead);
    if (grid.rows > job.most_rows || (best.down > 0 && work >= least)) continue;
    best = grid;
    least = work;
  }
  return best;
}

/// The grid of the fewest parts of at most `most_columns` and `most_area`, which both allow one granule.
constexpr Grid best_load_grid(const GridJob& job, int64_t most_columns, int64_t most_area) {
  Grid best;
  const int64_t most_rows = std::min({job.rows, job.most_rows, most_area / job.column_granule});
  // Of the heights that need the same number of parts, only the least is tried.
  for (int64_t down = part_count(job.rows, most_rows);;) {
    const int64_t rows = part_count(job.rows, down);
    const int64_t widest = std::min(most_columns, most_area / rows) / job.column_granule * job.column_granule;
    const Grid grid = even_grid(job, down, part_count(job.columns, widest));
    if (best.down == 0 || grid.down * grid.across <= best.down * best.across) best = grid;
    if (rows == 1 || grid.across == 1) return best;
    down = part_count(job.rows, rows - 1);
  }
}

/// Into how many parts, up to `most`, each of a parallel loop's `tasks` is best cut for `threads`.
constexpr int64_t task_count_for_threads(int64_t tasks, int64_t most, int64_t threads) {
  constexpr int64_t kOverheadsInTask = 32;  // what each part repeats, as a share of a whole task in attention
  return best_core_grid({std::max<int64_t>(tasks, 1), most * kOverheadsInTask, kOverheadsInTask, INT64_MAX, most},
                        threads)
      .across;
}

}  // namespace kw
