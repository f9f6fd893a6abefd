// One warp's share of a product, from operands in shared memory. It has Down by Across tiles of 16 by 8 sums. Of each
// tile, a lane holds two neighbours in row lane / 4, and the two that are eight rows further down.
#pragma once

#include "maps.cuh"

namespace kw {

/// An operand's lines are the rows of the first, or the columns of the second. One of the strides is 1.
template <class T, int LineStride, int DepthStride>
struct Panel {
  const T* first;

  KW_INLINE T at(int line, int depth) const { return first[line * LineStride + depth * DepthStride]; }

  /// Of this lane's matrix, which has 8 lines from `line`, and 16 bytes of depth from `depth`.
  KW_INLINE void load(u32 (&to)[4], int line, int depth) const {
    constexpr bool kTransposed = DepthStride != 1;
    const int row = threadIdx.x % 8 * (kTransposed ? DepthStride : LineStride);
    load_matrices<kTransposed>(to, first + line * LineStride + depth * DepthStride + row);
  }
};

template <int Down, int Across, int Depth, class T, class Sum, int... A, int... B>
KW_INLINE void multiply_on_tensor_cores(Sum* sums, Panel<T, A...> a, Panel<T, B...> b) {
  constexpr int kHalf = 16 / sizeof(T);
  const int odd = threadIdx.x / 8 % 2, late = threadIdx.x / 16 % 2;
  KW_UNROLL for (int depth = 0; depth < Depth; depth += 2 * kHalf) {
    u32 rows[Down][4];
    KW_UNROLL for (int m = 0; m < Down; ++m) a.load(rows[m], 16 * m + 8 * odd, depth + kHalf * late);
    KW_UNROLL for (int n = 0; n < Across; n += 2) {
      u32 columns[4];
      b.load(columns, 8 * (n + late), depth + kHalf * odd);
      KW_UNROLL for (int m = 0; m < Down; ++m) {
        multiply_add(T(), sums + 4 * (m * Across + n), rows[m], columns);
        multiply_add(T(), sums + 4 * (m * Across + n + 1), rows[m], columns + 2);
      }
    }
  }
}

template <int Down, int Across, int Depth, class Sum, class A, class B>
KW_INLINE void multiply_in_lanes(Sum* sums, A a, B b) {
  const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  KW_ROLLED for (int depth = 0; depth < Depth; ++depth) {
    KW_UNROLL for (int i = 0; i < 4 * Down * Across; ++i) {
      const Sum x = a.at(i / 4 / Across * 16 + i / 2 % 2 * 8 + row, depth);
      const Sum y = b.at(i / 4 % Across * 8 + i % 2 + column, depth);
      if constexpr (same<Sum, float>)
        sums[i] = fmaf(x, y, sums[i]);
      else
        sums[i] = add(sums[i], mul(x, y));
    }
  }
}

}  // namespace kw
