// One warp's share of a matmul, from operands in shared memory. It has Down by Across tiles of 16 by 8 accumulators. Of
// each tile, a lane holds two neighbours in row lane / 4, and the two that are eight rows further down.
#pragma once

#include "maps.cuh"
#include "vectors.cuh"
#include "warpgroups.cuh"

namespace kw {

/// Writes byte `column` of four packets as one word.
KW_INLINE void store_column(i8* to, const u32 (&packets)[4][4], int column) {
  const int word = column / 4, pair = column % 4 < 2 ? 0x5140 : 0x7362;
  const u32 low = __byte_perm(packets[0][word], packets[1][word], pair),
            high = __byte_perm(packets[2][word], packets[3][word], pair);
  const u32 both = __byte_perm(low, high, column % 2 == 0 ? 0x5410 : 0x7632);
  store_words<1>(to, &both);
}

/// An operand's lines are the rows of the first, or the columns of the second. One of the strides is 1.
template <class T, int LineStride, int KStride>
struct Panel {
  using Element = T;
  const T* first;

  KW_INLINE T at(int line, int k) const { return first[line * LineStride + k * KStride]; }

  /// Of this lane's matrix, which has 8 lines from `line`, and 16 bytes of K from `k`.
  KW_INLINE void load(u32 (&to)[4], int line, int k) const {
    constexpr bool kTransposed = KStride != 1;
    const int row = threadIdx.x % 8 * (kTransposed ? KStride : LineStride);
    load_matrices<kTransposed>(to, first + line * LineStride + k * KStride + row);
  }
};

/// The same in a swizzled matrix, whose own lines are the operand's or else its steps in K.
template <class T, int Lines, bool AlongK>
struct SwizzledPanel {
  using Element = T;
  static constexpr bool kTransposed = !AlongK;
  const T* matrix;
  int first_line, first_k;

  KW_INLINE u32 place(int line, int k) const {
    return AlongK ? swizzle<T, Lines>(line, k) : swizzle<T, Lines>(k, line);
  }

  KW_INLINE void load(u32 (&to)[4], int line, int k) const {
    const int row = threadIdx.x % 8;
    load_matrices<kTransposed>(
        to, matrix + place(first_line + line + (AlongK ? row : 0), first_k + k + (AlongK ? 0 : row)));
  }

  /// As wgmma takes it: an address, the bytes from strip to strip and from 8 lines to the next, and the swizzle.
  KW_INLINE u64 operand(int line, int k) const {
    constexpr u32 kPacket = 16 / sizeof(T);
    const u32 first = in_shared(matrix) / 16 + place(first_line + line, 0) / kPacket + (Lines * 128 / 16 << 16);
    return u64(1024 / 16 | 1U << 30) << 32 | first + place(0, first_k + k) / kPacket;
  }
};

#ifdef KW_WARPGROUPS
/// A first operand in registers, from some step in K.
template <class T>
struct RegisterPanel {
  using Element = T;
  static constexpr bool kTransposed = false;
  const u32* words;

  KW_INLINE const u32* operand(int /*line*/, int k) const { return words + k / 4; }
};

/// A tile of 16-bit elements that lies in registers as accumulators do. Its pairs are what wgmma takes.
template <class T, int K>
struct Fragments {
  u32 words[K / 4];

  KW_INLINE Fragments(const T* elements, int extent) {
    KW_LANES(K / 4) words[l] = u32(elements[2 * l]) | u32(elements[2 * l + 1]) << 16;
    if (extent < K) {
      const int left = extent - thread_index() % 4 * 2;
      KW_LANES(K / 4) words[l] &= left > l / 2 * 8 + 1 ? ~0U : left > l / 2 * 8 ? 0xFFFF : 0;
    }
    KW_LANES(K / 4) pin(words[l]);
  }
  KW_INLINE RegisterPanel<T> from(int k) const { return {words + k / 4}; }
};

/// Starts to add a product of 64 rows by so many columns to a warpgroup's accumulators.
template <int Columns, int K, class Acc, class A, class B>
KW_INLINE void multiply_in_warpgroup(Acc* acc, A a, B b) {
  using T = typename A::Element;
  constexpr int kFirst = Columns == 192 ? 128 : Columns;
  KW_UNROLL for (int k = 0; k < K; k += 32 / sizeof(T)) {
    start_product<A::kTransposed, B::kTransposed>(T(), Width<kFirst>(), acc, a.operand(0, k), b.operand(0, k));
    if constexpr (kFirst < Columns)
      start_product<A::kTransposed, B::kTransposed>(T(), Width<Columns - kFirst>(), acc + kFirst / 2, a.operand(0, k),
                                                    b.operand(kFirst, k));
  }
}
#endif

template <int Down, int Across, int K, class Acc, class A, class B>
KW_INLINE void multiply_on_tensor_cores(Acc* acc, A a, B b) {
  using T = typename A::Element;
  constexpr int kHalf = 16 / sizeof(T);
  const int odd = threadIdx.x / 8 % 2, late = threadIdx.x / 16 % 2;
  KW_UNROLL for (int k = 0; k < K; k += 2 * kHalf) {
    u32 rows[Down][4];
    KW_UNROLL for (int m = 0; m < Down; ++m) a.load(rows[m], 16 * m + 8 * odd, k + kHalf * late);
    KW_UNROLL for (int n = 0; n < Across; n += 2) {
      u32 columns[4];
      b.load(columns, 8 * (n + late), k + kHalf * odd);
      KW_UNROLL for (int m = 0; m < Down; ++m) {
        multiply_add(T(), acc + 4 * (m * Across + n), rows[m], columns);
        multiply_add(T(), acc + 4 * (m * Across + n + 1), rows[m], columns + 2);
      }
    }
  }
}

template <int Down, int Across, int K, class Acc, class A, class B>
KW_INLINE void multiply_in_lanes(Acc* acc, A a, B b) {
  const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  const auto step = [&](int k) {
    KW_UNROLL for (int i = 0; i < 4 * Down * Across; ++i) {
      const Acc x = a.at(i / 4 / Across * 16 + i / 2 % 2 * 8 + row, k);
      const Acc y = b.at(i / 4 % Across * 8 + i % 2 + column, k);
      if constexpr (same<Acc, float>)
        acc[i] = fmaf(x, y, acc[i]);
      else if constexpr (same<Acc, double>)
        acc[i] = ::fma(x, y, acc[i]);
      else
        acc[i] = add(acc[i], mul(x, y));
    }
  };
  if constexpr (Down * Across <= 4) {
    KW_BY_EIGHTS for (int k = 0; k < K; ++k) step(k);
  } else {
    KW_ROLLED for (int k = 0; k < K; ++k) step(k);
  }
}

}  // namespace kw
