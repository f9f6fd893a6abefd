// What the threads of a block, or of a warp, do together: reductions, scans, and keeping scatters in order.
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
  KW_UNROLL for (int gap = 1; gap < Lanes; gap *= 2) total =
      combine<How>(total, __shfl_xor_sync(kWholeWarp, total, gap));
  return total;
}

template <Combiner How, int Warps, class T>
KW_INLINE T reduce_warps(const T* partials) {
  T total = partials[0];
  KW_UNROLL for (int warp = 1; warp < Warps; ++warp) total = combine<How>(total, partials[warp]);
  return total;
}

/// One step of a scan, in which each of `Across` threads has a run of the line. `carry` is the total of the steps
/// before. `room` has two elements for each warp, and steps take turns with them, so that one barrier is enough.
template <Combiner How, int Across, bool Reverse, class T, int Lanes, class Total>
KW_INLINE void scan_step(T (&run)[Lanes], Total& carry, T identity, T* room, int& turn) {
  constexpr int kInWarp = Across < 32 ? Across : 32, kWarps = Across / kInWarp, kFlip = Reverse ? Lanes - 1 : 0;
  KW_UNROLL for (int l = 1; l < Lanes; ++l) run[l ^ kFlip] = combine<How>(run[l - 1 ^ kFlip], run[l ^ kFlip]);
  // By exchanging with the other half of ever longer runs of lanes, each also learns the total of all.
  const int place = Reverse ? ~threadIdx.x % Across : threadIdx.x % Across;
  T total = run[Lanes - 1 ^ kFlip], before = identity;
  KW_UNROLL for (int gap = 1; gap < kInWarp; gap *= 2) {
    const T other = __shfl_xor_sync(kWholeWarp, total, gap);
    if (place & gap) before = combine<How>(other, before);
    total = combine<How>(total, other);
  }
  if constexpr (kWarps > 1) {
    T* totals = room + (threadIdx.x / Across * 2 + (turn ^= 1)) * kWarps;
    if (place % 32 == 0) totals[place / 32] = total;
    __syncthreads();
    T earlier = total = identity;
    KW_UNROLL for (int warp = 0; warp < kWarps; ++warp) {
      if (warp == place / 32) earlier = total;
      total = combine<How>(total, totals[warp]);
    }
    before = combine<How>(earlier, before);
  }
  before = T(combine<How, Total>(carry, before));
  KW_LANES(Lanes) run[l] = combine<How>(before, run[l]);
  carry = combine<How, Total>(carry, total);
}

/// For one warp's updates of a scatter: how many earlier lanes may have the same place, or -1 for a lane that has none.
/// Votes on a hash are quicker than __match_any_sync, whose time grows with the number of different places.
KW_INLINE int turn_at(const void* place) {
  const u32 hash = u32(reinterpret_cast<u64>(place)) * 0x9E3779B1;
  u32 earlier = __ballot_sync(kWholeWarp, place != nullptr) & ((1U << threadIdx.x % 32) - 1);
  KW_UNROLL for (int bit = 20; bit < 32; ++bit) {
    const bool is_set = hash >> bit & 1;
    earlier &= __ballot_sync(kWholeWarp, is_set) ^ (is_set ? 0 : kWholeWarp);
  }
  return place == nullptr ? -1 : __popc(earlier);
}

/// Also lets each lane see what the others have written.
KW_INLINE bool is_any_left(int turn) {
  __syncwarp();
  return __any_sync(kWholeWarp, turn >= 0) != 0;
}

}  // namespace kw
