// Hopper's wgmma, with which four warps multiply operands in shared memory while their threads go on, and the copy
// engine (TMA) that brings those there.
#pragma once

#include "instructions.cuh"

#ifdef KW_WARPGROUPS
namespace kw {

template <int Columns>
struct Width {};

#ifdef KW_STAND_IN
#include KW_STAND_IN_WARPGROUPS
#else

/// The shuffle shows the compiler that a warp's lanes agree, so that descriptors stay in its uniform registers.
KW_INLINE u32 warpgroup_index() { return __shfl_sync(0xFFFFFFFF, threadIdx.x / 128, 0); }

/// Before the barrier after which warpgroups read what this thread has written.
KW_INLINE void publish_to_warpgroups() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

KW_INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int GroupsLeft>
KW_INLINE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(GroupsLeft) : "memory");
}

/// The compiler does not know that a product goes on, so this keeps it from moving a register's use past here.
KW_INLINE void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
template <class Word>
KW_INLINE void pin(Word& word) {
  asm volatile("" : "+r"(word)::"memory");
}

template <class Acc, int Count>
KW_INLINE void begin_products(Acc (&acc)[Count]) {
  KW_LANES(Count) pin(acc[l]);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

template <class Acc, int Count>
KW_INLINE void finish_products(Acc (&acc)[Count]) {
  await_products<0>();
  KW_LANES(Count) pin(acc[l]);
}

// An mbarrier counts the bytes that arrive in a stage, in rounds.
KW_INLINE void open_arrivals(u64* arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(in_shared(arrivals)) : "memory");
}
KW_INLINE void close_arrivals(u64* arrivals) {
  asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(in_shared(arrivals)) : "memory");
}
KW_INLINE void expect_bytes(u64* arrivals, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(in_shared(arrivals)), "r"(bytes)
               : "memory");
}
KW_INLINE void await_arrivals(u64* arrivals, u32 round) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
          in_shared(arrivals)),
      "r"(round % 2)
      : "memory");
}

#define KW_BULK_COPY(rank, corner)                                                                               \
  if constexpr (Rank == rank)                                                                                    \
  asm volatile("cp.async.bulk.tensor." #rank                                                                     \
               "d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {" corner                       \
               "}], [%2];" ::"r"(in_shared(to)),                                                                 \
               "l"(map), "r"(in_shared(arrivals)), "r"(at[0]), "r"(at[1]), "r"(at[2 % Rank]), "r"(at[3 % Rank]), \
               "r"(at[4 % Rank])                                                                                 \
               : "memory")

/// Starts to copy the box that has its corner `at` those indices of a tensor map.
template <int Rank>
KW_INLINE void start_bulk_copy(void* to, const i64* map, u64* arrivals, const int (&at)[Rank]) {
  KW_BULK_COPY(2, "%3, %4");
  KW_BULK_COPY(3, "%3, %4, %5");
  KW_BULK_COPY(4, "%3, %4, %5, %6");
  KW_BULK_COPY(5, "%3, %4, %5, %6, %7");
}

// An instruction names each of its accumulators.
#define KW_NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define KW_NAMES_16 KW_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define KW_NAMES_32 KW_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define KW_NAMES_64                                                                  \
  KW_NAMES_32                                                                        \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define KW_NAMES_128                                                                             \
  KW_NAMES_64                                                                                    \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"             \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"             \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define KW_SUMS_4(kind, i) kind(acc[i]), kind(acc[i + 1]), kind(acc[i + 2]), kind(acc[i + 3])
#define KW_SUMS_8(kind, i) KW_SUMS_4(kind, i), KW_SUMS_4(kind, i + 4)
#define KW_SUMS_16(kind, i) KW_SUMS_8(kind, i), KW_SUMS_8(kind, i + 8)
#define KW_SUMS_32(kind, i) KW_SUMS_16(kind, i), KW_SUMS_16(kind, i + 16)
#define KW_SUMS_64(kind, i) KW_SUMS_32(kind, i), KW_SUMS_32(kind, i + 32)
#define KW_SUMS_128(kind, i) KW_SUMS_64(kind, i), KW_SUMS_64(kind, i + 64)

/// Starts to add a product of 64 rows, 32 bytes deep, to the accumulators. `rest` is the text after those.
#define KW_WGMMA(T, Sum, kind, k_and_types, columns, count, rest)                                              \
  template <int TransposesA, int TransposesB>                                                                  \
  KW_INLINE void start_product(T, Width<columns>, Sum* acc, u64 a, u64 b) {                                    \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns k_and_types " {" KW_NAMES_##count "}, " rest ";" \
                 : KW_SUMS_##count(kind, 0)                                                                    \
                 : "l"(a), "l"(b), "n"(TransposesA), "n"(TransposesB));                                        \
  }
/// The same, with the first operand in four registers.
#define KW_WGMMA_OF_WORDS(T, k_and_types, columns, count, rest)                                                \
  template <int, int TransposesB>                                                                              \
  KW_INLINE void start_product(T, Width<columns>, float* acc, const u32* a, u64 b) {                           \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns k_and_types " {" KW_NAMES_##count "}, " rest ";" \
                 : KW_SUMS_##count("+f", 0)                                                                    \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(TransposesB));                      \
  }
/// The last six arguments name the operands after the accumulators.
#define KW_WGMMAS(columns, count, a, b, c, d, e, f)                                                             \
  KW_WGMMA(f16, float, "+f", "k16.f32.f16.f16", columns, count, a ", " b ", 1, 1, 1, " c ", " d)                \
  KW_WGMMA(bf16, float, "+f", "k16.f32.bf16.bf16", columns, count, a ", " b ", 1, 1, 1, " c ", " d)             \
  KW_WGMMA(i8, i32, "+r", "k32.s32.s8.s8", columns, count, a ", " b ", 1")                                      \
  KW_WGMMA_OF_WORDS(f16, "k16.f32.f16.f16", columns, count, "{" a ", " b ", " c ", " d "}, " e ", 1, 1, 1, " f) \
  KW_WGMMA_OF_WORDS(bf16, "k16.f32.bf16.bf16", columns, count, "{" a ", " b ", " c ", " d "}, " e ", 1, 1, 1, " f)
KW_WGMMAS(16, 8, "%8", "%9", "%10", "%11", "%12", "%13")
KW_WGMMAS(32, 16, "%16", "%17", "%18", "%19", "%20", "%21")
KW_WGMMAS(64, 32, "%32", "%33", "%34", "%35", "%36", "%37")
KW_WGMMAS(128, 64, "%64", "%65", "%66", "%67", "%68", "%69")
KW_WGMMAS(256, 128, "%128", "%129", "%130", "%131", "%132", "%133")

#endif

}  // namespace kw
#endif
