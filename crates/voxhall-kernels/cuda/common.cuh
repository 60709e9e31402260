// What all kernels share. `src/gpu/kernels.rs` lays out their arguments: views first, then 32-bit words.
#pragma once

#include <cfloat>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define DEVICE __device__ __forceinline__
#define KERNEL(name, Arguments, most_threads) \
    extern "C" __global__ void __launch_bounds__(most_threads) name(const __grid_constant__ Arguments a)
// One whose threads never wait for each other.
#define FLAT_KERNEL KERNEL
// The host build checks every access.
#define IN_BOUNDS(condition) true
#endif

using u32 = uint32_t;
using u64 = uint64_t;
using i64 = int64_t;

// An index that names nothing. It pads a batch to the size of its graph.
constexpr u32 NONE = 0xffffffff;
constexpr u32 WARP = 32;

enum Dtype : u32 { F32, BF16, U32, I32, I8 };

DEVICE float widen(u32 bf16) { return __uint_as_float(bf16 << 16); }

// To the nearest bf16, with ties to even.
DEVICE uint16_t narrow(float value) {
    u32 bits = __float_as_uint(value);
    return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// A matrix, or nothing if `data` is null.
struct View {
    char* data;
    u32 rows, width, stride;
    Dtype dtype;

    DEVICE explicit operator bool() const { return data != nullptr; }

    template <typename T>
    DEVICE T& at(u32 row, u32 column) const {
        return reinterpret_cast<T*>(data)[IN_BOUNDS(row < rows && column < width) ? u64(row) * stride + column : 0];
    }

    DEVICE u32 index(u32 row, u32 column) const { return at<u32>(row, column); }

    DEVICE float load(u32 row, u32 column) const {
        if (dtype == F32) return at<float>(row, column);
        return dtype == BF16 ? widen(at<uint16_t>(row, column)) : float(at<int32_t>(row, column));
    }

    DEVICE void store(u32 row, u32 column, float value) const {
        if (dtype == F32) at<float>(row, column) = value;
        else at<uint16_t>(row, column) = narrow(value);
    }
};

// Calls `visit(row, column)` for this thread's share of a matrix. A launch has fewer than 2^31 items.
template <typename Visit>
DEVICE void for_each_item(u32 rows, u32 width, Visit visit) {
    for (u32 item = blockIdx.x * blockDim.x + threadIdx.x; item < rows * width; item += gridDim.x * blockDim.x)
        visit(item / width, item % width);
}

template <typename T, typename Combine>
DEVICE T across_warp(T value, Combine combine) {
    for (u32 distance = WARP / 2; distance > 0; distance /= 2) {
        u32 words[sizeof(T) / 4];
        memcpy(words, &value, sizeof(T));
        for (u32& word : words) word = __shfl_xor_sync(0xffffffff, word, distance);
        T other;
        memcpy(&other, words, sizeof(T));
        value = combine(value, other);
    }
    return value;
}

// Combines one value from every thread of the block, in a fixed order, and gives all of them the result.
template <typename T, typename Combine>
DEVICE T across_block(T value, Combine combine) {
    __shared__ T of_warps[WARP];
    value = across_warp(value, combine);
    // The last call's results may still be being read.
    __syncthreads();
    if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warps[0];
    for (u32 warp = 1; warp < blockDim.x / WARP; warp++) value = combine(value, of_warps[warp]);
    return value;
}

DEVICE float block_sum(float value) {
    return across_block(value, [](float x, float y) { return x + y; });
}

DEVICE float block_max(float value) {
    return across_block(value, [](float x, float y) { return fmaxf(x, y); });
}
