// What the kernels for products share: their arguments, and a block's tile of the result.
#pragma once

#include "epilogue.cuh"
#include "signal.cuh"

// The next layer's first step, done here to save a launch and a pass over the result.
struct Fused {
    // The result goes through `unary` and is multiplied by `scale`. For an RMS norm, which the next product finishes,
    // `energies` gets each row's sum of squares in each tile.
    View output, scale, energies;
    Unary unary;
};

struct Gemm {
    Epilogue epilogue;
    Fused fused;
    Signal signal;
    // A row of `weights` has each tap's channels, padded to whole chunks. For bytes, `row_steps` and `column_steps`
    // say what a step is worth. `energies` are those of the product before.
    View weights, row_steps, column_steps, energies, partials, counters;
    u32 rows, splits;
    // For SwiGLU: the fused output is the SiLU of the first half of the columns times the second half.
    u32 is_gated;
    // See `tile_epilogue.cuh`.
    u32 is_usual;
    float epsilon;
    // Weights of later products, which this one brings into the L2 cache. Each is a row of bytes, and its stride is a
    // block's share.
    View upcoming[2];
};

// The bytes in one load.
constexpr u32 CHUNK = 16;

template <Dtype>
struct SumOf {
    using Type = float;
};

template <>
struct SumOf<I8> {
    using Type = int;
};

// What the epilogue needs for four columns, whatever the row.
struct ColumnTerms {
    Four steps, bias, scale;
    Snake snake, fused_snake;
};

// Each block asks for its share. The memory is then kept busy while launches start, end and wait for each other.
DEVICE void prefetch_upcoming(const Gemm& a) {
    if (threadIdx.x + 1 < blockDim.x) return;
#pragma unroll
    for (const View& weights : a.upcoming) {
        u32 first = blockIdx.x * weights.stride;
        if (first < weights.width) prefetch(weights.data + first, min(weights.stride, weights.width - first));
    }
}

template <u32 ROWS, u32 COLUMNS, u32 THREADS>
struct Tile {
    static constexpr u32 FOURS = COLUMNS / 4, ROWS_AT_ONCE = THREADS / FOURS, TERMS = sizeof(ColumnTerms) / sizeof(Four);
    static_assert(TERMS * FOURS <= THREADS);

    const Gemm& a;
    u32 first_row, column_tile;

    static DEVICE Tile at(const Gemm& a, u32 index) {
        u32 row_tiles = (a.rows + ROWS - 1) / ROWS, column_tiles = (a.weights.rows + COLUMNS - 1) / COLUMNS;
        // Neighbouring blocks share a piece of the larger operand, which is then read from memory only once.
        if (row_tiles <= column_tiles) return {a, index % row_tiles * ROWS, index / row_tiles};
        return {a, index / column_tiles * ROWS, index % column_tiles};
    }

    static DEVICE u32 own_row() { return threadIdx.x < ROWS_AT_ONCE * FOURS ? threadIdx.x / FOURS : ROWS; }
    static DEVICE u32 own_column() { return threadIdx.x % FOURS * 4; }

    DEVICE u32 rows() const { return min(ROWS, a.rows - first_row); }

    // The result's column for one of the tile's, or `NONE`. A gated tile has matching columns of both halves.
    DEVICE u32 column_of(u32 own) const {
        u32 span = a.is_gated ? COLUMNS / 2 : COLUMNS, width = a.weights.rows >> a.is_gated;
        u32 is_second = own >= span, column = column_tile * span + own - is_second * span;
        return column < width ? column + is_second * width : NONE;
    }

    // Each thread fetches one of the column terms, in the order of their fields.
    DEVICE const View& own_term() const {
        const Unary &unary = a.epilogue.unary, &fused = a.fused.unary;
        switch (threadIdx.x / FOURS) {
            case 0: return a.column_steps;
            case 1: return a.epilogue.bias;
            case 2: return a.fused.scale;
            case 3: return unary.snake_frequency;
            case 4: return unary.snake_depth;
            case 5: return fused.snake_frequency;
            default: return fused.snake_depth;
        }
    }

    DEVICE LoadingFour start_term() const {
        const View& view = own_term();
        u32 column = column_of(own_column());
        if (threadIdx.x >= TERMS * FOURS || !view || column == NONE) return {};
        return LoadingFour::start(view, 0, column % view.width);
    }

    DEVICE Four end_term(const LoadingFour& loading) const {
        const View& view = own_term();
        return view ? loading.end(view) : splat(threadIdx.x / FOURS == 1 ? 0.0f : 1.0f);
    }

    static DEVICE void keep_term(Four term, ColumnTerms* terms) {
        if (threadIdx.x < TERMS * FOURS) reinterpret_cast<Four*>(&terms[threadIdx.x % FOURS])[threadIdx.x / FOURS] = term;
    }

    // Writes what each row's sums must be multiplied by. Several threads add up a row's energies.
    DEVICE void find_row_factors(float* factors) const {
        constexpr u32 LANES = THREADS / ROWS < WARP ? THREADS / ROWS : WARP, AT_ONCE = LANES == WARP ? 4 : 8;
        u32 own = threadIdx.x / LANES, lane = threadIdx.x % LANES, row = first_row + min(own, rows() - 1);
        if (threadIdx.x / WARP * WARP / LANES >= rows()) return;
        float factor = 1.0f;
        load_if(bool(a.row_steps), a.row_steps.template address<float>(row, 0, bool(a.row_steps)), factor);
        if (a.energies) {
            float energy = 0.0f;
#pragma unroll 1
            for (u32 first = lane; first - lane < a.energies.width; first += AT_ONCE * LANES) {
                const float* source = a.energies.template address<float>(row, first, first < a.energies.width);
                // All are loaded before any is used, so that the waits overlap.
                float parts[AT_ONCE] = {};
#pragma unroll
                for (u32 at = 0; at < AT_ONCE; at++) load_if(first + at * LANES < a.energies.width, source + at * LANES, parts[at]);
#pragma unroll
                for (float part : parts) energy += part;
            }
            factor = rsqrtf(__fdividef(lanes_sum<LANES>(energy), a.signal.input.width) + a.epsilon);
        }
        if (lane == 0 && own < ROWS) factors[own] = factor;
    }
};
