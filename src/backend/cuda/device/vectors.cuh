// A thread's run of neighbouring elements, of which the first `count` exist.
#pragma once

#include "instructions.cuh"

namespace kw {

/// A run as the widest instructions move it. Were its parts the lanes, the compiler would take narrow ones apart and
/// join them again, even to pass them on.
template <class T, int Lanes>
struct alignas(Lanes * sizeof(T) < 4    ? 4
               : Lanes * sizeof(T) < 16 ? Lanes * sizeof(T)
                                        : 16) Packet {
  typedef u32 __attribute__((may_alias)) Word;
  Word words[(Lanes * sizeof(T) + 3) / 4];

  static KW_INLINE bool fits(const T* address) { return reinterpret_cast<u64>(address) % alignof(Packet) == 0; }
};

/// Whether an address, and so every multiple of `steps` elements from it, is a multiple of so many lanes.
template <int Lanes, class T>
KW_INLINE bool is_aligned(const T* address, i64 steps) {
  return (reinterpret_cast<u64>(address) | u64(steps) * sizeof(T)) % (Lanes * sizeof(T)) == 0;
}

/// The place of an element in a swizzled matrix with so many lines: see ir::kSwizzleBytes.
template <class T, int Lines>
KW_INLINE u32 swizzle(u32 line, u32 along) {
  constexpr u32 kStrip = 128 / sizeof(T), kPacket = 16 / sizeof(T);
  return (along / kStrip * Lines + line) * kStrip + (along % kStrip ^ line % 8 * kPacket);
}

// Without a count, a run is whole and aligned.

template <class T, int Lanes>
KW_INLINE void load(T (&to)[Lanes], const T* from) {
  if constexpr (sizeof to >= 4) {
    const Packet<T, Lanes> packet = *reinterpret_cast<const Packet<T, Lanes>*>(from);
    memcpy(to, packet.words, sizeof to);
  } else {
    KW_LANES(Lanes) to[l] = from[l];
  }
}

template <class T, int Lanes>
KW_INLINE void load(T (&to)[Lanes], const T* from, int count) {
  if (count == Lanes && Packet<T, Lanes>::fits(from)) return load(to, from);
  KW_LANES(Lanes) to[l] = l < count ? from[l] : T();
}

template <class T, int Lanes>
KW_INLINE void store(T* to, const T (&from)[Lanes]) {
  if constexpr (constexpr int kAtOnce = alignof(Packet<T, Lanes>) / 4; sizeof from >= 4) {
    u32 words[sizeof from / 4];
    memcpy(words, from, sizeof from);
    KW_LANES(sizeof from / 4 / kAtOnce)
    store_words<kAtOnce>(reinterpret_cast<u32*>(to) + l * kAtOnce, words + l * kAtOnce);
  } else {
    KW_LANES(Lanes) to[l] = from[l];
  }
}

template <class T, int Lanes>
KW_INLINE void store(T* to, const T (&from)[Lanes], int count) {
  if (count == Lanes && Packet<T, Lanes>::fits(to)) return store(to, from);
  KW_LANES(Lanes) if (l < count) to[l] = from[l];
}

/// Fills 16 bytes of shared memory with `count` elements of global memory and then zeros, by the next await_copies.
template <class T>
KW_INLINE void fetch(T* to, const T* from, int count) {
  constexpr int kLanes = 16 / sizeof(T);
  if (count % kLanes == 0 && Packet<T, kLanes>::fits(from)) return start_copy(to, from, count > 0);
  KW_ROLLED for (int l = 0; l < kLanes; ++l) to[l] = l < count ? from[l] : T();
}

}  // namespace kw
