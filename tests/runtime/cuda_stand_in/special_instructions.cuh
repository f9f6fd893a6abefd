// Takes the place of the inline PTX of backend/cuda/device/instructions.cuh, inside its namespace.
#pragma once

using stand_in::commit_copies, stand_in::shared_memory, stand_in::start_copy;

inline int thread_index() { return threadIdx.x; }
inline i64 opaque(i64 x) { return x; }
inline float widen(f16 x) { return stand_in::widen_half(u32(x)); }
inline f16 nearest_f16(float x) { return f16(x == x ? stand_in::nearest(x, 5, 10, 0x7C00) : 0x7FFF); }
inline bf16 nearest_bf16(float x) { return bf16(x == x ? stand_in::nearest(x, 8, 7, 0x7F80) : 0x7FFF); }
template <class T>
u32 nearest_finite_float8(float x) {
  return x != x ? 0x7F : same<T, f8e4m3> ? stand_in::nearest(x, 4, 3, 0x7E) : stand_in::nearest(x, 5, 2, 0x7B);
}
inline float greater_or_nan(float a, float b) { return a > b || a != a ? a : b; }
inline float lesser_or_nan(float a, float b) { return a < b || a != a ? a : b; }
/// As far off as the instruction may be.
inline float rough_inverse(float x) { return __uint_as_float(__float_as_uint(1 / x) ^ 1); }
inline float normal_exp2(float x) { return x < -126 ? 0 : exp2f(x); }
inline u32 in_shared(const void* pointer) { return static_cast<const char*>(pointer) - shared_memory(); }

template <int Count>
void store_words(void* to, const u32* from) {
  if (reinterpret_cast<u64>(to) % (4 * Count) != 0) __builtin_trap();
  __builtin_memcpy(to, from, 4 * Count);
}

template <int GroupsLeft>
void await_copies() {
  stand_in::await_copies(GroupsLeft);
}

template <bool Transposed>
void load_matrices(u32 (&to)[4], const void* row) {
  stand_in::load_matrices(to, row, Transposed);
}

inline void multiply_add(f16, float* sums, const u32* a, const u32* b) {
  stand_in::multiply_add_halves(sums, a, b, false);
}
inline void multiply_add(bf16, float* sums, const u32* a, const u32* b) {
  stand_in::multiply_add_halves(sums, a, b, true);
}
inline void multiply_add(i8, i32* sums, const u32* a, const u32* b) { stand_in::multiply_add_bytes(sums, a, b); }
