// Hopper's products, which four warps start together and which read their operands from shared memory.
//
// The simulator does not run them. The self-check compares them with the CPU on the card.
#pragma once

#include "common.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool HAS_WARPGROUPS = true;

// What this thread has copied is seen by the products that start after the next barrier.
DEVICE void show_to_warpgroups() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Rows of 128 bytes whose chunks are swizzled, in groups of eight. The first is at this address, in chunks.
DEVICE u64 describe_rows(u32 first) {
    constexpr u32 SWIZZLED = 1 << 30, GROUP_STRIDE = 8 * 128 / 16, UNUSED_STRIDE = 1 << 16;
    return u64(SWIZZLED | GROUP_STRIDE) << 32 | (UNUSED_STRIDE + first);
}

// The instruction names each of its sums.
#define NAMES_16 "%2, %3, %4, %5, %6, %7, %8, %9"
#define NAMES_32 NAMES_16 ", %10, %11, %12, %13, %14, %15, %16, %17"
#define NAMES_64 NAMES_32 ", %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33"
#define NAMES_96 NAMES_64 ", %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49"
#define NAMES_128 NAMES_96 ", %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65"
#define SUMS_8(kind, n) kind(sums[n][0]), kind(sums[n][1]), kind(sums[n][2]), kind(sums[n][3])
#define SUMS_16(kind, n) SUMS_8(kind, n), SUMS_8(kind, n + 1)
#define SUMS_32(kind, n) SUMS_16(kind, n), SUMS_16(kind, n + 2)
#define SUMS_64(kind, n) SUMS_32(kind, n), SUMS_32(kind, n + 4)
#define SUMS_96(kind, n) SUMS_64(kind, n), SUMS_32(kind, n + 8)
#define SUMS_128(kind, n) SUMS_64(kind, n), SUMS_64(kind, n + 8)
#define WGMMA(columns, types, kind, options)                                                                 \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns types " {" NAMES_##columns "}, %0, %1, " options \
                 : "+l"(left), "+l"(right), SUMS_##columns(kind, 0))
#define WGMMA_IF_IT_HAS(columns)                                                        \
    if constexpr (8 * N == columns) {                                                   \
        if constexpr (DTYPE == I8) WGMMA(columns, "k32.s32.s8.s8", "+r", "1;");         \
        else if constexpr (DTYPE == F16) WGMMA(columns, "k16.f32.f16.f16", "+f", "1, 1, 1, 0, 0;"); \
        else WGMMA(columns, "k16.f32.bf16.bf16", "+f", "1, 1, 1, 0, 0;");               \
    }

// Starts to add the product of 64 rows and `8 * N` rows. A warp has the sums of 16, laid out as for `multiply_tiles`.
template <Dtype DTYPE, typename Sum, u32 N>
DEVICE void start_warpgroup_product(Sum (&sums)[N][4], const char* rows, u32 first_left, u32 first_right) {
    static_assert(N == 2 || (N % 4 == 0 && N <= 16));
    u32 first = (shared_address(rows) & 0x3ffff) / 16;
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (u32 chunk = 0; chunk < 8; chunk += 2) {
        u64 left = describe_rows(first + 8 * first_left + chunk), right = describe_rows(first + 8 * first_right + chunk);
        WGMMA_IF_IT_HAS(16) WGMMA_IF_IT_HAS(32) WGMMA_IF_IT_HAS(64) WGMMA_IF_IT_HAS(96) WGMMA_IF_IT_HAS(128)
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// The compiler must not use a sum before the wait.
DEVICE void hold_back(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
DEVICE void hold_back(int& sum) { asm volatile("" : "+r"(sum)::"memory"); }

template <typename Sum, u32 N>
DEVICE void end_warpgroup_product(Sum (&sums)[N][4]) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
    for (u32 at = 0; at < 4 * N; at++) hold_back(sums[at / 4][at % 4]);
}
#else
constexpr bool HAS_WARPGROUPS = false;

// Only named, by code that is left out.
void show_to_warpgroups();
template <Dtype DTYPE, typename Sums>
void start_warpgroup_product(Sums&, const char*, u32, u32);
template <typename Sums>
void end_warpgroup_product(Sums&);
#endif
