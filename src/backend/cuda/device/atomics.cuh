// Atomics on elements of any type. Each gives the old value, and orders nothing: the caller adds fences.
#pragma once

#include "casts.cuh"

namespace kw {

/// Replaces an element by `next` of it. A narrow one is swapped as part of the word that holds it.
template <class Word, class T, class Next>
KW_INLINE T swap_within(T* place, Next next) {
  const int skipped = reinterpret_cast<u64>(place) % sizeof(Word), shift = 8 * skipped;
  const Word mask = Word(-1) >> 8 * (sizeof(Word) - sizeof(T)) << shift;
  Word* word = reinterpret_cast<Word*>(reinterpret_cast<char*>(place) - skipped);
  // With a memcpy at an offset in place of these shifts, NVRTC never ends.
  for (Word old = *static_cast<volatile Word*>(word);;) {
    const T element = bitcast<T>(old >> shift);
    const Word found = atomicCAS(word, old, (old & ~mask) | (bitcast<Word>(next(element)) << shift & mask));
    if (found == old) return element;
    old = found;
  }
}

template <class T, class Next>
KW_INLINE T atomic_update(T* place, Next next) {
  if constexpr (sizeof(T) == 8)
    return swap_within<u64>(place, next);
  else
    return swap_within<u32>(place, next);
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
