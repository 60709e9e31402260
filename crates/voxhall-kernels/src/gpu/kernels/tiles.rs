//! The sizes in which `gemm.cuh` and `skinny_gemm.cuh` are built, and which of them suits a product.

use anyhow::{Context, Result};

use crate::gpu::Dtype::{self, Bf16, F16, F32, I8};
use crate::gpu::launch::Grid;
use crate::gpu::{Card, Matrix};

/// Of each row, in one step of the pipeline.
const STEP_BYTES: usize = 128;
/// Of each row, in one step of a skinny kernel's warp.
const SKINNY_STEP_BYTES: usize = 64;
/// A shorter share of a sum is not worth the work of joining the shares.
const LEAST_STEPS: usize = 2;
const SPLITS: [usize; 6] = [1, 2, 3, 4, 6, 8];
const MOST_SKINNY_ROWS: usize = 32;
/// The most kernels that one type of weights has.
pub const MOST_TILINGS: usize = 11;

#[derive(Clone, Copy)]
struct Shape {
    rows: usize,
    columns: usize,
    warps: usize,
    /// In shared memory. A skinny kernel has none.
    stages: usize,
}

const fn staged(rows: usize, columns: usize, warps: usize, stages: usize) -> Shape {
    Shape { rows, columns, warps, stages }
}

const fn skinny(rows: usize, columns: usize) -> Shape {
    Shape { rows, columns, warps: 8, stages: 0 }
}

