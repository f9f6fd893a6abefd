// What CUDA C++ has without any header. It comes before a kernel's source.
#pragma once

#include "machine.h"

#define __CUDA_ARCH__ 900
#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define threadIdx stand_in::thread_index
#define blockIdx stand_in::block_index
#define blockDim stand_in::block_size
#define gridDim stand_in::grid_size
#define memcpy __builtin_memcpy
#define KW_STAND_IN "special_instructions.cuh"
#define KW_STAND_IN_WARPGROUPS "warpgroup_instructions.cuh"

extern "C" float fabsf(float), floorf(float), ceilf(float), rintf(float), roundf(float), truncf(float), sqrtf(float),
    copysignf(float, float), fmodf(float, float), fmaf(float, float, float), exp2f(float), expm1f(float), log2f(float),
    logf(float), log1pf(float), sinf(float), cosf(float), erff(float), powf(float, float);
extern "C" double fabs(double), floor(double), ceil(double), rint(double), round(double), trunc(double), sqrt(double),
    copysign(double, double), fmod(double, double), fma(double, double, double), exp(double), log(double), tanh(double),
    exp2(double), expm1(double), log2(double), log1p(double), sin(double), cos(double), erf(double),
    pow(double, double);

// As on a GPU, these lose the sign of a NaN.
#define floorf(x) ((x) == (x) ? floorf(x) : __builtin_nanf(""))
#define ceilf(x) ((x) == (x) ? ceilf(x) : __builtin_nanf(""))

inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline double __dmul_rn(double a, double b) { return a * b; }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fsqrt_rn(float a) { return sqrtf(a); }
inline int __float2int_rn(float x) {
  return x != x ? 0 : x >= 0x1p31f ? __INT_MAX__ : x <= -0x1p31f ? -__INT_MAX__ - 1 : int(rintf(x));
}
inline int __clz(int bits) { return bits == 0 ? 32 : __builtin_clz(bits); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
  unsigned result = 0;
  for (int i = 0; i < 4; ++i)
    result |= unsigned((static_cast<unsigned long>(high) << 32 | low) >> (choices >> 4 * i & 7) * 8 & 255) << 8 * i;
  return result;
}
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __clzll(long long bits) { return bits == 0 ? 64 : __builtin_clzll(bits); }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
inline void* __cvta_global_to_generic(unsigned long address) { return reinterpret_cast<void*>(address); }

inline void __syncthreads() { stand_in::wait_for_block(false); }
inline int __syncthreads_or(int vote) { return stand_in::wait_for_block(vote != 0); }
inline void __nanosleep(unsigned) { stand_in::sleep(); }

// One thread runs at a time.
inline void __threadfence() {}
inline void __threadfence_system() {}
template <class T>
T atomicCAS(T* place, T expected, T next) {
  return __sync_val_compare_and_swap(place, expected, next);
}
inline int atomicExch(int* place, int next) { return __sync_lock_test_and_set(place, next); }
template <class T>
T atomicAdd(T* place, T more) {
  const T old = *place;
  *place = old + more;
  return old;
}

template <class T>
T from_lane(T value, unsigned lane) {
  stand_in::Parcel own{};
  __builtin_memcpy(&own, &value, sizeof value);
  __builtin_memcpy(&value, stand_in::exchange(own) + lane, sizeof value);
  return value;
}
template <class T>
T __shfl_xor_sync(unsigned, T value, int gap) {
  return from_lane(value, threadIdx.x % 32 ^ gap);
}

inline unsigned __ballot_sync(unsigned, int vote) {
  const stand_in::Parcel* all = stand_in::exchange({{vote != 0}});
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= all[lane].words[0] << lane;
  return votes;
}
inline int __any_sync(unsigned lanes, int vote) { return __ballot_sync(lanes, vote) != 0; }
inline void __syncwarp() { stand_in::exchange({}); }

template <class Frame, class Arguments>
void enter(void (*kernel)(Frame, Arguments), void** parameters) {
  Arguments aligned;
  __builtin_memcpy(&aligned, parameters[1], sizeof aligned);
  kernel(*static_cast<Frame*>(parameters[0]), aligned);
}
template <class Frame, class Arguments>
constexpr unsigned long argument_bytes(void (*)(Frame, Arguments)) {
  return sizeof(Arguments);
}
