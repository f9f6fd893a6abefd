// Takes the place of the inline PTX of backend/cuda/device/warpgroups.cuh, inside its namespace.
#pragma once

using stand_in::await_arrivals, stand_in::close_arrivals, stand_in::commit_products, stand_in::expect_bytes,
    stand_in::open_arrivals;

inline u32 warpgroup_index() { return threadIdx.x / 128; }
inline void publish_to_warpgroups() {}

template <int GroupsLeft>
void await_products() {
  stand_in::await_products(GroupsLeft);
}

inline void pin(u32&) {}
template <class Acc>
void begin_products(Acc*) {}
template <class Acc>
void finish_products(Acc*) {
  await_products<0>();
}

template <int Rank>
void start_bulk_copy(void* to, const i64* map, u64* arrivals, const int (&at)[Rank]) {
  stand_in::start_bulk_copy(to, map, arrivals, at, Rank);
}

template <int TransposesA, int TransposesB, class T, int Columns, class Acc>
void start_product(T, Width<Columns>, Acc* sums, u64 a, u64 b) {
  const stand_in::Factor type = same<T, f16> ? stand_in::kHalf : same<T, bf16> ? stand_in::kBfloat16 : stand_in::kByte;
  stand_in::start_product({sums, Columns, type, {a, b}, {TransposesA, TransposesB}});
}

template <int, int TransposesB, class T, int Columns>
void start_product(T, Width<Columns>, float* sums, const u32* a, u64 b) {
  stand_in::start_product(
      {sums, Columns, same<T, f16> ? stand_in::kHalf : stand_in::kBfloat16, {0, b}, {false, TransposesB}}, a);
}
