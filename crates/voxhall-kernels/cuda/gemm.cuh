// Matrix products, and convolutions as products whose rows are read tap by tap from where they lie.
//
// A block makes a tile of the result. It brings 128 bytes of each input row and weight row at a time into a ring of
// stages in shared memory, and multiplies one stage while the next are on their way. When there are too few tiles to
// fill the device, several blocks split a tile's sum, and its parts are added in a fixed order.
#include "cluster.cuh"
#include "tile_epilogue.cuh"
#include "warpgroup.cuh"

// The chunks of a row in a stage.
constexpr u32 STAGE_CHUNKS = 8, STEP_BYTES = STAGE_CHUNKS * CHUNK;
constexpr u32 MOST_SPLITS = 8;

// `src/gpu/kernels/tiles.rs` has the same sizes.
template <Dtype DTYPE, u32 ROWS, u32 COLUMNS, u32 WARPS, u32 USUAL_ROW_WARPS, u32 STAGES>
struct GemmBlock {
    static constexpr u32 THREADS = WARPS * WARP, AT_ONCE = THREADS / STAGE_CHUNKS;
    // In a warpgroup's product, each warp has 16 rows.
    static constexpr bool BY_WARPGROUP = HAS_WARPGROUPS && DTYPE != F32 && ROWS % 64 == 0 && 16 * WARPS >= ROWS;
    static constexpr u32 ROW_WARPS = BY_WARPGROUP ? ROWS / 16 : USUAL_ROW_WARPS, COLUMN_WARPS = WARPS / ROW_WARPS;
    // The tiles of 16 rows and of 8 columns that one warp has.
    static constexpr u32 M = ROWS / ROW_WARPS / 16, N = COLUMNS / COLUMN_WARPS / 8;
    static constexpr u32 STAGE_BYTES = (ROWS + COLUMNS) * STEP_BYTES;
    // The finished sums and the column terms take the stages' place. The padding spreads their rows over the banks.
    static constexpr u32 SUM_STRIDE = COLUMNS + 8;
    static_assert(ROWS * SUM_STRIDE * 4 + COLUMNS / 4 * sizeof(ColumnTerms) <= STAGES * STAGE_BYTES && N % 2 == 0 && ROWS <= THREADS);

    using Sums = typename SumOf<DTYPE>::Type[M][N][4];

    using OwnTile = Tile<ROWS, COLUMNS, THREADS>;
    using OwnEpilogue = TileEpilogue<DTYPE, ROWS, COLUMNS, THREADS>;

    const Gemm& a;
    OwnTile tile;
    u32 split;

    static DEVICE GemmBlock of(const Gemm& a) { return {a, OwnTile::at(a, blockIdx.x / a.splits), blockIdx.x % a.splits}; }

    static DEVICE Origin* origins() { return reinterpret_cast<Origin*>(dynamic_shared() + STAGES * STAGE_BYTES); }
    static DEVICE float* row_factors() { return reinterpret_cast<float*>(origins() + ROWS); }
    static DEVICE float* sum_at(u32 row, u32 column) { return reinterpret_cast<float*>(dynamic_shared()) + row * SUM_STRIDE + column; }
    static DEVICE ColumnTerms* column_terms() { return reinterpret_cast<ColumnTerms*>(sum_at(ROWS, 0)); }
    static DEVICE u32 warp_row() { return threadIdx.x / WARP % ROW_WARPS * M * 16; }
    static DEVICE u32 warp_column() { return threadIdx.x / WARP / ROW_WARPS * N * 8; }

    // The input's rows come first, then the weights'. Each of eight rows has its chunks in another order, so that the
    // same chunk of all eight is read with no conflict of banks.
    static DEVICE char* chunk_at(u32 stage, u32 row, u32 chunk) {
        return dynamic_shared() + stage * STAGE_BYTES + (row * STAGE_CHUNKS + (chunk ^ row % 8)) * CHUNK;
    }

    DEVICE u32 row_chunks() const { return a.weights.width * item_bytes(DTYPE) / CHUNK; }

    // A thread copies the same chunk of every `AT_ONCE`th row of a stage. This is where its next chunks are.
    struct Cursor {
        // The start of each row's current tap, or null for zeros.
        const char* inputs[ROWS / AT_ONCE];
        // A column that does not exist is read as another, and its sums are not used.
        const char* weights[COLUMNS / AT_ONCE];
        // In bytes: where it is in a row of weights, and in a tap.
        u32 in_weights, in_tap;
        u32 tap;
        // How many of its rows exist.
        u32 rows;
    };

