//! Convolution as written: one product for each tap.

use std::ops::Range;

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use super::epilogue::{Epilogue, ROWS};
use super::tile::{OVERHANG, Prefetch, Product, Staged, TALLEST};
use super::{ConvSpec, LINE, Line, Rows};
use crate::Activation;
use crate::vector::load;

#[inline(always)]
pub(super) fn stage<I: Isa>(isa: I, spec: &ConvSpec, input: Rows, strip: Range<usize>) -> Staged {
    // Each call is compiled for its own activation, which takes the choice out of the loop.
    match spec.before {
        Activation::Identity => stage_with(isa, spec, input, strip, Activation::Identity),
        Activation::LeakyRelu(slope) => stage_with(isa, spec, input, strip, Activation::LeakyRelu(slope)),
        other => stage_with(isa, spec, input, strip, other),
    }
}

#[inline(always)]
fn stage_with<I: Isa>(
    isa: I,
    spec: &ConvSpec,
    input: Rows,
    strip: Range<usize>,
    activation: Activation,
) -> Staged {
    let (ops, blocks, rows) = (isa.f32(), spec.input_blocks(), strip.len() + spec.span() + OVERHANG);
    let mut lines = Vec::<Line>::with_capacity(blocks * rows);
    let start = lines.as_mut_ptr();
    for row in 0..rows {
        let (whole, rest) = input.row(strip.start + row, spec.inputs).unwrap_or_default().as_chunks::<LINE>();
        for block in 0..blocks {
            for at in (0..LINE).step_by(ops.len()) {
                let x = match whole.get(block) {
                    Some(values) => ops.load(&values[at..]),
                    None => load(isa, rest.get(at..).unwrap_or_default()),
                };
                // SAFETY: the block and row are in range, and a vector's length divides a line's.
                unsafe {
                    ops.store_ptr(
                        activation.apply(isa, x),
                        start.add(block * rows + row).cast::<f32>().add(at),
                    )
                };
            }
        }
    }
    // SAFETY: the loops above wrote every line.
    unsafe { lines.set_len(blocks * rows) };
    Staged { lines, rows, products: strip.len() }
}

#[inline(always)]
pub(super) fn panel<I: Isa>(
    isa: I,
    spec: &ConvSpec,
    weights: &[Line],
    staged: &Staged,
    ahead: &mut Prefetch,
    epilogue: &Epilogue<I>,
) {
    let (blocks, taps, dilation) = (spec.input_blocks(), spec.taps, spec.dilation);
    let product = Product { lines: &staged.lines, rows: staged.rows, blocks, weights, taps, dilation };
    let mut sums = [[isa.f32().zero(); 2]; TALLEST];
    let mut row = 0;
    while row < staged.products {
        let height = product.tile(isa, row, staged.products - row, ahead, &mut sums);
        // Rows past the tile's height get stale sums, which the next tile overwrites.
        for (index, rows) in sums.as_chunks::<ROWS>().0[..height.div_ceil(ROWS)].iter().enumerate() {
            epilogue.write(*rows, row + index * ROWS, 1);
        }
        row += height;
    }
}

/// A vocoder's last layer would leave a panel almost empty, so it runs along the inputs instead.
#[inline(always)]
pub(super) fn single_output<I: Isa>(
    isa: I,
    spec: &ConvSpec,
    weights: &[Line],
    staged: &Staged,
    epilogue: &Epilogue<I>,
) {
    let ops = isa.f32();
    for first in (0..staged.products).step_by(ops.len()) {
        let mut totals = [0.0; LINE];
        let totals = &mut totals[..ops.len().min(staged.products - first)];
        // Two rows at a time, since one chain of multiply-adds waits on itself.
        for (row, totals) in (first..).step_by(2).zip(totals.chunks_mut(2)) {
            let mut sums = [ops.zero(); 2];
            for (block, taps) in weights.chunks_exact(spec.taps).enumerate() {
                for (tap, weights) in taps.iter().enumerate() {
                    let lines = &staged.lines[block * staged.rows + row + tap * spec.dilation..][..2];
                    for at in (0..LINE).step_by(ops.len()) {
                        for (sum, line) in sums.iter_mut().zip(lines) {
                            *sum = ops.mul_add(ops.load(&line.0[at..]), ops.load(&weights.0[at..]), *sum);
                        }
                    }
                }
            }
            for (total, sum) in totals.iter_mut().zip(sums) {
                *total = ops.sum(sum);
            }
        }
        epilogue.write_column(totals, first);
    }
}
