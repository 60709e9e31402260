// What all kernels share. `src/gpu/kernels` lays out their arguments, field for field.
#pragma once

#include "types.cuh"
#ifdef __CUDACC__
#include "intrinsics.cuh"
#endif

// Sets each of four values, given its place among them.
template <typename Value>
DEVICE Four four_of(Value value) {
    return {{value(0), value(1), value(2), value(3)}};
}

DEVICE Four operator+(Four x, Four y) {
    return four_of([&](u32 at) { return x.of[at] + y.of[at]; });
}

DEVICE Four operator*(Four x, Four y) {
    return four_of([&](u32 at) { return x.of[at] * y.of[at]; });
}

DEVICE Four splat(float x) { return {{x, x, x, x}}; }

DEVICE float total(Four x) { return (x.of[0] + x.of[1]) + (x.of[2] + x.of[3]); }

DEVICE u32 item_bytes(Dtype dtype) { return dtype == I8 ? 1 : dtype == BF16 || dtype == F16 ? 2 : 4; }

// The low half of a word.
DEVICE float widen(Dtype dtype, u32 bits) { return dtype == F16 ? widen_f16(bits) : __uint_as_float(bits << 16); }

// Beyond the range of f16, its largest value does less harm than an infinity.
DEVICE u32 narrow(Dtype dtype, float low, float high) {
    return dtype == F16 ? limit_f16(pack_f16(low, high)) : pack_bf16(low, high);
}

DEVICE Four widen_four(Dtype dtype, Words<2> pairs) {
    return four_of([&](u32 at) { return widen(dtype, pairs.of[at / 2] >> (at % 2 * 16)); });
}

DEVICE Words<2> narrow_four(Dtype dtype, Four x) { return {{narrow(dtype, x.of[0], x.of[1]), narrow(dtype, x.of[2], x.of[3])}}; }

// The same angle from -pi to pi. CUDA's own reduction of large angles needs a stack.
DEVICE float reduce_angle(float angle) {
    // Adding this rounds to a whole number, several times as fast as `rintf`.
    constexpr float ROUNDER = 12582912.0f;
    float turns = fmaf(angle, 0.15915494f, ROUNDER) - ROUNDER;
    return fmaf(turns, 1.7484555e-7f, fmaf(turns, -6.2831855f, angle));
}

// A matrix, or nothing if `data` is null.
struct View {
    char* data;
    u32 rows, width, stride;
    Dtype dtype;
    // Whether some row is not made of whole, aligned fours.
    bool is_ragged;

    DEVICE explicit operator bool() const { return data != nullptr; }

    // The first so many bytes of a row, for a view that is known to be of this type.
    DEVICE char* bytes(Dtype known, u32 row, u32 count) const {
        bool is_inside = IS_SOUND(known == dtype && row < rows && count <= u64(width) * item_bytes(known));
        return data + (is_inside ? u64(row) * (stride * item_bytes(known)) : 0);
    }

    // Of a value, or of a vector of them that starts at this column. Unless it `is_used`, it may lie anywhere.
    template <typename Item, typename Vector = Item>
    DEVICE Vector* address(u32 row, u32 column, bool is_used) const {
        Item* item = reinterpret_cast<Item*>(data) + (u64(row) * stride + column);
        bool is_sound = !is_used || (IS_SOUND(row < rows && column + sizeof(Vector) / sizeof(Item) <= width) &&
                                     IS_SOUND(sizeof(Item) == item_bytes(dtype) && u64(item) % sizeof(Vector) == 0));
        return reinterpret_cast<Vector*>(is_sound ? reinterpret_cast<char*>(item) : dynamic_shared());
    }

    template <typename Item, typename Vector = Item>
    DEVICE Vector& at(u32 row, u32 column) const {
        return *address<Item, Vector>(row, column, true);
    }

    DEVICE u32 index(u32 row, u32 column) const { return at<u32>(row, column); }

    DEVICE float load(u32 row, u32 column) const {
        return dtype == F32 ? at<float>(row, column) : widen(dtype, at<u16>(row, column));
    }

    DEVICE void store(u32 row, u32 column, float value) const {
        if (dtype == F32) at<float>(row, column) = value;
        else at<u16>(row, column) = u16(narrow(dtype, value, 0.0f));
    }

    // For a view that is not ragged, and is known to be of this type.
    DEVICE Four load_vector(Dtype known, u32 row, u32 column) const {
        return known == F32 ? at<float, Four>(row, column) : widen_four(known, at<u16, Words<2>>(row, column));
    }

    // `column` is a multiple of four. Past the end of the row, loads give zeros and stores do nothing.
    DEVICE Four load_four(u32 row, u32 column) const;
    DEVICE void store_four(u32 row, u32 column, Four values) const;
};

OUTLINED Four load_ragged(View view, u32 row, u32 column) {
    return four_of([&](u32 at) { return column + at < view.width ? view.load(row, column + at) : 0.0f; });
}

OUTLINED void store_ragged(View view, u32 row, u32 column, Four values) {
#pragma unroll
    for (u32 at = 0; at < 4; at++)
        if (column + at < view.width) view.store(row, column + at, values.of[at]);
}

DEVICE Four View::load_four(u32 row, u32 column) const {
    return is_ragged ? load_ragged(*this, row, column) : load_vector(dtype, row, column);
}

