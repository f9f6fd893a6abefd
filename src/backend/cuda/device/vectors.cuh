// A thread's run of neighbouring elements, of which the first `count` exist.
#pragma once

#include "instructions.cuh"

namespace kw {

/// What one instruction moves.
template <class T, int Lanes>
struct alignas(Lanes * sizeof(T) < 16 ? Lanes * sizeof(T) : 16) Packet {
  T at[Lanes];

  static KW_INLINE bool fits(const T* address) { return reinterpret_cast<u64>(address) % alignof(Packet) == 0; }
};

template <class T, int Lanes>
KW_INLINE void load(T (&to)[Lanes], const T* from, int count) {
  if (count == Lanes && Packet<T, Lanes>::fits(from)) {
    const Packet<T, Lanes> packet = *reinterpret_cast<const Packet<T, Lanes>*>(from);
    KW_LANES(Lanes) to[l] = packet.at[l];
  } else {
    KW_LANES(Lanes) to[l] = l < count ? from[l] : T();
  }
}

template <class T, int Lanes>
KW_INLINE void store(T* to, const T (&from)[Lanes], int count) {
  if constexpr (constexpr int kAtOnce = alignof(Packet<T, Lanes>) / 4; kAtOnce > 0) {
    if (count == Lanes && Packet<T, Lanes>::fits(to)) {
      u32 words[sizeof from / 4];
      memcpy(words, from, sizeof from);
      KW_LANES(sizeof from / 4 / kAtOnce)
      store_words<kAtOnce>(reinterpret_cast<u32*>(to) + l * kAtOnce, words + l * kAtOnce);
      return;
    }
  }
  KW_LANES(Lanes) if (l < count) to[l] = from[l];
}

/// Fills 16 bytes of shared memory with `count` elements of global memory and then zeros, by the next await_copies.
template <class T>
KW_INLINE void fetch(T* to, const T* from, int count) {
  constexpr int kLanes = 16 / sizeof(T);
  if (Packet<T, kLanes>::fits(from)) return start_copy(to, from, count * sizeof(T));
  KW_ROLLED for (int l = 0; l < kLanes; ++l) to[l] = l < count ? from[l] : T();
}

template <class T>
KW_INLINE void clear_packet(T* to) {
  const u32 zeros[4] = {};
  store_words<4>(to, zeros);
}

}  // namespace kw