    DEVICE u32 input_bytes() const { return a.signal.input.width * item_bytes(DTYPE); }
    DEVICE u32 tap_bytes() const { return (input_bytes() + CHUNK - 1) / CHUNK * CHUNK; }

    DEVICE void find_inputs(Cursor& cursor) const {
        const Signal& signal = a.signal;
        int distance = cursor.tap * signal.dilation;
#pragma unroll
        for (u32 at = 0; at < ROWS / AT_ONCE; at++) {
            u32 row = at * AT_ONCE + threadIdx.x / STAGE_CHUNKS;
            cursor.inputs[at] = tap_start(signal, DTYPE, origins()[row], tile.first_row + row, distance, cursor.tap < signal.taps);
        }
    }

    DEVICE Cursor cursor_at(u32 step) const {
        Cursor cursor;
        cursor.rows = (tile.rows() + AT_ONCE - 1 - threadIdx.x / STAGE_CHUNKS) / AT_ONCE;
        cursor.in_weights = step * STEP_BYTES + threadIdx.x % STAGE_CHUNKS * CHUNK;
        cursor.tap = cursor.in_weights / tap_bytes(), cursor.in_tap = cursor.in_weights % tap_bytes();
#pragma unroll
        for (u32 at = 0; at < COLUMNS / AT_ONCE; at++) {
            u32 column = tile.column_of(at * AT_ONCE + threadIdx.x / STAGE_CHUNKS);
            cursor.weights[at] = a.weights.bytes(DTYPE, column == NONE ? 0 : column, row_chunks() * CHUNK);
        }
        return cursor;
    }

    static DEVICE char* own_chunk(u32 stage) { return chunk_at(stage, threadIdx.x / STAGE_CHUNKS, threadIdx.x % STAGE_CHUNKS); }

    // A copy of no bytes reads nothing, so its address does not matter.
    DEVICE void start_weights(u32 stage, Cursor& cursor) const {
#pragma unroll
        for (u32 at = 0; at < COLUMNS / AT_ONCE; at++)
            start_copy_if(cursor.in_weights < row_chunks() * CHUNK, own_chunk(stage) + (ROWS + at * AT_ONCE) * STEP_BYTES,
                          cursor.weights[at] + cursor.in_weights);
        cursor.in_weights += STEP_BYTES;
    }

    // `IS_PLAIN` says that every tap of the tile lies in the input, and has whole chunks, and at least a step of them.
    template <bool IS_PLAIN>
    DEVICE void start_inputs(u32 stage, Cursor& cursor) const {
#pragma unroll
        for (u32 at = 0; at < ROWS / AT_ONCE; at++) {
            char* target = own_chunk(stage) + at * AT_ONCE * STEP_BYTES;
            const char* source = cursor.inputs[at] + cursor.in_tap;
            if constexpr (IS_PLAIN) start_copy_if(cursor.tap < a.signal.taps && at < cursor.rows, target, source);
            else start_copy(target, source, cursor.inputs[at] ? min(CHUNK, input_bytes() - cursor.in_tap) : 0);
        }
        cursor.in_tap += STEP_BYTES;
        if (cursor.in_tap < tap_bytes()) return;
        if constexpr (IS_PLAIN) {
            cursor.in_tap -= tap_bytes(), cursor.tap++;
#pragma unroll
            for (const char*& start : cursor.inputs) start += a.signal.dilation * a.signal.input.stride * item_bytes(DTYPE);
        } else {
#pragma unroll 1
            while (cursor.in_tap >= tap_bytes()) cursor.in_tap -= tap_bytes(), cursor.tap++;
            find_inputs(cursor);
        }
    }

