// The instructions that CUDA C++ has no function for. `host/shim.h` has the same for the host.
#pragma once

#define DEVICE __device__ __forceinline__
// For long code that is seldom run.
#define OUTLINED __device__ __noinline__
// Naming the blocks that should fit a multiprocessor keeps the assembler from spilling registers to fit more.
#define FITTED_KERNEL(name, Arguments, most_threads, blocks) \
    extern "C" __global__ void __launch_bounds__(most_threads, blocks) name(const __grid_constant__ Arguments a)
#define EARLY_KERNEL(name, Arguments, most_threads) FITTED_KERNEL(name, Arguments, most_threads, most_threads > 256 ? 1 : 2)
// One that has nothing to do before `await_earlier_launches`.
#define KERNEL(name, Arguments, most_threads)      \
    DEVICE void name##_late(const Arguments& a);   \
    EARLY_KERNEL(name, Arguments, most_threads) {  \
        await_earlier_launches();                  \
        name##_late(a);                            \
    }                                              \
    DEVICE void name##_late(const Arguments& a)
// One whose threads never wait for each other.
#define FLAT_KERNEL KERNEL
// The host build checks every access.
#define IS_SOUND(condition) true

// From Hopper on, a launch of a graph starts while the one before it still runs. Until a thread of an `EARLY_KERNEL` has
// called `await_earlier_launches`, it may write only shared memory, and read only what no launch of the step writes.
#if __CUDA_ARCH__ >= 900
// It then lets the next launch start. Any sooner, and blocks that only wait would crowd out those of another stream.
DEVICE void await_earlier_launches() { asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory"); }

// Starts to bring whole chunks of 16 bytes into the L2 cache.
DEVICE void prefetch(const void* first, u32 bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(__cvta_generic_to_global(first)), "r"(bytes));
}
#else
DEVICE void await_earlier_launches() {}
DEVICE void prefetch(const void*, u32) {}
#endif

// An instruction that is skipped unless the first operand says otherwise. The compiler would branch around it.
#define ONLY_IF(wanted, instruction) "{ .reg .pred wanted; setp.ne.u32 wanted, " wanted ", 0; @wanted " instruction "; }"

// For 4, 8 or 16 bytes of the device's memory.
template <typename T>
DEVICE void load_if(bool is_wanted, const T* source, T& target) {
    u32 words[4] = {}, wanted = is_wanted;
    u64 address = __cvta_generic_to_global(source);
    memcpy(words, &target, sizeof(T));
    if constexpr (sizeof(T) == 4) asm volatile(ONLY_IF("%1", "ld.global.u32 %0, [%2]") : "+r"(words[0]) : "r"(wanted), "l"(address) : "memory");
    else if constexpr (sizeof(T) == 8)
        asm volatile(ONLY_IF("%2", "ld.global.v2.u32 {%0, %1}, [%3]") : "+r"(words[0]), "+r"(words[1]) : "r"(wanted), "l"(address) : "memory");
    else
        asm volatile(ONLY_IF("%4", "ld.global.v4.u32 {%0, %1, %2, %3}, [%5]")
                     : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
                     : "r"(wanted), "l"(address)
                     : "memory");
    memcpy(&target, words, sizeof(T));
}

// For 8 or 16 bytes.
template <typename T>
DEVICE void store_if(bool is_wanted, T* target, T value) {
    u32 words[4] = {}, wanted = is_wanted;
    u64 address = __cvta_generic_to_global(target);
    memcpy(words, &value, sizeof(T));
    if constexpr (sizeof(T) == 8)
        asm volatile(ONLY_IF("%0", "st.global.v2.u32 [%1], {%2, %3}")::"r"(wanted), "l"(address), "r"(words[0]), "r"(words[1]) : "memory");
    else
        asm volatile(ONLY_IF("%0", "st.global.v4.u32 [%1], {%2, %3, %4, %5}")::"r"(wanted), "l"(address), "r"(words[0]), "r"(words[1]),
                     "r"(words[2]), "r"(words[3])
                     : "memory");
}

// For what a block reads once, and would only crowd the L1 cache.
DEVICE Words<4> load_streaming(const char* source) {
    Words<4> words;
    asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.of[0]), "=r"(words.of[1]), "=r"(words.of[2]), "=r"(words.of[3])
                 : "l"(__cvta_generic_to_global(source))
                 : "memory");
    return words;
}

// A warpgroup's product finds the order of a row's chunks from its address.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define SHARED_ALIGNMENT 1024
#else
#define SHARED_ALIGNMENT 128
#endif

// The `shared_bytes` of the launch.
DEVICE char* dynamic_shared() {
    extern __shared__ __align__(SHARED_ALIGNMENT) char memory[];
    return memory;
}