DEVICE void View::store_four(u32 row, u32 column, Four x) const {
    if (is_ragged) store_ragged(*this, row, column, x);
    else if (dtype == F32) at<float, Four>(row, column) = x;
    else at<u16, Words<2>>(row, column) = narrow_four(dtype, x);
}

// Four values as they lie in memory.
template <Dtype DTYPE>
struct StoredFour {
    using Item = u16;
    Words<2> words;

    static DEVICE StoredFour of(Four x) { return {narrow_four(DTYPE, x)}; }
    DEVICE Four widened() const { return widen_four(DTYPE, words); }
};

template <>
struct StoredFour<F32> {
    using Item = float;
    Four values;

    static DEVICE StoredFour of(Four x) { return {x}; }
    DEVICE Four widened() const { return values; }
};

// These take a view of that type that is not ragged. The address is found first, so that the condition needs no branch.
template <Dtype DTYPE>
DEVICE void load_if(bool is_wanted, const View& view, u32 row, u32 column, StoredFour<DTYPE>& target) {
    load_if(is_wanted, view.address<typename StoredFour<DTYPE>::Item, StoredFour<DTYPE>>(row, column, is_wanted), target);
}

template <Dtype DTYPE>
DEVICE void store_if(bool is_wanted, const View& view, u32 row, u32 column, StoredFour<DTYPE> values) {
    store_if(is_wanted, view.address<typename StoredFour<DTYPE>::Item, StoredFour<DTYPE>>(row, column, is_wanted), values);
}

// Four values of a row on their way from memory, whatever their type. They are zeros if there is no such view or column.
struct LoadingFour {
    Words<4> words;

    // It waits for memory only if the view is ragged.
    static DEVICE LoadingFour start(const View& view, u32 row, u32 column) {
        bool exists = view && column < view.width;
        StoredFour<F32> whole = {};
        if (view.is_ragged) whole.values = load_ragged(view, row, column);
        LoadingFour loading;
        memcpy(&loading, &whole, sizeof whole);
        load_if(exists && !view.is_ragged && view.dtype == F32, view, row, column, reinterpret_cast<StoredFour<F32>&>(loading));
        load_if(exists && !view.is_ragged && view.dtype != F32, view, row, column, reinterpret_cast<StoredFour<F16>&>(loading));
        return loading;
    }

    DEVICE Four end(const View& view) const {
        if (view.dtype == F32 || view.is_ragged) return four_of([&](u32 at) { return __uint_as_float(words.of[at]); });
        return widen_four(view.dtype, {{words.of[0], words.of[1]}});
    }
};

// Calls `visit(row, column)` for this thread's share of a matrix. A launch has fewer than 2^31 items.
template <typename Visit>
DEVICE void for_each_item(u32 rows, u32 width, Visit visit) {
    for (u32 item = blockIdx.x * blockDim.x + threadIdx.x; item < rows * width; item += gridDim.x * blockDim.x)
        visit(item / width, item % width);
}

// The same, for every fourth column.
template <typename Visit>
DEVICE void for_each_four(u32 rows, u32 width, Visit visit) {
    for_each_item(rows, (width + 3) / 4, [&](u32 row, u32 four) { visit(row, 4 * four); });
}

// The value of the lane whose number differs by these bits.
template <typename T>
DEVICE T from_lane(T value, u32 distance) {
    u32 words[sizeof(T) / 4];
    memcpy(words, &value, sizeof(T));
    for (u32& word : words) word = __shfl_xor_sync(0xffffffff, word, distance);
    memcpy(&value, words, sizeof(T));
    return value;
}

// The sum of each run of so many lanes, which is a power of two.
template <u32 LANES>
DEVICE float lanes_sum(float value) {
#pragma unroll
    for (u32 distance = LANES / 2; distance > 0; distance /= 2) value += from_lane(value, distance);
    return value;
}

template <typename T, typename Combine>
DEVICE T across_warp(T value, Combine combine) {
    for (u32 distance = WARP / 2; distance > 0; distance /= 2) value = combine(value, from_lane(value, distance));
    return value;
}

// Combines one value from every thread of the block, in a fixed order, and gives all of them the result. The block's
// size is a power of two.
template <typename T, typename Combine>
DEVICE T across_block(T value, Combine combine) {
    __shared__ T of_warps[WARP];
    value = across_warp(value, combine);
    // The last call's results may still be being read.
    __syncthreads();
    if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = value;
    __syncthreads();
    u32 warps = blockDim.x / WARP;
    value = of_warps[threadIdx.x & (warps - 1)];
    for (u32 distance = warps / 2; distance > 0; distance /= 2) value = combine(value, from_lane(value, distance));
    return value;
}

DEVICE float block_sum(float value) {
    return across_block(value, [](float x, float y) { return x + y; });
}

DEVICE float block_max(float value) {
    return across_block(value, [](float x, float y) { return fmaxf(x, y); });
}

// Whether this is the last of so many blocks to finish its part of a sum. It may then read the others' parts with
// `load_coherent`. The counter comes back to zero, ready for the next launch.
DEVICE bool is_last_block(u32& counter, u32 blocks) {
    __shared__ bool is_last;
    __syncthreads();
    if (threadIdx.x == 0) is_last = count_arrival(counter, blocks - 1) == blocks - 1;
    __syncthreads();
    return is_last;
}