type Kernel = (&'static str, Dtype, Shape);

const KERNELS: &[Kernel] = &[
    ("gemm_f32_16x64", F32, staged(16, 64, 4, 4)),
    ("gemm_f32_64x64", F32, staged(64, 64, 8, 6)),
    ("gemm_f32_128x16", F32, staged(128, 16, 4, 2)),
    ("gemm_bf16_16x64", Bf16, staged(16, 64, 4, 8)),
    ("gemm_bf16_32x32", Bf16, staged(32, 32, 4, 10)),
    ("gemm_bf16_32x64", Bf16, staged(32, 64, 8, 8)),
    ("gemm_bf16_64x64", Bf16, staged(64, 64, 8, 6)),
    ("gemm_bf16_128x64", Bf16, staged(128, 64, 8, 4)),
    ("gemm_bf16_128x128", Bf16, staged(128, 128, 8, 3)),
    ("gemm_i8_32x64", I8, staged(32, 64, 8, 8)),
    ("gemm_i8_64x64", I8, staged(64, 64, 8, 6)),
    ("gemm_i8_128x128", I8, staged(128, 128, 8, 3)),
    ("gemm_f16_32x32", F16, staged(32, 32, 4, 10)),
    ("gemm_f16_64x64", F16, staged(64, 64, 8, 6)),
    ("gemm_f16_128x16", F16, staged(128, 16, 4, 2)),
    ("gemm_f16_128x64", F16, staged(128, 64, 8, 4)),
    ("gemm_f16_128x96", F16, staged(128, 96, 8, 3)),
    ("gemm_f16_128x128", F16, staged(128, 128, 8, 3)),
    ("skinny_bf16_8x8", Bf16, skinny(8, 8)),
    ("skinny_bf16_8x16", Bf16, skinny(8, 16)),
    ("skinny_bf16_8x32", Bf16, skinny(8, 32)),
    ("skinny_bf16_16x16", Bf16, skinny(16, 16)),
    ("skinny_bf16_16x32", Bf16, skinny(16, 32)),
    ("skinny_i8_8x16", I8, skinny(8, 16)),
    ("skinny_i8_8x32", I8, skinny(8, 32)),
    ("skinny_i8_16x32", I8, skinny(16, 32)),
];

/// A product's result, each value of which is a sum over `depth` bytes.
#[derive(Clone, Copy)]
pub(super) struct Size {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Tiling {
    pub kernel: &'static str,
    pub grid: Grid,
    pub column_tiles: usize,
    /// Padded to whole tiles.
    pub columns: usize,
    /// The blocks that share each tile's sum.
    pub splits: usize,
}

impl Matrix {
    /// How many kernels there are for its type, which is at most [`MOST_TILINGS`].
    pub fn tilings(&self) -> usize {
        kernels_for(self.weights.dtype).count()
    }
}

fn kernels_for(dtype: Dtype) -> impl Iterator<Item = Kernel> {
    KERNELS.iter().copied().filter(move |&(_, own, _)| own == dtype)
}

impl Shape {
    fn tiles(self, size: Size) -> usize {
        size.rows.div_ceil(self.rows) * size.columns.div_ceil(self.columns)
    }

    fn is_skinny(self) -> bool {
        self.stages == 0
    }

    /// After the stages, each row has an `Origin` and a factor.
    fn shared_bytes(self) -> usize {
        if self.is_skinny() {
            0
        } else {
            self.stages * (self.rows + self.columns) * STEP_BYTES + self.rows * 20
        }
    }

    /// The blocks that one multiprocessor holds. Their registers allow two.
    fn residents(self, card: &Card) -> usize {
        /// The driver's part, and a kernel's static part.
        const OTHER_SHARED_BYTES: usize = 2 << 10;
        (card.shared_bytes as usize / (self.shared_bytes() + OTHER_SHARED_BYTES)).clamp(1, 2)
    }

    /// In nanoseconds, but only good for comparing the ways of making one product. The figures are a least-squares fit
    /// to every way of making real models' layers on an H100.
    fn cost(self, size: Size, splits: usize, card: &Card) -> f64 {
        let (multiprocessors, residents) = (card.multiprocessors as usize, self.residents(card) as f64);
        let load = (self.tiles(size) * splits) as f64 / multiprocessors as f64;
        let (busiest, waves) = (load.ceil(), (load / residents).ceil());
        let steps = size.depth.div_ceil(STEP_BYTES * splits) as f64;
        let (rows, columns) = (self.rows.min(size.rows) as f64, self.columns as f64);
        // Too few blocks cannot keep the memory busy.
        let weight_steps = (size.columns * size.depth) as f64 / (STEP_BYTES * multiprocessors) as f64;
        if self.is_skinny() {
            // A second block on a multiprocessor would take the room in which the next launch starts early.
            return weight_steps / load.min(1.0) + 550.0 * waves + 1.2 * busiest * steps * (rows + columns);
        }
        let streaming = 1.2 * weight_steps / load.min(1.4).min(residents);
        let waiting = waves * (1800.0 + 500.0 * steps / (self.stages - 1) as f64);
        let joining = if splits > 1 { 220.0 + 0.07 * busiest * rows * columns } else { 0.0 };
        // Large clusters do not all fit a card that is nearly full.
        let crowding = if splits > 2 && load > 1.7 { 3400.0 } else { 0.0 };
        streaming + waiting + joining + crowding + 0.5 * load * steps * (rows + columns)
    }
}

impl Tiling {
    /// `is_plain` says that the product has no taps, and suits a skinny kernel in every way but perhaps its size.
    pub fn choose(dtype: Dtype, size: Size, is_plain: bool, card: &Card) -> Result<Self> {
        let staged = kernels_for(dtype).filter(|(.., shape)| !shape.is_skinny());
        let narrowest = staged.map(|(.., shape)| shape.columns).min().unwrap_or(0);
        let suits = |&((.., shape), splits): &(Kernel, usize)| {
            if shape.is_skinny() {
                let has_rows = size.rows <= MOST_SKINNY_ROWS && (shape.rows == 8) == (size.rows <= 8);
                return splits == 1 && has_rows && is_plain && size.depth.is_multiple_of(SKINNY_STEP_BYTES);
            }
            // The cost leaves out what a tile wastes on columns that the product lacks.
            if shape.columns > narrowest.max(2 * size.columns) {
                return false;
            }
            let has_room =
                shape.tiles(size) * splits <= shape.residents(card) * card.multiprocessors as usize;
            splits == 1 || has_room && size.depth / STEP_BYTES / splits >= LEAST_STEPS
        };
        let cost = |&((.., shape), splits): &(Kernel, usize)| shape.cost(size, splits, card);
        let choices = kernels_for(dtype).flat_map(|kernel| SPLITS.map(|splits| (kernel, splits)));
        let best = choices.filter(suits).min_by(|one, other| cost(one).total_cmp(&cost(other)));
        let (kernel, splits) = best.with_context(|| format!("weights cannot be {dtype:?}"))?;
        Ok(Self::new(kernel, size, splits))
    }

    /// With one of this type's kernels, however ill it suits. The product must be plain.
    pub fn nth(index: usize, dtype: Dtype, size: Size, card: &Card) -> Option<Self> {
        let fits = |&(.., shape): &Kernel| !shape.is_skinny() || size.depth.is_multiple_of(SKINNY_STEP_BYTES);
        let kernel = kernels_for(dtype).nth(index).filter(fits)?;
        let is_deep = size.depth / STEP_BYTES >= 2 * kernel.2.stages;
        let can_split = !kernel.2.is_skinny() && kernel.2.tiles(size) <= card.multiprocessors as usize;
        let splits = if can_split && is_deep { 2 } else { 1 };
        Some(Self::new(kernel, size, splits))
    }

    /// Whether one launch can gate its result or find its energies, for which a warp must have whole rows of a tile.
    pub fn combines_columns(&self) -> bool {
        (self.columns / self.column_tiles).is_power_of_two()
    }

    fn new((kernel, _, shape): Kernel, size: Size, splits: usize) -> Self {
        let column_tiles = size.columns.div_ceil(shape.columns);
        Self {
            kernel,
            grid: Grid {
                shared_bytes: shape.shared_bytes(),
                ..Grid::new(shape.tiles(size) * splits, 32 * shape.warps)
            },
            column_tiles,
            columns: column_tiles * shape.columns,
            splits,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(multiprocessors: u32, shared_kib: u32) -> Card {
        let (name, bandwidth, cache_bytes, is_integrated) = Default::default();
        Card { name, bandwidth, multiprocessors, shared_bytes: shared_kib << 10, cache_bytes, is_integrated }
    }

    #[test]
    fn a_sum_is_split_only_among_blocks_that_an_rtx_3060_holds_at_once() {
        for rows in [40, 64, 128] {
            let size = Size { rows, columns: 512, depth: 12_288 };
            let tiling = Tiling::choose(Bf16, size, true, &card(28, 100)).unwrap();
            assert!(tiling.splits > 1 && tiling.grid.blocks <= 28, "{rows} rows");
        }
    }

    #[test]
    fn real_layers_get_tiles_that_fit_them_and_fill_an_h100() {
        let choose = |dtype, [rows, columns, depth]: [usize; 3], is_plain| {
            let tiling =
                Tiling::choose(dtype, Size { rows, columns, depth }, is_plain, &card(132, 228)).unwrap();
            (tiling.kernel, tiling.grid.blocks)
        };
        // Each of these was the fastest way on the card, or about a microsecond behind it.
        assert_eq!(choose(Bf16, [1, 1024, 4096], true), ("skinny_bf16_8x8", 128));
        assert_eq!(choose(Bf16, [16, 4096, 2048], true), ("skinny_bf16_16x32", 128));
        assert_eq!(choose(Bf16, [16, 2048, 12_288], true), ("gemm_bf16_16x64", 192));
        assert_eq!(choose(Bf16, [128, 6144, 2048], true), ("gemm_bf16_64x64", 192));
        assert_eq!(choose(Bf16, [512, 12_288, 4096], true), ("gemm_bf16_128x128", 384));
        assert_eq!(choose(I8, [32, 16_384, 3072], true), ("gemm_i8_32x64", 256));
        assert_eq!(choose(F16, [30_720, 96, 1344], false), ("gemm_f16_128x96", 240));
        // A waveform's last layer.
        assert_eq!(choose(F16, [128 * 1920, 1, 1344], false), ("gemm_f16_128x16", 1920));
    }

    #[test]
    fn the_self_check_is_told_of_every_kernel() {
        let counts = [F32, Bf16, F16, I8].map(|dtype| kernels_for(dtype).count());
        assert_eq!(counts.into_iter().max(), Some(MOST_TILINGS));
    }
}
