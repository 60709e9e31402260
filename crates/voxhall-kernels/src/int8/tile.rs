//! One thread's share of an integer product: a register tile for each panel and group of rows.

use std::ops::Range;

use super::dot::Dot;
use super::{Block, Group, Int8Matrix, QUAD};
use crate::vector::LINE;

/// How far ahead of a lone tile its weights are fetched, in bytes.
const LOOKAHEAD: usize = 4096;

pub(super) struct Task<'a> {
    pub matrix: &'a Int8Matrix,
    pub groups: &'a [Group],
    pub panels: Range<usize>,
    /// The whole result, to which this task's columns are added.
    pub output: *mut f32,
}

/// Walks the weights ahead of the tiles, so that memory is read during the arithmetic.
struct Prefetch {
    next: *const i8,
    /// In bytes, for each quad of inputs.
    step: usize,
}

impl Task<'_> {
    /// # Safety
    /// The processor must have `D`, and the matrix must be packed for it. `output` must be valid for the
    /// groups' rows, and nothing else may touch these panels' columns meanwhile.
    #[inline(always)]
    pub unsafe fn run<D: Dot>(self) {
        let (columns, outputs) = (2 * D::LANES, self.matrix.scales.len());
        let panel_bytes = self.matrix.inputs.next_multiple_of(LINE) * columns;
        let mut sums = [[0; 2 * LINE]; 8];
        for panel in self.panels.clone() {
            let weights = self.matrix.weights.as_ptr().cast::<i8>().wrapping_add(panel * panel_bytes);
            // Several tiles share the fetching of the next panel, unless it is another thread's.
            let mut ahead = match self.groups.len() {
                0 | 1 => Prefetch { next: weights.wrapping_add(LOOKAHEAD), step: columns * QUAD },
                _ if panel + 1 == self.panels.end => Prefetch { next: weights, step: 0 },
                tiles => Prefetch {
                    next: weights.wrapping_add(panel_bytes),
                    step: (columns * QUAD).div_ceil(tiles),
                },
            };
            let scales = &self.matrix.scales[panel * columns..outputs.min((panel + 1) * columns)];
            for (index, group) in self.groups.iter().enumerate() {
                let (blocks, ahead, sums) = (&group.blocks[..], &mut ahead, &mut sums);
                // SAFETY: a panel has weights for each block of a row, and the caller vouches for `D`.
                unsafe {
                    match group.rows.len() {
                        1 => tile::<D, 1>(weights, blocks, ahead, sums),
                        2 => tile::<D, 2>(weights, blocks, ahead, sums),
                        3 => tile::<D, 3>(weights, blocks, ahead, sums),
                        5 if D::ROWS > 4 => tile::<D, 5>(weights, blocks, ahead, sums),
                        6 if D::ROWS > 4 => tile::<D, 6>(weights, blocks, ahead, sums),
                        7 if D::ROWS > 4 => tile::<D, 7>(weights, blocks, ahead, sums),
                        8 if D::ROWS > 4 => tile::<D, 8>(weights, blocks, ahead, sums),
                        _ => tile::<D, 4>(weights, blocks, ahead, sums),
                    }
                }
                for (row, (input, sums)) in (index * D::ROWS..).zip(group.rows.iter().zip(sums)) {
                    // SAFETY: the caller gave this task these columns of every row.
                    let targets = unsafe {
                        let first = self.output.add(row * outputs + panel * columns);
                        std::slice::from_raw_parts_mut(first, scales.len())
                    };
                    let excess = if D::UNSIGNED_WEIGHTS { input.sum.wrapping_mul(128) } else { 0 };
                    for ((target, scale), sum) in targets.iter_mut().zip(scales).zip(sums) {
                        *target += sum.wrapping_sub(excess) as f32 * (scale * input.scale);
                    }
                }
            }
        }
    }
}

/// # Safety
/// The processor must have `D`, and `weights` must be a panel for rows as long as those in `blocks`.
#[inline(always)]
unsafe fn tile<D: Dot, const HEIGHT: usize>(
    mut weights: *const i8,
    blocks: &[Block],
    ahead: &mut Prefetch,
    result: &mut [[i32; 2 * LINE]; 8],
) {
    let vector_bytes = D::LANES * QUAD;
    // SAFETY: the loops read two vectors for each quad of a row, which is the panel's length.
    unsafe {
        let mut sums = [[D::splat(0); 2]; HEIGHT];
        for rows in blocks.as_chunks::<HEIGHT>().0 {
            for quad in 0..LINE / QUAD {
                let pair = [D::load(weights), D::load(weights.add(vector_bytes))];
                weights = weights.add(2 * vector_bytes);
                D::prefetch(ahead.next);
                if D::LANES == LINE {
                    D::prefetch(ahead.next.wrapping_add(vector_bytes));
                }
                ahead.next = ahead.next.wrapping_add(ahead.step);
                for (sum, row) in sums.iter_mut().zip(rows) {
                    let x = D::splat(row.0.as_ptr().cast::<i32>().add(quad).read());
                    sum[0] = D::dot(sum[0], pair[0], x);
                    sum[1] = D::dot(sum[1], pair[1], x);
                }
            }
        }
        for (result, sum) in result.iter_mut().zip(sums) {
            result.as_mut_ptr().cast::<[D::Vector; 2]>().write_unaligned(sum);
        }
    }
}
