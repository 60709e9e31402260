// Normalises rows, rounds them to bytes, or both. A block takes a row, which it keeps in shared memory.
#include "common.cuh"

struct Normalise {
    // With a `scale` it is an RMS norm, and with a `shift` too a layer norm. With `steps`, the output is bytes, padded
    // to whole runs, and `steps` says what one step of each row's is worth.
    View output, steps, input, scale, shift;
    float epsilon;
    // The channels that are mixed together before rounding: a power of two, from 16 to 512.
    u32 run;
};

// A thread's neighbouring channels in one round.
template <u32 OWN>
struct Channels {
    Four of[OWN / 4];

    DEVICE float& operator[](u32 at) { return of[at / 4].of[at % 4]; }
};

template <u32 OWN>
struct LoadingChannels {
    LoadingFour of[OWN / 4];

    static DEVICE LoadingChannels start(const View& view, u32 row, u32 column) {
        LoadingChannels loading = {};
        if (!view) return loading;
#pragma unroll
        for (u32 at = 0; at < OWN / 4; at++) loading.of[at] = LoadingFour::start(view, row, column + 4 * at);
        return loading;
    }
};

// Calls `visit(values, column)` for each round, with the whole warp. Past the end of the row the values are zeros.
template <u32 OWN, typename Visit>
DEVICE void for_each_round(u32 width, Visit visit) {
    constexpr u32 FOURS = OWN / 4, OF_WARP = WARP * OWN;
#pragma unroll 1
    for (u32 column = OWN * threadIdx.x; column / OF_WARP * OF_WARP < width; column += OWN * blockDim.x) {
        Four* kept = reinterpret_cast<Four*>(dynamic_shared()) + column / OF_WARP * WARP * FOURS + threadIdx.x % WARP;
        Channels<OWN> x;
#pragma unroll
        for (u32 at = 0; at < FOURS; at++) x.of[at] = kept[at * WARP];
        visit(x, column);
#pragma unroll
        for (u32 at = 0; at < FOURS; at++) kept[at * WARP] = x.of[at];
    }
}

// `scales` and `shifts` are those of the first round.
template <u32 OWN>
DEVICE void standardise(const Normalise& a, LoadingChannels<OWN> scales, LoadingChannels<OWN> shifts) {
    u32 width = a.input.width;
    float mean = 0.0f, energy = 0.0f;
    if (a.shift) {
        for_each_round<OWN>(width, [&](Channels<OWN>& x, u32) {
            for (Four four : x.of) mean += total(four);
        });
        mean = block_sum(mean) / width;
    }
    for_each_round<OWN>(width, [&](Channels<OWN>& x, u32 column) {
#pragma unroll
        for (u32 at = 0; at < OWN; at++) x[at] = column + at < width ? x[at] - mean : 0.0f, energy += x[at] * x[at];
    });
    Four factor = splat(rsqrtf(block_sum(energy) / width + a.epsilon));
    for_each_round<OWN>(width, [&](Channels<OWN>& x, u32 column) {
        if (column >= OWN * blockDim.x) scales = scales.start(a.scale, 0, column), shifts = shifts.start(a.shift, 0, column);
#pragma unroll
        for (u32 at = 0; at < OWN / 4; at++) x.of[at] = x.of[at] * factor * scales.of[at].end(a.scale) + shifts.of[at].end(a.shift);
    });
}

// Leaves the row in shared memory, normalised if there is a norm.
template <u32 OWN>
DEVICE void load_row(const Normalise& a) {
    using Loading = LoadingChannels<OWN>;
    u32 first = OWN * threadIdx.x;
    Loading scales = Loading::start(a.scale, 0, first), shifts = Loading::start(a.shift, 0, first);
    await_earlier_launches();
    Loading next = Loading::start(a.input, blockIdx.x, first);
    for_each_round<OWN>(a.output.width, [&](Channels<OWN>& x, u32 column) {
        Loading own = next;
        next = Loading::start(a.input, blockIdx.x, column + OWN * blockDim.x);
#pragma unroll
        for (u32 at = 0; at < OWN / 4; at++) x.of[at] = own.of[at].end(a.input);
    });
    if (a.scale) standardise(a, scales, shifts);
}

// With so many for each thread, a warp has whole runs. `normalise.rs` has the same.
constexpr u32 QUANTISED_CHANNELS = 16;

// Rotates by a Hadamard matrix and rounds, as `src/int8` does.
DEVICE void round_to_bytes(const Normalise& a) {
    constexpr u32 OWN = QUANTISED_CHANNELS;
    u32 row = blockIdx.x, width = a.output.width;
    float peak = 1e-30f;
    for_each_round<OWN>(width, [&](Channels<OWN>& x, u32) {
#pragma unroll
        for (u32 at = 0; at < 4 * OWN; at++) {
            u32 distance = 1 << at / OWN, low = at % OWN;
            if (low & distance) continue;
            float sum = x[low] + x[low + distance];
            x[low + distance] = x[low] - x[low + distance], x[low] = sum;
        }
#pragma unroll 1
        for (u32 distance = 1; distance < a.run / OWN; distance *= 2) {
            float sign = threadIdx.x & distance ? -1.0f : 1.0f;
#pragma unroll
            for (u32 at = 0; at < OWN; at++) x[at] = from_lane(x[at], distance) + sign * x[at];
        }
#pragma unroll
        for (u32 at = 0; at < OWN; at++) peak = fmaxf(peak, fabsf(x[at]));
    });
    float step = block_max(peak) / 127.0f, factor = 1.0f / step;
    for_each_round<OWN>(width, [&](Channels<OWN>& x, u32 column) {
        Words<4> bytes = {};
#pragma unroll
        for (u32 at = 0; at < OWN; at++) bytes.of[at / 4] |= (u32(__float2int_rn(x[at] * factor)) & 0xff) << at % 4 * 8;
        if (column < width) a.output.at<char, Words<4>>(row, column) = bytes;
    });
    if (threadIdx.x == 0) a.steps.store(row, 0, step * rsqrtf(float(a.run)));
}

EARLY_KERNEL(quantise, Normalise, 256) {
    load_row<QUANTISED_CHANNELS>(a);
    round_to_bytes(a);
}

EARLY_KERNEL(normalise, Normalise, 512) {
    load_row<4>(a);
    for_each_round<4>(a.output.width, [&](Channels<4>& x, u32 column) {
        if (column < a.output.width) a.output.store_four(blockIdx.x, column, x.of[0]);
    });
}
