// Atomics on elements of any type. Each gives the old value, and orders nothing: the caller adds fences.
#pragma once

#include "casts.cuh"

namespace kw {

/// Replaces an element by `next` of it. A narrow one is swapped as part of the word that holds it.
template <class T, class Next>
KW_INLINE T atomic_update(T* place, Next next) {
  const auto swap_within = [&](auto* word, int skipped) {
    for (auto old = *static_cast<volatile decltype(+*word)*>(word);;) {
      auto changed = old;
      T element;
      memcpy(&element, reinterpret_cast<char*>(&old) + skipped, sizeof(T));
      const T replacement = next(element);
      memcpy(reinterpret_cast<char*>(&changed) + skipped, &replacement, sizeof(T));
      const auto found = atomicCAS(word, old, changed);
      if (found == old) return element;
      old = found;
    }
  };
  if constexpr (sizeof(T) == 8) {
    return swap_within(reinterpret_cast<u64*>(place), 0);
  } else {
    const int skipped = reinterpret_cast<u64>(place) % 4;
    return swap_within(reinterpret_cast<u32*>(reinterpret_cast<char*>(place) - skipped), skipped);
  }
}

/// For types of 32 or 64 bits, which have an instruction.
template <class T>
KW_INLINE T atomic_add(T* place, T value) {
  if constexpr (same<T, i64>)
    return T(atomicAdd(reinterpret_cast<u64*>(place), u64(value)));
  else
    return atomicAdd(place, value);
}

}  // namespace kw