DEVICE float widen_f16(u32 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(u16(bits)));
    return value;
}

// Two values in a word, each rounded to the nearest with ties to even.
DEVICE u32 pack_f16(float low, float high) {
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// Turns infinities in a pair into the largest values.
DEVICE u32 limit_f16(u32 pair) {
    asm("min.NaN.f16x2 %0, %0, %1; max.NaN.f16x2 %0, %0, %2;" : "+r"(pair) : "r"(0x7bff7bff), "r"(0xfbfffbff));
    return pair;
}

DEVICE u32 pack_bf16(float low, float high) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// Good to 2^-21 from -pi to pi.
DEVICE float quick_sine(float angle) { return __sinf(angle); }

// What another block of this launch has written, which the L1 cache may not know of.
DEVICE Four load_coherent(const Four& source) {
    float4 value = __ldcg(reinterpret_cast<const float4*>(&source));
    return {{value.x, value.y, value.z, value.w}};
}

// Adds one, or goes from `most` back to zero, and returns the old count. What this block wrote before its last barrier
// is then visible to those that arrive later.
DEVICE u32 count_arrival(u32& counter, u32 most) {
    u32 old;
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(old)
                 : "l"(__cvta_generic_to_global(&counter)), "r"(most)
                 : "memory");
    return old;
}

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// Starts to fill 16 bytes of shared memory with so many from `source`, and then zeros.
DEVICE void start_copy(void* target, const void* source, u32 bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)),
                 "l"(__cvta_generic_to_global(source)), "r"(bytes)
                 : "memory");
}

// The same with all 16 bytes or none, which takes fewer instructions.
DEVICE void start_copy_if(bool is_wanted, void* target, const void* source) {
    asm volatile("{ .reg .pred none; setp.eq.u32 none, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, none; }" ::"r"(shared_address(target)),
                 "l"(__cvta_generic_to_global(source)), "r"(u32(is_wanted))
                 : "memory");
}

// Where weights are prefetched, the L2 cache is told to give them up first once they have been read. Copies to
// shared memory go without this hint, for which CUDA 13's assembler can emit an illegal instruction.
#if __CUDA_ARCH__ >= 900
DEVICE u64 evict_first() {
    u64 policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}

DEVICE Words<4> load_weights(const char* source) {
    Words<4> words;
    asm volatile("ld.global.L1::no_allocate.L2::cache_hint.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(words.of[0]), "=r"(words.of[1]), "=r"(words.of[2]), "=r"(words.of[3])
                 : "l"(__cvta_generic_to_global(source)), "l"(evict_first())
                 : "memory");
    return words;
}
#else
#define load_weights load_streaming
#endif

DEVICE void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's groups but the latest few.
template <u32 LATEST>
DEVICE void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(LATEST) : "memory");
}

// For each entry, lanes `8i` to `8i + 7` name the 16-byte rows of matrix `i`, and a lane gets word `lane % 4` of row
// `lane / 4` of each matrix.
template <u32 COUNT>
DEVICE void load_fragments(u32 (&words)[COUNT][4], const char* const (&rows)[COUNT]) {
#pragma unroll
    for (u32 at = 0; at < COUNT; at++)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[at][0]), "=r"(words[at][1]), "=r"(words[at][2]), "=r"(words[at][3])
                     : "r"(shared_address(rows[at]))
                     : "memory");
}

#define MMA(instruction, sum)                                                                            \
    asm volatile(instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"          \
                 : sum(c[0]), sum(c[1]), sum(c[2]), sum(c[3])                                            \
                 : "r"(left[m][0]), "r"(left[m][1]), "r"(left[m][2]), "r"(left[m][3]), "r"(right[n][0]), \
                   "r"(right[n][1]))

// The warp adds the product of each left tile, 16 rows of 32 bytes, and each right one, 8 such rows. With
// `g = lane / 4` and `t = lane % 4`, a lane holds:
// - of a left tile, word `t` of rows `g` and `g + 8`, then word `t + 4` of both;
// - of a right tile, words `t` and `t + 4` of row `g`;
// - of the sums, columns `2t` and `2t + 1` of row `g`, then of row `g + 8`.
template <Dtype DTYPE, typename Sum, u32 M, u32 N>
DEVICE void multiply_tiles(Sum (&sums)[M][N][4], const u32 (&left)[M][4], const u32 (&right)[N][2]) {
#pragma unroll
    for (u32 at = 0; at < M * N; at++) {
        u32 m = at / N, n = at % N;
        Sum(&c)[4] = sums[m][n];
        if constexpr (DTYPE == I8) MMA("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32", "+r");
        else if constexpr (DTYPE == F16) MMA("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "+f");
        else MMA("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
    }
}
