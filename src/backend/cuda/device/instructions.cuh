// The types of elements, and every instruction that CUDA C++ has no name for.
#pragma once

#define KW_INLINE __device__ __forceinline__
// NVRTC 13.0 can take exponential time over many copies of long sequences of shifts and ors.
#define KW_CALLED __device__ __noinline__
#define KW_UNROLL _Pragma("unroll")
#define KW_ROLLED _Pragma("unroll 1")
// So that several of a thread's loads are under way at once.
#define KW_BY_EIGHTS _Pragma("unroll 8")
#define KW_LANES(count) KW_UNROLL for (int l = 0; l < (count); ++l)

namespace kw {

using flag = unsigned char;
using i8 = signed char;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
enum class f16 : unsigned short {};
enum class bf16 : unsigned short {};
enum class f8e4m3 : unsigned char {};
enum class f8e5m2 : unsigned char {};
enum class hif8 : unsigned char {};

template <class A, class B>
inline constexpr bool same = false;
template <class A>
inline constexpr bool same<A, A> = true;

#ifdef KW_STAND_IN  // the tests run kernels without a GPU
#include KW_STAND_IN
#else

KW_INLINE char* shared_memory() {
  extern __shared__ __align__(1024) char memory[];
  return memory;
}

/// Where registers are short, this hides that it never changes. Otherwise all indices are kept through every loop.
KW_INLINE int thread_index() {
  int index = threadIdx.x;
#if KW_LEAST_BLOCKS == 1
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  __builtin_assume(index >= 0 && index < 1024);
#endif
  return index;
}

/// Hides how a number was computed.
KW_INLINE i64 opaque(i64 x) {
  asm("" : "+l"(x));
  return x;
}

KW_INLINE float widen(f16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(static_cast<unsigned short>(x)));
  return wide;
}

KW_INLINE f16 nearest_f16(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return f16(bits);
}

KW_INLINE bf16 nearest_bf16(float x) {
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bf16(bits);
}

#if __CUDA_ARCH__ >= 890
/// Infinities become the largest number too.
template <class T>
KW_INLINE u32 nearest_finite_float8(float x) {
  unsigned short pair;
  if constexpr (same<T, f8e4m3>)
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0f), "f"(x));
  else
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0f), "f"(x));
  return pair;
}
#endif

/// Either is NaN if one of its operands is.
KW_INLINE float greater_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
KW_INLINE float lesser_or_nan(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

/// Within one unit in the last place, for a normal number.
KW_INLINE float rough_inverse(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
/// Exact for integers. A subnormal result becomes 0.
KW_INLINE float normal_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

KW_INLINE u32 in_shared(const void* pointer) { return static_cast<u32>(__cvta_generic_to_shared(pointer)); }

#define KW_STORE(space, address)                                                                                    \
  if constexpr (Count == 1)                                                                                         \
    asm volatile("st." space ".b32 [%0], %1;" ::address, "r"(from[0]) : "memory");                                  \
  else if constexpr (Count == 2)                                                                                    \
    asm volatile("st." space ".v2.b32 [%0], {%1, %2};" ::address, "r"(from[0]), "r"(from[1]) : "memory");           \
  else                                                                                                              \
    asm volatile("st." space ".v4.b32 [%0], {%1, %2, %3, %4};" ::address, "r"(from[0]), "r"(from[1]), "r"(from[2]), \
                 "r"(from[3])                                                                                       \
                 : "memory")

/// NVIDIA's compiler would split a plain store of several elements. It does know which memory `to` is in.
template <int Count>
KW_INLINE void store_words(void* to, const u32* from) {
  if (__isShared(to)) {
    KW_STORE("shared", "r"(in_shared(to)));
  } else {
    KW_STORE("global", "l"(__cvta_generic_to_global(to)));
  }
}

/// Starts to fill 16 bytes of shared memory from global memory, or with zeros. The instruction can also take fewer
/// bytes, but compute-sanitizer counts that as a read of all 16.
KW_INLINE void start_copy(void* to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(in_shared(to)),
               "l"(__cvta_generic_to_global(from)), "r"(exists ? 16 : 0)
               : "memory");
}

KW_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int GroupsLeft>
KW_INLINE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(GroupsLeft) : "memory");
}

/// Four matrices of 8 by 8 halves. Each lane names one row of 16 bytes.
template <bool Transposed>
KW_INLINE void load_matrices(u32 (&to)[4], const void* row) {
  if constexpr (Transposed)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(in_shared(row))
                 : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(in_shared(row))
                 : "memory");
}

/// Adds a product of 16 rows and 8 columns, 32 bytes deep, to four accumulators in each lane.
#define KW_MMA(T, Sum, shape_and_types, kind)                                                                 \
  KW_INLINE void multiply_add(T, Sum* acc, const u32* a, const u32* b) {                                      \
    asm volatile("mma.sync.aligned." shape_and_types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
                 : kind(acc[0]), kind(acc[1]), kind(acc[2]), kind(acc[3])                                     \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                         \
  }
KW_MMA(f16, float, "m16n8k16.row.col.f32.f16.f16.f32", "+f")
KW_MMA(bf16, float, "m16n8k16.row.col.f32.bf16.bf16.f32", "+f")
KW_MMA(i8, i32, "m16n8k32.row.col.s32.s8.s8.s32", "+r")

#endif

}  // namespace kw
