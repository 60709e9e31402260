// As much of CUDA as the kernels use, so that they compile as C++ and run on the host.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <utility>

#include "../types.cuh"

using std::max;
using std::min;

struct Dimension {
    u32 x;
};
static Dimension threadIdx, blockIdx, blockDim, gridDim;

// Blocks run one after another.
#define __shared__ static
#define DEVICE inline
#define OUTLINED static
#define IS_SOUND(condition) (__builtin_expect(condition, 1) || report("an access breaks the rule " #condition))
#define EARLY_KERNEL(name, Arguments, most_threads) DEFINE_KERNEL(name, Arguments, most_threads, false, true)
#define FITTED_KERNEL(name, Arguments, most_threads, blocks) EARLY_KERNEL(name, Arguments, most_threads)
#define KERNEL(name, Arguments, most_threads) DEFINE_KERNEL(name, Arguments, most_threads, false, false)
#define FLAT_KERNEL(name, Arguments, most_threads) DEFINE_KERNEL(name, Arguments, most_threads, true, false)
#define DEFINE_KERNEL(name, Arguments, most_threads, is_flat, is_early)                             \
    static void name(const Arguments& a);                                                           \
    static Kernel name##_entry(#name, sizeof(Arguments), most_threads, is_flat, [](const void* a) { \
        if (!is_early) await_earlier_launches();                                                    \
        name(*static_cast<const Arguments*>(a));                                                    \
    });                                                                                             \
    static void name(const Arguments& a)

struct Kernel {
    static inline const Kernel* latest = nullptr;
    const Kernel* previous = latest;
    const char* name;
    size_t argument_bytes;
    u32 most_threads;
    bool is_flat;
    void (*body)(const void*);

    Kernel(const char* name, size_t argument_bytes, u32 most_threads, bool is_flat, void (*body)(const void*))
        : name(name), argument_bytes(argument_bytes), most_threads(most_threads), is_flat(is_flat), body(body) {
        latest = this;
    }
};

// These are in `simulator.cpp`.

// Makes the launch fail, and returns false.
__attribute__((cold)) static bool report(const char* fault);
static void __syncthreads();
static bool __syncthreads_and(bool holds);
// Waits for all lanes, and has one of them call `operation` with what each has brought.
static void with_warp(void* own, void (*operation)(void* const* lanes));
static char* dynamic_shared();
static void await_earlier_launches();
static void start_copy(void* target, const void* source, u32 bytes);
static void end_copy_group();
static void finish_copies(u32 latest_groups);

template <u32 LATEST>
void wait_for_copies() {
    finish_copies(LATEST);
}

inline void __syncwarp() {
    with_warp(nullptr, [](void* const*) {});
}

inline u32 __shfl_xor_sync(u32, u32 value, u32 distance) {
    struct Shuffle {
        u32 offered, distance, received;
    } own = {value, distance, 0};
    with_warp(&own, [](void* const* lanes) {
        auto of = [&](u32 lane) -> Shuffle& { return *static_cast<Shuffle*>(lanes[lane]); };
        for (u32 lane = 0; lane < WARP; lane++) of(lane).received = of(lane ^ of(lane).distance).offered;
    });
    return own.received;
}

inline u32 __shfl_sync(u32 lanes, u32 value, u32 lane) { return __shfl_xor_sync(lanes, value, lane ^ threadIdx.x % WARP); }

inline void prefetch(const void* first, u32 bytes) { (void)IS_SOUND((u64(first) | bytes) % 16 == 0 && bytes > 0); }

inline Words<4> load_streaming(const char* source) {
    return IS_SOUND(u64(source) % 16 == 0) ? *reinterpret_cast<const Words<4>*>(source) : Words<4>{};
}

template <typename T>
void load_if(bool is_wanted, const T* source, T& target) {
    if (is_wanted) target = *source;
}

template <typename T>
void store_if(bool is_wanted, T* target, T value) {
    if (is_wanted) *target = value;
}

inline void start_copy_if(bool is_wanted, void* target, const void* source) { start_copy(target, source, is_wanted ? 16 : 0); }

// The host has no cache to advise.
#define load_weights load_streaming

inline Four load_coherent(const Four& source) { return source; }

inline u32 count_arrival(u32& counter, u32 most) { return std::exchange(counter, counter >= most ? 0 : counter + 1); }

template <typename T>
T atomicAdd(T* sum, T more) {
    return std::exchange(*sum, *sum + more);
}

inline float __uint_as_float(u32 bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

inline u32 __float_as_uint(float value) {
    u32 bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

inline u32 __byte_perm(u32 low, u32 high, u32 choices) {
    u32 result = 0;
    for (u32 at = 0; at < 4; at++) result |= u32((u64(high) << 32 | low) >> 8 * (choices >> 4 * at & 7) & 0xff) << 8 * at;
    return result;
}

inline float __fdividef(float x, float y) { return x / y; }

inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }

inline int __float2int_rn(float x) { return int(rintf(x)); }

#define __expf expf

inline float quick_sine(float angle) { return sinf(angle); }

inline void sincospif(float turns, float* sine, float* cosine) {
    *sine = float(sin(M_PI * turns)), *cosine = float(cos(M_PI * turns));
}

// Scaling by a power of two moves between the formats' exponents, subnormal values included.
inline float widen_f16(u32 bits) {
    u32 size = (bits & 0x7fff) << 13;
    u32 widened = __float_as_uint(__uint_as_float(size) * 0x1p112f) | (size >= 0x7c00u << 13 ? 0x7f800000 : 0);
    return __uint_as_float(widened | (bits & 0x8000) << 16);
}

inline u32 pack_f16(float low, float high) {
    auto round = [](float value) -> u32 {
        u32 bits = __float_as_uint(value), sign = bits >> 16 & 0x8000, size = bits & 0x7fffffff;
        if (value != value) return 0x7fff;
        if (fabsf(value) < 0x1p-14f) return sign | u32(rintf(fabsf(value) * 0x1p24f));
        return sign | min((size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13, 0x7c00u);
    };
    return round(low) | round(high) << 16;
}

inline u32 limit_f16(u32 pair) {
    auto limit = [](u32 bits) { return (bits & 0x7fff) == 0x7c00 ? bits - 1 : bits; };
    return limit(pair & 0xffff) | limit(pair >> 16) << 16;
}

inline u32 pack_bf16(float low, float high) {
    auto round = [](float value) -> u32 {
        u32 bits = __float_as_uint(value);
        return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return round(low) | round(high) << 16;
}