    DEVICE void multiply_stage(Sums& sums, u32 stage, u32 chunks) const {
        u32 lane = threadIdx.x % WARP;
        if constexpr (DTYPE == F32) {
            // In full precision, with the sums where tensor cores would leave them.
            for (u32 chunk = 0; chunk < chunks; chunk++) {
                auto load = [&](u32 row) { return *reinterpret_cast<const Four*>(chunk_at(stage, row, chunk)); };
                Four left[2 * M];
#pragma unroll
                for (u32 m = 0; m < 2 * M; m++) left[m] = load(warp_row() + 8 * m + lane / 4);
#pragma unroll
                for (u32 n = 0; n < 2 * N; n++) {
                    Four right = load(ROWS + warp_column() + n / 2 * 8 + lane % 4 * 2 + n % 2);
#pragma unroll
                    for (u32 m = 0; m < 2 * M; m++) sums[m / 2][n / 2][m % 2 * 2 + n % 2] += total(left[m] * right);
                }
            }
        } else {
// Wholly unrolled, the largest tiles would hold more addresses than they have registers for.
#pragma unroll(M * N > 8 ? 2 : 4)
            for (u32 chunk = 0; chunk < STAGE_CHUNKS; chunk += 2) {
                const char* rows[M + N / 2];
#pragma unroll
                for (u32 m = 0; m < M; m++) rows[m] = chunk_at(stage, warp_row() + 16 * m + lane % 16, chunk + lane / 16);
#pragma unroll
                for (u32 n = 0; n < N / 2; n++)
                    rows[M + n] = chunk_at(stage, ROWS + warp_column() + 16 * n + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2);
                u32 words[M + N / 2][4], left[M][4], right[N][2];
                load_fragments(words, rows);
#pragma unroll
                for (u32 at = 0; at < 4 * M; at++) left[at / 4][at % 4] = words[at / 4][at % 4];
#pragma unroll
                for (u32 at = 0; at < 2 * N; at++) right[at / 2][at % 2] = words[M + at / 4][at % 4];
                multiply_tiles<DTYPE>(sums, left, right);
            }
        }
    }

    // Copies run `STAGES - 1` steps ahead of the products, and the first weights are on their way.
    template <bool IS_PLAIN>
    DEVICE void multiply_steps(Sums& sums, Cursor& cursor, u32 first, u32 steps) const {
        bool has_work = tile.first_row + warp_row() < a.rows && (a.is_gated || tile.column_of(warp_column()) != NONE);
        await_earlier_launches();
#pragma unroll 1
        for (u32 stage = 0; stage < STAGES - 1; stage++) {
            if (stage < steps) start_inputs<IS_PLAIN>(stage, cursor);
            end_copy_group();
        }
        tile.find_row_factors(row_factors());
#pragma unroll 1
        for (u32 step = 0, stage = 0, free = STAGES - 1; step < steps; step++, free = stage, stage = stage + 1 < STAGES ? stage + 1 : 0) {
            wait_for_copies<STAGES - 2>();
            if constexpr (BY_WARPGROUP) show_to_warpgroups();
            // Everyone's copies for this step are in, and the last step's stage is free.
            __syncthreads();
            if constexpr (BY_WARPGROUP)
                start_warpgroup_product<DTYPE>(sums[0], chunk_at(stage, 0, 0), warp_row() / 64 * 64, ROWS + warp_column());
            if (step + STAGES - 1 < steps) start_weights(free, cursor), start_inputs<IS_PLAIN>(free, cursor);
            end_copy_group();
            if constexpr (BY_WARPGROUP) end_warpgroup_product(sums[0]);
            else if (has_work) multiply_stage(sums, stage, min(STAGE_CHUNKS, row_chunks() - (first + step) * STAGE_CHUNKS));
        }
    }

    // Leaves this block's part of the tile's sums in shared memory, with the column terms.
    DEVICE void multiply(OwnEpilogue& epilogue) const {
        const Signal& signal = a.signal;
        u32 all_steps = (row_chunks() + STAGE_CHUNKS - 1) / STAGE_CHUNKS, lane = threadIdx.x % WARP;
        u32 first = all_steps * split / a.splits, steps = all_steps * (split + 1) / a.splits - first;
        Cursor cursor = cursor_at(first);
        LoadingFour loading = tile.start_term();
#pragma unroll 1
        for (u32 stage = 0; stage < min(steps, STAGES - 1); stage++) start_weights(stage, cursor);
        bool is_plain = input_bytes() == tap_bytes() && (signal.taps == 1 || tap_bytes() >= STEP_BYTES);
        Origin origin = {};
        if (threadIdx.x < tile.rows()) {
            origin = origin_of(signal, tile.first_row + threadIdx.x);
            is_plain &= origin.has_only_input((signal.taps - 1) * signal.dilation + 1);
        }
        if (threadIdx.x < ROWS) origins()[threadIdx.x] = origin;
        is_plain = __syncthreads_and(is_plain);
        find_inputs(cursor);
        Four term = tile.end_term(loading);

        Sums sums = {};
        if (is_plain) multiply_steps<true>(sums, cursor, first, steps);
        else multiply_steps<false>(sums, cursor, first, steps);
        prefetch_upcoming(a);
        epilogue.start();
        __syncthreads();
        tile.keep_term(term, column_terms());
#pragma unroll
        for (u32 at = 0; at < M * N * 2; at++) {
            u32 m = at / 2 / N, n = at / 2 % N, half = at % 2;
            float* pair = sum_at(warp_row() + 16 * m + 8 * half + lane / 4, warp_column() + 8 * n + lane % 4 * 2);
            pair[0] = float(sums[m][n][2 * half]);
            pair[1] = float(sums[m][n][2 * half + 1]);
        }
    }

