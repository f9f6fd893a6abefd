// What blocks do together: wait between a kernel's phases, report its first fault, and print.
#pragma once

#include "maps.cuh"
#include "runtime/cuda/frame.h"

namespace kw {

using cuda::Control;
using cuda::Frame;

template <int Count, int Alignment = 8>
struct alignas(Alignment) Arguments {
  i64 at[Count];
};

template <class T>
KW_INLINE T* global(i64 address) {
  return static_cast<T*>(__cvta_global_to_generic(address));
}

/// Loops count trips rather than indices, which could overflow at the last step.
KW_INLINE i64 trips(i64 begin, i64 end, i64 step) {
  const u64 count = begin < end ? (u64(end) - u64(begin) - 1) / u64(max(step, 1LL)) + 1 : 0;
  return i64(min(count, u64(greatest<i64>)));
}

/// Renumbers the trips of two loops, so that those which run at once lie in a band of a few of the outer one's.
KW_INLINE void in_bands(i64& outer, i64& inner, i64 outer_trips, i64 inner_trips) {
  constexpr i64 kBand = 8;
  const i64 first = outer / kBand * kBand, width = min(outer_trips - first, kBand);
  const u64 place = (outer - first) * inner_trips + inner;
  inner = place / width;
  outer = first + place % width;
}

/// Whether a window lies within an axis.
KW_INLINE bool is_inside(i64 offset, i64 extent, i64 size) { return offset >= 0 && extent <= size - offset; }

/// Of numbers that are not negative. It stops at the greatest.
KW_INLINE i64 saturating_mul(i64 a, i64 b) {
  return __umul64hi(a, b) != 0 || mul(a, b) < 0 ? greatest<i64> : mul(a, b);
}

/// Not inlined, so that checks stay small.
__device__ __noinline__ void fail(i64 control, i64 report, i64 phase, i64 task, int site, i64 a = 0, i64 b = 0,
                                  i64 c = 0, i64 d = 0, i64 e = 0, i64 f = 0, i64 g = 0) {
  volatile cuda::Fault& first = global<Control>(control)->fault;
  int* lock = &global<Control>(control)->fault.lock;
  while (atomicCAS(lock, 0, 1) != 0) __nanosleep(100);
  __threadfence();
  if (first.site == 0 || phase < first.phase || (phase == first.phase && task < first.task)) {
    volatile cuda::Fault& shown = *global<cuda::Fault>(report);
    shown.phase = phase;
    shown.values[0] = a;
    shown.values[1] = b;
    shown.values[2] = c;
    shown.values[3] = d;
    shown.values[4] = e;
    shown.values[5] = f;
    shown.values[6] = g;
    shown.site = site;
    first.phase = phase;
    first.task = task;
    __threadfence();  // those who see the site go on to read the phase
    first.site = site;
  }
  __threadfence_system();
  atomicExch(lock, 0);
}

KW_INLINE bool has_any_failed(const Frame& frame) {
  const volatile cuda::Fault& fault = global<Control>(frame.control)->fault;
  return fault.site != 0;
}

/// Ends a phase in all blocks, and gives whether to go on. A block that has failed may never arrive.
KW_INLINE bool grid_barrier(const Frame& frame, i64& phase) {
  __syncthreads();
  bool has_failed = false;
  if (threadIdx.x == 0) {
    volatile Control& control = *global<Control>(frame.control);
    __threadfence();
    // All the blocks together add the highest bit, so nothing needs clearing between launches.
    constexpr u64 kHighest = 1ULL << 63;
    const u64 share = blockIdx.x == 0 ? kHighest - (gridDim.x - 1) : 1;
    const u64 before = atomicAdd(&global<Control>(frame.control)->arrivals, share);
    // Thousands of blocks may be looking, and must leave the word to those that are still arriving.
    for (bool is_over = false; !is_over && !has_failed;) {
      for (int look = 0; look < 8 && !(is_over = (control.arrivals ^ before) >= kHighest); ++look)
        __nanosleep(gridDim.x / 4);
      __threadfence();
      if (control.fault.site != 0) {
        __threadfence();
        has_failed = control.fault.phase <= phase;  // not one of the next, where this block may hold an earlier task
      }
    }
  }
  ++phase;
  return __syncthreads_or(has_failed) == 0;
}

/// For one thread. `head` is the site and the sizes.
template <int Count>
KW_INLINE void print(const Frame& frame, const i64 (&head)[Count], const void* data, i64 bytes) {
  const u64 length = sizeof head + (bytes + 7) / 8 * 8;
  const u64 start = atomicAdd(&global<Control>(frame.control)->printed, length);
  if (start + length > u64(frame.log.bytes)) return;
  i64* entry = global<i64>(frame.log.address + start);
  for (int i = 0; i < Count; ++i) entry[i] = head[i];
  for (i64 i = 0; i < bytes; ++i) reinterpret_cast<char*>(entry + Count)[i] = static_cast<const char*>(data)[i];
}

}  // namespace kw
