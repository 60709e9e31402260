// The statistics of each channel over a whole signal, as a factor and an offset that normalise and style it.
//
// A block sums a slice of the rows for 128 channels. The last block to finish adds the slices in a fixed order.
#include "signal.cuh"

constexpr u32 MOMENT_WARPS = 8, MOMENT_CHANNELS = 4 * WARP;
// The loads that a thread has in flight.
constexpr u32 MOMENT_ROWS = 4;

struct InstanceNorm {
    Signal signal;
    // `style` has each channel's scale less one, and then its shift. `partials` has two rows for each slice.
    View factors, offsets, style, partials, counters;
    u32 slices;
    float epsilon;
};

// Sums about the first row lose little to cancellation.
struct Moments {
    Four sum, squares;
};

DEVICE Moments operator+(Moments x, Moments y) { return {x.sum + y.sum, x.squares + y.squares}; }

// Each lane gets the sum of that lane's in all warps.
DEVICE Moments across_warps(Moments own) {
    __shared__ Moments all[MOMENT_WARPS][WARP];
    u32 lane = threadIdx.x % WARP;
    // The last call's results may still be being read.
    __syncthreads();
    all[threadIdx.x / WARP][lane] = own;
    __syncthreads();
    Moments sum = {};
    for (u32 warp = 0; warp < MOMENT_WARPS; warp++) sum = sum + all[warp][lane];
    return sum;
}

// Of every `stride`th row from `first` on.
template <typename Load>
DEVICE Moments moments_of(u32 first, u32 stride, u32 rows, Load load) {
    Moments moments = {};
    Four minus_centre = load(0) * splat(-1.0f);
    for (u32 row = first; row < rows; row += MOMENT_ROWS * stride) {
        Four values[MOMENT_ROWS];
        // Past the end it reads the centre, which adds nothing, so that no load waits for a branch.
#pragma unroll
        for (u32 at = 0; at < MOMENT_ROWS; at++) values[at] = load(row + at * stride < rows ? row + at * stride : 0);
#pragma unroll
        for (u32 at = 0; at < MOMENT_ROWS; at++) {
            Four x = values[at] + minus_centre;
            moments = moments + Moments{x, x * x};
        }
    }
    return moments;
}

DEVICE void store_line(const InstanceNorm& a, Moments moments, u32 rows, u32 column) {
    u32 width = a.signal.input.width;
#pragma unroll
    for (u32 at = 0; at < 4; at++) {
        u32 channel = column + at;
        if (channel >= width) break;
        float mean = moments.sum.of[at] / rows, variance = fmaxf(moments.squares.of[at] / rows - mean * mean, 0.0f);
        float factor = (1.0f + a.style.load(0, channel)) / sqrtf(variance + a.epsilon);
        a.factors.store(0, channel, factor);
        a.offsets.store(0, channel, a.style.load(0, width + channel) - factor * (mean + a.signal.input.load(0, channel)));
    }
}

KERNEL(instance_norm, InstanceNorm, MOMENT_WARPS * WARP) {
    const View& input = a.signal.input;
    u32 rows = true_rows(a.signal, input.rows, a.signal.input_extra), warp = threadIdx.x / WARP;
    if (rows == 0) return;
    u32 slice = blockIdx.x % a.slices, own_channel = 4 * (threadIdx.x % WARP);
    u32 column = blockIdx.x / a.slices * MOMENT_CHANNELS + own_channel;
    auto partial = [&](u32 row, u32 first) -> Four& { return a.partials.at<float, Four>(row, first); };

    Moments moments = {};
    if (column < input.width) {
        u32 first = slice * MOMENT_WARPS + warp, stride = a.slices * MOMENT_WARPS;
        moments = input.dtype == F16 && !input.is_ragged
                      ? moments_of(first, stride, rows, [&](u32 row) { return input.load_vector(F16, row, column); })
                      : moments_of(first, stride, rows, [&](u32 row) { return input.load_four(row, column); });
    }
    moments = across_warps(moments);
    if (warp == 0) partial(2 * slice, column) = moments.sum, partial(2 * slice + 1, column) = moments.squares;
    if (!is_last_block(a.counters.at<u32>(0, 0), gridDim.x)) return;

    for (column = own_channel; column < a.partials.width; column += MOMENT_CHANNELS) {
        moments = {};
#pragma unroll 4
        for (slice = warp; slice < a.slices; slice += MOMENT_WARPS)
            moments = moments + Moments{load_coherent(partial(2 * slice, column)), load_coherent(partial(2 * slice + 1, column))};
        moments = across_warps(moments);
        if (warp == 0) store_line(a, moments, rows, column);
    }
}
