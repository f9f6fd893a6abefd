// Hopper's wgmma, with which four warps multiply operands in shared memory while their threads go on.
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
KW_INLINE void pin(i32& sum) { asm volatile("" : "+r"(sum)::"memory"); }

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

// An instruction names each of its accumulators.
#define KW_NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define KW_NAMES_16 KW_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define KW_NAMES_32 KW_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define KW_NAMES_64 KW_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define KW_NAMES_128 KW_NAMES_64 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95" \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define KW_SUMS_4(kind, i) kind(acc[i]), kind(acc[i + 1]), kind(acc[i + 2]), kind(acc[i + 3])
#define KW_SUMS_8(kind, i) KW_SUMS_4(kind, i), KW_SUMS_4(kind, i + 4)
#define KW_SUMS_16(kind, i) KW_SUMS_8(kind, i), KW_SUMS_8(kind, i + 8)
#define KW_SUMS_32(kind, i) KW_SUMS_16(kind, i), KW_SUMS_16(kind, i + 16)
#define KW_SUMS_64(kind, i) KW_SUMS_32(kind, i), KW_SUMS_32(kind, i + 32)
#define KW_SUMS_128(kind, i) KW_SUMS_64(kind, i), KW_SUMS_64(kind, i + 64)

/// Starts to add a product of 64 rows, 32 bytes deep, to the accumulators. `rest` is the text after those.
#define KW_WGMMA(T, Sum, kind, k_and_types, columns, count, rest) \
  template <int TransposesA, int TransposesB> \
  KW_INLINE void start_product(T, Width<columns>, Sum* acc, u64 a, u64 b) { \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns k_and_types " {" KW_NAMES_##count "}, " rest ";" \
                 : KW_SUMS_##count(kind, 0) \
                 : "l"(a), "l"(b), "n"(TransposesA), "n"(TransposesB)); \
  }
#define KW_WGMMAS(columns, count, descriptors, transposes) \
  KW_WGMMA(f16, float, "+f", "k16.f32.f16.f16", columns, count, descriptors ", 1, 1, 1, " transposes) \
  KW_WGMMA(bf16, float, "+f", "k16.f32.bf16.bf16", columns, count, descriptors ", 1, 1, 1, " transposes) \
  KW_WGMMA(i8, i32, "+r", "k32.s32.s8.s8", columns, count, descriptors ", 1")
KW_WGMMAS(16, 8, "%8, %9", "%10, %11")
KW_WGMMAS(32, 16, "%16, %17", "%18, %19")
KW_WGMMAS(64, 32, "%32, %33", "%34, %35")
KW_WGMMAS(128, 64, "%64, %65", "%66, %67")
KW_WGMMAS(256, 128, "%128, %129", "%130, %131")

#endif

}  // namespace kw
#endif
