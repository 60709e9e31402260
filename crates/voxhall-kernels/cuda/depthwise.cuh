// Convolves each channel with its own filter. With no filters, it only delays the signal.
#include "epilogue.cuh"
#include "signal.cuh"

struct Depthwise {
    Epilogue epilogue;
    Signal signal;
    // `[taps, channels]`.
    View filters;
    u32 is_usual;
};

// A thread has so many neighbouring rows, for which it reads each tap's filter once. `signal.rs` has the same.
constexpr u32 DEPTHWISE_ROWS = 4;

// Whether these rows have all their taps in one unit's part of the input, as most do.
DEVICE bool are_inside(const Signal& signal, u32 first) {
    Origin origin = origin_of(signal, first);
    u32 rate = signal.units ? signal.input.rows / signal.units.rows : NONE;
    return origin.has_only_input((signal.taps - 1) * signal.dilation + DEPTHWISE_ROWS) && first % rate + DEPTHWISE_ROWS <= rate;
}

// For such rows of a signal in f16 whose epilogue has no factor and no residual.
DEVICE void filter_usual_rows(const Depthwise& a, u32 first, u32 column) {
    const Signal& signal = a.signal;
    const Epilogue& epilogue = a.epilogue;
    LoadingTerms terms = LoadingTerms::start(epilogue, column);
    Four sums[DEPTHWISE_ROWS] = {};
#pragma unroll 2
    for (u32 tap = 0; tap < signal.taps; tap++) {
        StoredFour<F32> filter = {splat(1.0f)};
        load_if(bool(a.filters), a.filters, tap, column, filter);
#pragma unroll
        for (u32 at = 0; at < DEPTHWISE_ROWS; at++)
            sums[at] = sums[at] + signal.input.load_vector(F16, first + at - signal.reach + tap * signal.dilation, column) * filter.values;
    }
    Four bias = terms.bias.end(epilogue.bias);
    Snake snake = terms.snake(epilogue.unary);
#pragma unroll
    for (u32 at = 0; at < DEPTHWISE_ROWS; at++)
        store_if(true, epilogue.output, first + at, column, StoredFour<F16>::of(apply(epilogue.unary, snake, sums[at] + bias)));
}

FLAT_KERNEL(depthwise, Depthwise, 256) {
    const Signal& signal = a.signal;
    u32 rows = true_rows(signal, a.epilogue.output.rows, signal.output_extra), own_rows = a.is_usual ? DEPTHWISE_ROWS : 1;
    for_each_four((rows + own_rows - 1) / own_rows, signal.input.width, [&](u32 group, u32 column) {
        u32 first = group * own_rows;
        if (a.is_usual && first + DEPTHWISE_ROWS <= rows && are_inside(signal, first)) return filter_usual_rows(a, first, column);
#pragma unroll 1
        for (u32 row = first; row < min(first + own_rows, rows); row++)
            finish(a.epilogue, row, column, [&] {
                Origin origin = origin_of(signal, row);
                Four sum = {};
#pragma unroll 1
                for (u32 tap = 0; tap < signal.taps; tap++) {
                    LoadingFour filter = LoadingFour::start(a.filters, tap, column);
                    Four x = load_tap(signal, origin, row, tap * signal.dilation, column);
                    sum = sum + (a.filters ? x * filter.end(a.filters) : x);
                }
                return sum;
            });
    });
    save_history(signal);
}
