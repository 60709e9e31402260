// Takes a tile's sums through a product's epilogue.
//
// A small product's time is mostly that of the instructions that one warp runs in a row, and each branch on an argument
// costs as much as ten others. So what nearly every layer does has code of its own, in which the types are known.
#pragma once

#include "product.cuh"

// A thread has the same four columns of every `ROWS_AT_ONCE`th row.
template <Dtype DTYPE, u32 ROWS, u32 COLUMNS, u32 THREADS>
struct TileEpilogue {
    using OwnTile = Tile<ROWS, COLUMNS, THREADS>;

    static constexpr u32 FOURS = OwnTile::FOURS, ROWS_AT_ONCE = OwnTile::ROWS_AT_ONCE;
    // The rows whose residuals it loads together.
    static constexpr u32 OWN_ROWS = (ROWS + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE, STRIP = OWN_ROWS < 4 ? OWN_ROWS : 4;
    // The types of a usual product's output and residual, and of its fused output. `gemm.rs` has the same.
    static constexpr Dtype RESULT = DTYPE == F16 ? F16 : F32, FUSED = DTYPE == I8 ? F32 : DTYPE;

    struct Residuals {
        StoredFour<RESULT> rows[STRIP];
    };

    const Gemm& a;
    // Of the tile, or of the part of it that this block writes.
    u32 first_row, rows;
    u32 column_tile, column;
    // The rows in which this thread has columns.
    u32 own_rows;
    Residuals residuals;

    static DEVICE TileEpilogue of(const OwnTile& tile, u32 first, u32 rows) {
        u32 column = tile.column_of(tile.own_column());
        return {tile.a, tile.first_row + first, rows, tile.column_tile, column, column == NONE ? 0 : rows, {}};
    }

    DEVICE Residuals load_residuals(u32 above) const {
        const View& view = a.epilogue.residuals[0];
        u32 own = above + OwnTile::own_row(), end = view && a.is_usual ? own_rows : 0;
        Residuals loaded = {};
#pragma unroll
        for (u32 at = 0; at < STRIP; at++, own += ROWS_AT_ONCE) load_if(own < end, view, first_row + own, column, loaded.rows[at]);
        return loaded;
    }

    DEVICE void start() { residuals = load_residuals(0); }

    // What needs other lanes' values, which they can pass among themselves only in some tiles.
    DEVICE void combine_columns(Four& x, u32 row, bool& has_values) const {
        if constexpr (WARP % FOURS == 0) {
            if (a.is_gated) {
                x = four_of([&](u32 at) { return silu(x.of[at]); }) * from_lane(x, FOURS / 2);
                has_values &= OwnTile::own_column() < COLUMNS / 2;
            } else if (a.fused.energies) {
                float energy = lanes_sum<FOURS>(has_values ? total(x * x) : 0.0f);
                if (has_values && OwnTile::own_column() == 0) a.fused.energies.template at<float>(row, column_tile) = energy;
            }
        }
    }

    // `sums(row)` gives this thread's columns of a row, times its factor.
    template <typename Sums>
    DEVICE void write(const ColumnTerms* all_terms, Sums sums) {
        const ColumnTerms& terms = all_terms[threadIdx.x % FOURS];
        u32 warp_row = threadIdx.x / WARP * WARP / FOURS;
        if (warp_row >= rows) return;
        if (a.is_usual) write_usual(terms, rows - warp_row, sums);
        else write_any(terms, rows - warp_row, sums);
    }

    // The first output has no more than a bias and one residual, and the fused one has Snake only in f16. The warp has
    // no row from `end` on.
    template <typename Sums>
    DEVICE void write_usual(const ColumnTerms& shared_terms, u32 end, Sums sums) {
        const Fused& fused = a.fused;
        ColumnTerms terms = shared_terms;
#pragma unroll 1
        for (u32 above = 0;; above += STRIP * ROWS_AT_ONCE) {
            Residuals next = {};
            if constexpr (OWN_ROWS > STRIP) next = load_residuals(above + STRIP * ROWS_AT_ONCE);
#pragma unroll
            for (u32 at = 0; at < STRIP; at++) {
                u32 own = above + at * ROWS_AT_ONCE + OwnTile::own_row(), row = first_row + own;
                bool has_values = own < own_rows;
                // A thread with no row reads another's, to save a branch, and drops what it finds.
                Four x = sums(min(own, rows - 1));
                if constexpr (DTYPE == I8) x = x * terms.steps;
                x = x + terms.bias + residuals.rows[at].widened();
                store_if(has_values && a.epilogue.output, a.epilogue.output, row, column, StoredFour<RESULT>::of(x));
                combine_columns(x, row, has_values);
                if (fused.unary.activation != IDENTITY) x = activate(x, fused.unary.activation, fused.unary.slope);
                if (DTYPE == F16 && fused.unary.snake_frequency) x = apply(terms.fused_snake, x);
                store_if(has_values && fused.output, fused.output, row, column, StoredFour<FUSED>::of(x * terms.scale));
                if (at + 1 == OWN_ROWS || above + (at + 1) * ROWS_AT_ONCE >= end) return;
            }
            residuals = next;
        }
    }

    template <typename Sums>
    DEVICE void write_any(const ColumnTerms& terms, u32 end, Sums sums) const {
        const Fused& fused = a.fused;
#pragma unroll 1
        for (u32 above = 0; above < end; above += ROWS_AT_ONCE) {
            u32 own = above + OwnTile::own_row(), row = first_row + own;
            bool has_values = own < own_rows;
            Four x = {};
            if (has_values) x = finish(a.epilogue, terms.snake, sums(own) * terms.steps + terms.bias, row, column);
            combine_columns(x, row, has_values);
            if (has_values && fused.output) fused.output.store_four(row, column, apply(fused.unary, terms.fused_snake, x) * terms.scale);
        }
    }
};
