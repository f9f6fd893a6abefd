// A block sorts lines of integers in shared memory, with a bitonic network in which every exchange moves the lesser key
// down. So a line needs no padding: the places past its end hold the greatest key throughout.
#pragma once

#include "lines.cuh"

namespace kw {

/// Round `r` merges runs of 2^r keys. Its first level compares each key with its mirror image in the next run, and the
/// others halve their gap down to 1.
template <class T>
struct SortingNetwork {
  static constexpr int kLevelsInWarp = 5;
  T* data;
  int lines, pitch, length, rounds;

  /// A thread does several levels in its registers. The last has a gap of 2^shift.
  template <int Levels, bool Mirrors>
  KW_INLINE void in_threads(int shift) const {
    constexpr int kKeys = 1 << Levels;
    const int bits = rounds - Levels, within = (1 << shift) - 1;
    KW_ROLLED for (int item = threadIdx.x; item < lines << bits; item += blockDim.x) {
      T* line = data + (item >> bits) * pitch;
      const int number = item & ((1 << bits) - 1), first = (number & ~within) << Levels | (number & within);
      const auto place = [&](int l) { return (Mirrors && l >= kKeys / 2 ? first ^ within : first) + (l << shift); };
      T keys[kKeys];
      KW_LANES(kKeys) keys[l] = place(l) < length ? line[place(l)] : greatest<T>;
      KW_UNROLL for (int gap = kKeys / 2; gap > 0; gap /= 2) {
        KW_LANES(kKeys) {
          if (l & gap) continue;
          const int other = l ^ (Mirrors && gap == kKeys / 2 ? kKeys - 1 : gap);
          const T a = keys[l], b = keys[other];
          keys[l] = min(a, b);
          keys[other] = max(a, b);
        }
      }
      KW_LANES(kKeys) if (place(l) < length) line[place(l)] = keys[l];
    }
    __syncthreads();
  }

  /// Shuffles do the levels whose gaps lie within a warp: all of the first rounds, or the end of a later one.
  template <bool IsFirst>
  KW_INLINE void in_warps() const {
    KW_ROLLED for (int item = threadIdx.x; item / 32 * 32 < lines << rounds; item += blockDim.x) {
      const int line = item >> rounds, place = item & ((1 << rounds) - 1);
      const bool exists = line < lines && place < length;
      T key = exists ? data[line * pitch + place] : greatest<T>;
      KW_UNROLL for (int round = IsFirst ? 0 : kLevelsInWarp - 1; round < kLevelsInWarp; ++round) {
        if (round >= rounds) break;
        KW_UNROLL for (int gap = 1 << round; gap > 0; gap /= 2) {
          const T other = __shfl_xor_sync(kWholeWarp, key, IsFirst && gap == 1 << round ? 2 * gap - 1 : gap);
          key = (other < key) == ((item & gap) == 0) ? other : key;
        }
      }
      if (exists) data[line * pitch + place] = key;
    }
    __syncthreads();
  }

  /// Does the next levels of a round that has so many to go. Gives how many then remain.
  template <bool Mirrors>
  KW_INLINE int advance(int levels) const {
    const int left = max(levels - 3, kLevelsInWarp);
    if (levels - left == 3) in_threads<3, Mirrors>(left);
    if (levels - left == 2) in_threads<2, Mirrors>(left);
    if (levels - left == 1) in_threads<1, Mirrors>(left);
    return left;
  }
};

template <class T>
KW_INLINE void sort(T* data, int lines, int pitch, int length) {
  const SortingNetwork<T> network{data, lines, pitch, length, length > 1 ? 32 - __clz(length - 1) : 0};
  network.template in_warps<true>();
  KW_ROLLED for (int round = network.kLevelsInWarp; round < network.rounds; ++round) {
    int levels = network.template advance<true>(round + 1);
    KW_ROLLED while (levels > network.kLevelsInWarp) levels = network.template advance<false>(levels);
    network.template in_warps<false>();
  }
}

}  // namespace kw
