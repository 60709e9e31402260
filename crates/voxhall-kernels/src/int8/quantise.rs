//! Rotates a row and rounds it to bytes.

use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, Simd, SimdOp};

use super::Block;
use crate::vector::LINE;

/// The most channels mixed together. More gain nothing.
const WIDEST_ROTATION: usize = 512;

const HADAMARD: [[f32; LINE]; LINE] = {
    let (mut matrix, mut at) = ([[1.0; LINE]; LINE], 0);
    while at < LINE * LINE {
        if ((at / LINE) & (at % LINE)).count_ones() % 2 == 1 {
            matrix[at / LINE][at % LINE] = -1.0;
        }
        at += 1;
    }
    matrix
};

pub(super) struct Quantised {
    /// What one step of the bytes is worth.
    pub scale: f32,
    pub sum: i32,
}

pub(super) struct Quantise<'a> {
    pub row: &'a [f32],
    /// As long as the row, rounded up to whole blocks.
    pub scratch: &'a mut [f32],
    /// Every `stride`-th of these is written.
    pub blocks: &'a mut [Block],
    pub stride: usize,
}

impl SimdOp for Quantise<'_> {
    type Output = Quantised;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Quantised {
        let (ops, len) = (isa.f32(), isa.f32().len());
        let size = rotate(isa, self.row, self.scratch);
        let mut peaks = ops.zero();
        for values in self.scratch.chunks_exact(len) {
            peaks = ops.max(peaks, ops.abs(ops.load(values)));
        }
        let step = peaks.to_array().as_ref().iter().fold(1e-30, |peak, &x| x.max(peak)) / 127.0;

        let (factor, mut sums) = (ops.splat(step.recip()), isa.i32().zero());
        let targets = self.blocks.iter_mut().step_by(self.stride);
        for (values, block) in self.scratch.as_chunks::<LINE>().0.iter().zip(targets) {
            let mut rounded = [0; LINE];
            for at in (0..LINE).step_by(len) {
                let integers = ops.to_int_round(ops.mul(ops.load(&values[at..]), factor));
                sums = isa.i32().add(sums, integers);
                isa.i32().store(integers, &mut rounded[at..]);
            }
            for (byte, integer) in block.0.iter_mut().zip(rounded) {
                *byte = integer as i8;
            }
        }
        let sum = sums.to_array().as_ref().iter().fold(0, |total: i32, &x| total.wrapping_add(x));
        Quantised { scale: step / (size as f32).sqrt(), sum }
    }
}

/// The Walsh-Hadamard transform of each run of channels, unnormalised. Returns the length of a run.
#[inline(always)]
fn rotate<I: Isa>(isa: I, row: &[f32], result: &mut [f32]) -> usize {
    let (ops, len) = (isa.f32(), isa.f32().len());
    let ((whole, rest), mut last) = (row.as_chunks::<LINE>(), [0.0; LINE]);
    last[..rest.len()].copy_from_slice(rest);
    // Within a block, a product with the matrix needs no shuffles, which differ between processors.
    for (index, target) in result.as_chunks_mut::<LINE>().0.iter_mut().enumerate() {
        let values = whole.get(index).unwrap_or(&last);
        for at in (0..LINE).step_by(len) {
            let mut sum = ops.zero();
            for (&value, signs) in values.iter().zip(&HADAMARD) {
                sum = ops.mul_add(ops.splat(value), ops.load(&signs[at..]), sum);
            }
            ops.store(sum, &mut target[at..]);
        }
    }
    let size = WIDEST_ROTATION.min(1 << result.len().trailing_zeros());
    for half in (LINE.ilog2()..size.ilog2()).map(|power| 1 << power) {
        for run in result.chunks_exact_mut(2 * half) {
            let (low, high) = run.split_at_mut(half);
            for (low, high) in low.chunks_exact_mut(len).zip(high.chunks_exact_mut(len)) {
                let (a, b) = (ops.load(low), ops.load(high));
                ops.store(ops.add(a, b), low);
                ops.store(ops.sub(a, b), high);
            }
        }
    }
    size
}
