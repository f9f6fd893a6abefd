// What the parts of chunk_cat, and its tiling plans, share.
#pragma once

#include "kernwright/ops.h"

namespace kw::ops {

/// Where each input goes in the output, seen as a matrix. Errors name the setting at fault.
struct ChunkCatGeometry {
  ChunkCatGeometry(const std::vector<Shape>& shapes, int64_t dim, int64_t num_chunks);

  struct Input {
    int64_t length;  ///< Its elements from `dim` on.
    int64_t width;   ///< Of one chunk.
    int64_t first_column;
  };

  int64_t dim;  ///< Counted from the front.
  int64_t chunks;
  Shape out;
  int64_t rows;
  int64_t columns = 0;
  std::vector<Input> inputs;
};

/// Takes the inputs with `rank` axes each, the table of segments, and `y` as [leading, chunks, columns].
Kernel chunk_cat_kernel(DType x, DType y, int rank);

}  // namespace kw::ops
