// Products with few rows and no taps, as in decoding, whose time is that of waiting for memory.
//
// Tiles are narrow enough to fill the device, so no sum is split among blocks. A block's warps split it instead, and load
// both operands 16 bytes at a time straight into fragments, which only changes the order of the channels. The first
// weights are on their way before the launch that makes the input has ended.
#include "tile_epilogue.cuh"

constexpr u32 SKINNY_WARPS = 8;

// `AHEAD` is the steps that a warp has on their way. `src/gpu/kernels/tiles.rs` has the same sizes.
template <Dtype DTYPE, u32 ROWS, u32 COLUMNS, u32 AHEAD>
struct SkinnyBlock {
    // A warp's step has four chunks of each row, and `STRIDE` bytes lie between its steps. A row has whole steps.
    static constexpr u32 THREADS = SKINNY_WARPS * WARP, STRIDE = SKINNY_WARPS * 4 * CHUNK;
    static constexpr u32 M = (ROWS + 15) / 16, N = COLUMNS / 8, SUM_STRIDE = COLUMNS | 8;

    using OwnTile = Tile<ROWS, COLUMNS, THREADS>;
    using Sums = typename SumOf<DTYPE>::Type[M][N][4];

    // A lane has a chunk of every eighth row.
    template <u32 COUNT, bool IS_WEIGHTS>
    struct Operand {
        // From this lane's first chunk. A row that does not exist is read as another, and its sums are not used.
        const char* rows[COUNT];
        Words<4> chunks[AHEAD][COUNT];

        DEVICE void load(u32 step, u32 done) {
#pragma unroll
            for (u32 at = 0; at < COUNT; at++) {
                const char* source = rows[at] + done + step * STRIDE;
                chunks[step][at] = IS_WEIGHTS ? load_weights(source) : load_streaming(source);
            }
        }
    };

    static DEVICE void multiply_step(Sums& sums, const Words<4> (&inputs)[ROWS / 8], const Words<4> (&weights)[N]) {
#pragma unroll
        for (u32 word = 0; word < 4; word += 2) {
            u32 left[M][4] = {}, right[N][2];
#pragma unroll
            for (u32 at = 0; at < ROWS / 4; at++) left[at / 4][at / 2 % 2 + at % 2 * 2] = inputs[at / 2].of[word + at % 2];
#pragma unroll
            for (u32 at = 0; at < 2 * N; at++) right[at / 2][at % 2] = weights[at / 2].of[word + at % 2];
            multiply_tiles<DTYPE>(sums, left, right);
        }
    }

    static DEVICE void run(const Gemm& a) {
        __shared__ Four of_warps[SKINNY_WARPS][ROWS][SUM_STRIDE / 4];
        __shared__ ColumnTerms terms[OwnTile::FOURS];
        __shared__ float factors[ROWS];
        OwnTile tile = OwnTile::at(a, blockIdx.x);
        u32 warp = threadIdx.x / WARP, g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
        u32 row_bytes = a.weights.width * item_bytes(DTYPE), first = (4 * warp + t) * CHUNK;
        // What the row has from this warp's first chunk on.
        int own_bytes = int(row_bytes - 4 * warp * CHUNK);

        LoadingFour term = tile.start_term();
        Operand<N, true> weights;
        Operand<ROWS / 8, false> inputs;
#pragma unroll
        for (u32 at = 0; at < N; at++) {
            u32 column = tile.column_of(8 * at + g);
            weights.rows[at] = a.weights.bytes(DTYPE, column == NONE ? 0 : column, row_bytes) + first;
        }
#pragma unroll
        for (u32 step = 0; step < AHEAD; step++)
            if (int(step * STRIDE) < own_bytes) weights.load(step, 0);
#pragma unroll
        for (u32 at = 0; at < ROWS / 8; at++)
            inputs.rows[at] = a.signal.input.bytes(DTYPE, tile.first_row + min(8 * at + g, tile.rows() - 1), row_bytes) + first;
        auto epilogue = TileEpilogue<DTYPE, ROWS, COLUMNS, THREADS>::of(tile, 0, tile.rows());
        tile.keep_term(tile.end_term(term), terms);
        prefetch_upcoming(a);

        await_earlier_launches();
#pragma unroll
        for (u32 step = 0; step < AHEAD; step++)
            if (int(step * STRIDE) < own_bytes) inputs.load(step, 0);
        epilogue.start();
        tile.find_row_factors(factors);
        Sums sums = {};
        int done = 0;
#pragma unroll 1
        for (; done + int(AHEAD * STRIDE) < own_bytes; done += AHEAD * STRIDE) {
#pragma unroll
            for (u32 step = 0; step < AHEAD; step++) {
                multiply_step(sums, inputs.chunks[step], weights.chunks[step]);
                u32 next = done + AHEAD * STRIDE;
                if (int(next + step * STRIDE) < own_bytes) weights.load(step, next), inputs.load(step, next);
            }
        }
#pragma unroll
        for (u32 step = 0; step < AHEAD; step++) {
            if (done + int(step * STRIDE) >= own_bytes) break;
            multiply_step(sums, inputs.chunks[step], weights.chunks[step]);
        }

#pragma unroll
        for (u32 at = 0; at < ROWS / 8 * N; at++) {
            u32 eight = at / N, n = at % N;
            float* pair = &of_warps[warp][8 * eight + g][2 * n + t / 2].of[t % 2 * 2];
            pair[0] = float(sums[eight / 2][n][eight % 2 * 2]), pair[1] = float(sums[eight / 2][n][eight % 2 * 2 + 1]);
        }
        __syncthreads();
        epilogue.write(terms, [&](u32 row) {
            Four sum = {};
#pragma unroll
            for (u32 other = 0; other < SKINNY_WARPS; other++) sum = sum + of_warps[other][row][tile.own_column() / 4];
            return sum * splat(factors[row]);
        });
    }
};

#define SKINNY_GEMM(name, dtype, rows, columns, ahead)                              \
    EARLY_KERNEL(skinny_##name##_##rows##x##columns, Gemm, SKINNY_WARPS * WARP) {   \
        SkinnyBlock<dtype, rows, columns, ahead>::run(a);                           \
    }

SKINNY_GEMM(bf16, BF16, 8, 8, 8)
SKINNY_GEMM(bf16, BF16, 8, 16, 6)
SKINNY_GEMM(bf16, BF16, 8, 32, 3)
SKINNY_GEMM(bf16, BF16, 16, 16, 4)
SKINNY_GEMM(bf16, BF16, 16, 32, 2)
SKINNY_GEMM(i8, I8, 8, 16, 6)
SKINNY_GEMM(i8, I8, 8, 32, 3)
SKINNY_GEMM(i8, I8, 16, 32, 2)