    static DEVICE Four& own_sums(u32 row) { return *reinterpret_cast<Four*>(sum_at(row, OwnTile::own_column())); }

    // Sets this thread's sums in some rows to those of all the parts, which `load(which, row)` gives.
    template <typename Load>
    DEVICE void add_parts(u32 first, u32 rows, Load load) const {
#pragma unroll 1
        for (u32 row = first + tile.own_row(); row < first + rows; row += OwnTile::ROWS_AT_ONCE) {
            // All are loaded before any is used, so that the waits overlap.
            Four parts[MOST_SPLITS] = {}, sum = {};
#pragma unroll
            for (u32 which = 0; which < MOST_SPLITS; which++)
                if (which < a.splits) parts[which] = load(which, row);
#pragma unroll
            for (Four part : parts) sum = sum + part;
            own_sums(row) = sum;
        }
    }

    // Whether this block is the last of its tile, and now has the whole sums.
    DEVICE bool join_through_memory() const {
        auto part = [&](u32 which, u32 row) -> Four& {
            return a.partials.template at<float, Four>(which * a.rows + tile.first_row + row, tile.column_tile * COLUMNS + tile.own_column());
        };
        for (u32 row = tile.own_row(); row < tile.rows(); row += OwnTile::ROWS_AT_ONCE) part(split, row) = own_sums(row);
        if (!is_last_block(a.counters.template at<u32>(0, blockIdx.x / a.splits), a.splits)) return false;
        add_parts(0, tile.rows(), [&](u32 which, u32 row) { return load_coherent(part(which, row)); });
        return true;
    }

    DEVICE void run() const {
        if (tile.first_row >= true_rows(a.signal, a.rows, a.signal.output_extra)) return await_earlier_launches();
        // In a cluster, each block finishes an equal share of the rows.
        bool is_shared = HAS_CLUSTERS && a.splits > 1;
        u32 first = is_shared ? tile.rows() * split / a.splits : 0;
        u32 rows = is_shared ? tile.rows() * (split + 1) / a.splits - first : tile.rows();
        OwnEpilogue epilogue = OwnEpilogue::of(tile, first, rows);
        multiply(epilogue);
        bool writes = true;
        if (a.splits == 1) {
            __syncthreads();
        } else if constexpr (HAS_CLUSTERS) {
            meet_cluster();
            add_parts(first, rows, [&](u32 which, u32 row) { return load_from_block(which, own_sums(row)); });
            stop_reading_cluster();
        } else {
            __syncthreads();
            writes = join_through_memory();
        }
        if (writes) epilogue.write(column_terms(), [&](u32 row) { return own_sums(first + row) * splat(row_factors()[first + row]); });
        save_history(a.signal);
        if constexpr (HAS_CLUSTERS)
            if (is_shared) await_cluster_readers();
    }
};

#define GEMM(name, dtype, rows, columns, warps, row_warps, stages)                \
    EARLY_KERNEL(gemm_##name##_##rows##x##columns, Gemm, warps * WARP) {          \
        GemmBlock<dtype, rows, columns, warps, row_warps, stages>::of(a).run();   \
    }

GEMM(f32, F32, 16, 64, 4, 1, 4)
GEMM(f32, F32, 64, 64, 8, 4, 6)
GEMM(f32, F32, 128, 16, 4, 4, 2)
GEMM(bf16, BF16, 16, 64, 4, 1, 8)
GEMM(bf16, BF16, 32, 32, 4, 2, 10)
GEMM(bf16, BF16, 32, 64, 8, 2, 8)
GEMM(bf16, BF16, 64, 64, 8, 4, 6)
GEMM(bf16, BF16, 128, 64, 8, 4, 4)
GEMM(bf16, BF16, 128, 128, 8, 2, 3)
GEMM(i8, I8, 32, 64, 8, 2, 8)
GEMM(i8, I8, 64, 64, 8, 4, 6)
GEMM(i8, I8, 128, 128, 8, 2, 3)
GEMM(f16, F16, 32, 32, 4, 2, 10)
GEMM(f16, F16, 64, 64, 8, 4, 6)
GEMM(f16, F16, 128, 16, 4, 4, 2)
GEMM(f16, F16, 128, 64, 8, 4, 4)
GEMM(f16, F16, 128, 96, 8, 4, 3)
GEMM(f16, F16, 128, 128, 8, 2, 3)
