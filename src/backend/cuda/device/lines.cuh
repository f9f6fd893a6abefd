// What the threads of a block, or of a warp, do together: reductions, scans, sorts, and keeping scatters in order.
#pragma once

#include "maps.cuh"

namespace kw {

constexpr u32 kWholeWarp = 0xFFFFFFFF;

enum class Combiner { add, min, max, fmin, fmax, bit_and, bit_or, bit_xor };

template <Combiner How, class T>
KW_INLINE T combine(T a, T b) {
  if constexpr (How == Combiner::add) return add(a, b);
  // These may give the other zero than min and max do, but a reduction never gives -0.
  if constexpr (How == Combiner::min && same<T, float>) return lesser_or_nan(a, b);
  if constexpr (How == Combiner::max && same<T, float>) return greater_or_nan(a, b);
  if constexpr (How == Combiner::min) return min(a, b);
  if constexpr (How == Combiner::max) return max(a, b);
  if constexpr (How == Combiner::fmin) return fmin(a, b);
  if constexpr (How == Combiner::fmax) return fmax(a, b);
  if constexpr (How == Combiner::bit_and) return a & b;
  if constexpr (How == Combiner::bit_or) return a | b;
  if constexpr (How == Combiner::bit_xor) return a ^ b;
}

/// Among each run of so many lanes of a warp, which all get the result.
template <Combiner How, int Lanes, class T>
KW_INLINE T reduce_lanes(T total) {
  KW_UNROLL for (int gap = 1; gap < Lanes; gap *= 2) total = combine<How>(total, __shfl_xor_sync(kWholeWarp, total, gap));
  return total;
}

template <Combiner How, int Warps, class T>
KW_INLINE T reduce_warps(const T* partials) {
  T total = partials[0];
  KW_UNROLL for (int warp = 1; warp < Warps; ++warp) total = combine<How>(total, partials[warp]);
  return total;
}

/// Each run of `Across` threads takes a line, and each of those threads a part of it, which it adds up as `Total`.
template <Combiner How, int Across, class Total, bool Reverse, class T>
KW_INLINE void scan(T* data, int lines, int pitch, int length, T identity, T* room) {
  const int lane = threadIdx.x % (Across < 32 ? Across : 32);
  const int part = (length + Across - 1) / Across | 1;  // odd, so that the parts start in different banks
  const int begin = threadIdx.x % Across * part;
  for (int first = 0; first < lines; first += blockDim.x / Across) {
    const int number = first + threadIdx.x / Across, end = number < lines ? min(begin + part, length) : 0;
    const int origin = number * pitch + (Reverse ? length - 1 : 0), step = Reverse ? -1 : 1;
    Total own = identity;
    for (int i = begin; i < end; ++i) own = combine<How, Total>(own, data[origin + step * i]);
    T total = T(own);
    KW_UNROLL for (int gap = 1; gap < Across && gap < 32; gap *= 2) {
      const T earlier = __shfl_up_sync(kWholeWarp, total, gap);
      if (lane >= gap) total = combine<How>(earlier, total);
    }
    const T neighbours = __shfl_up_sync(kWholeWarp, total, 1);
    T before = lane > 0 ? neighbours : identity;
    if constexpr (Across > 32) {
      if (lane == 31) room[threadIdx.x / 32] = total;
      __syncthreads();
      for (u32 warp = threadIdx.x / Across * (Across / 32); warp < threadIdx.x / 32; ++warp)
        before = combine<How>(room[warp], before);
      __syncthreads();
    }
    own = identity;
    for (int i = begin; i < end; ++i) {
      own = combine<How, Total>(own, data[origin + step * i]);
      data[origin + step * i] = combine<How>(before, T(own));
    }
  }
}

/// For one warp's updates of a scatter: how many earlier lanes have the same place, or -1 for a lane that has none.
KW_INLINE int turn_at(const void* place) {
  const u32 earlier = __match_any_sync(kWholeWarp, reinterpret_cast<u64>(place)) & ((1U << threadIdx.x % 32) - 1);
  return place == nullptr ? -1 : __popc(earlier);
}

/// Also lets each lane see what the others have written.
KW_INLINE bool is_any_left(int turn) {
  __syncwarp();
  return __any_sync(kWholeWarp, turn >= 0) != 0;
}

/// A bitonic network in which every exchange moves the lesser key down, so that a line needs no padding.
template <class T>
KW_INLINE void sort(T* data, int lines, int pitch, int length) {
  const int rounds = length > 1 ? 32 - __clz(length - 1) : 0;
  for (int round = 0; round < rounds; ++round) {
    for (int gap = 1 << round; gap > 0; gap /= 2) {
      for (int pair = threadIdx.x; pair < lines << (rounds - 1); pair += blockDim.x) {
        T* line = data + (pair >> (rounds - 1)) * pitch;
        const int number = pair & ((1 << (rounds - 1)) - 1), low = 2 * number - (number & (gap - 1));
        const int high = gap == 1 << round ? low ^ (2 * gap - 1) : low + gap;
        if (high >= length) continue;
        const T a = line[low], b = line[high];
        line[low] = min(a, b);
        line[high] = max(a, b);
      }
      __syncthreads();
    }
  }
}

}  // namespace kw
