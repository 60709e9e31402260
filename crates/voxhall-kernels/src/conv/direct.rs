//! Convolution as written: one product for each tap.

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use super::epilogue::{Epilogue, ROWS};
use super::int16::Unrounded;
use super::plan::Strip;
use super::prefetch::Prefetch;
use super::source::Source;
use super::tile::{Product, Staged, TALLEST};
use super::{ConvSpec, Lane, Line, PackedConv};
use crate::Activation;
use crate::vector::{LINE, load};

/// Rows that are staged together.
const BAND: usize = 8;

#[inline(always)]
pub(super) fn stage<I: Isa>(
    isa: I,
    conv: &PackedConv,
    source: &mut Source,
    lanes: &[Lane],
    strips: &[Strip],
) -> Staged {
    // Each call is compiled for its own activation, which takes the choice out of the loop.
    match conv.spec.before {
        Activation::Identity => stage_with(isa, conv, source, lanes, strips, Activation::Identity),
        Activation::LeakyRelu(slope) => {
            stage_with(isa, conv, source, lanes, strips, Activation::LeakyRelu(slope))
        }
        other => stage_with(isa, conv, source, lanes, strips, other),
    }
}

#[inline(always)]
fn stage_with<I: Isa>(
    isa: I,
    conv: &PackedConv,
    source: &mut Source,
    lanes: &[Lane],
    strips: &[Strip],
    activation: Activation,
) -> Staged {
    let (ops, spec, lengths) = (isa.f32(), &conv.spec, strips.iter().map(|strip| strip.rows.len()));
    let mut staged = Staged::reserve(lengths, spec.span(), 1, spec.input_blocks(), conv.is_rounded);
    let (mut unrounded, lines) = (Unrounded::<BAND>::new(&staged, [0, 1]), staged.lines.as_mut_ptr());
    for (index, strip) in strips.iter().enumerate() {
        let (extent, first) = (staged.extent(index), strip.rows.start);
        let rows =
            source.rows(isa, lanes[strip.lane].input, first..first + extent.len().next_multiple_of(BAND));
        for (first, band) in extent.clone().step_by(BAND).zip(rows.0.as_chunks::<BAND>().0) {
            let (count, mut squares) = (BAND.min(extent.end - first), [ops.zero(); BAND]);
            for channel in (0..spec.input_blocks() * LINE).step_by(ops.len()) {
                let (len, mut values) = (spec.inputs.saturating_sub(channel), [ops.zero(); BAND]);
                for (value, row) in values.iter_mut().zip(band) {
                    // SAFETY: The row is whole, and the slice is the rest of it.
                    let rest = unsafe { std::slice::from_raw_parts(row.add(spec.inputs - len), len) };
                    *value = activation.apply(isa, load(isa, rest));
                }
                if conv.is_rounded {
                    unrounded.put(isa, channel, values, &mut squares);
                    continue;
                }
                for (row, value) in (first..first + count).zip(values) {
                    let line = channel / LINE * staged.rows + row;
                    // SAFETY: the block and row are in range, and a vector's length divides a line's.
                    unsafe { ops.store_ptr(value, lines.add(line).cast::<f32>().add(channel % LINE)) };
                }
            }
            if conv.is_rounded {
                unrounded.end_band(isa, &squares, first, count, &mut staged);
            }
        }
    }
    unrounded.flush(isa, &mut staged);
    // SAFETY: the strips' extents cover every row, so the loops above wrote every line.
    unsafe { staged.lines.set_len(staged.blocks * staged.rows) };
    staged
}

#[inline(always)]
pub(super) fn panel<I: Isa, const NARROW: bool>(
    isa: I,
    spec: &ConvSpec,
    weights: &[Line],
    staged: &Staged,
    ahead: &mut Prefetch,
    epilogues: &[Epilogue<I>],
) {
    let (blocks, taps, dilation) = (spec.input_blocks(), spec.taps, spec.dilation);
    let product = Product::<NARROW> {
        lines: &staged.lines,
        rows: staged.rows,
        blocks,
        weights,
        taps,
        dilation,
        steps: &staged.steps,
    };
    let mut sums = [[isa.f32().zero(); 2]; TALLEST + ROWS];
    let (mut first, mut done) = (0, 0);
    while first < staged.products() {
        let end = first + product.tile(isa, first, staged.products() - first, ahead, &mut sums);
        for (strip, epilogue) in staged.strips[done..].iter().zip(&epilogues[done..]) {
            // Rows past the tile's height get stale sums, which the next tile overwrites.
            for row in (first.max(strip.start)..end.min(strip.end)).step_by(ROWS) {
                let rows = sums[row - first..].first_chunk().expect("the sums have spare rows");
                if epilogue.plain().covers(row - strip.start, 1) {
                    epilogue.plain().write(*rows, row - strip.start, 1);
                } else {
                    epilogue.write(*rows, row - strip.start, 1);
                }
            }
            if strip.end > end {
                break;
            }
            done += 1;
        }
        first = end;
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
    for first in (0..staged.products()).step_by(ops.len()) {
        let mut totals = [0.0; LINE];
        let totals = &mut totals[..ops.len().min(staged.products() - first)];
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
