//! Rotates a row and rounds it to bytes.

use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, Simd, SimdOp};

use super::Block;
use crate::vector::{LINE, moment};

/// The most channels mixed together. More gain nothing.
const WIDEST_ROTATION: usize = 512;
/// A spike has more than this share of its row's energy.
const SPIKE_SHARE: f32 = 0.2;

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
    /// The channels that were left out of the bytes, and their values.
    pub spikes: Vec<(usize, f32)>,
}

pub(super) struct Quantise<'a> {
    pub row: &'a [f32],
    pub most_spikes: usize,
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
        let (values, padding) = self.scratch.split_at_mut(self.row.len());
        values.copy_from_slice(self.row);
        padding.fill(0.0);
        let mut spikes = Vec::new();
        while spikes.len() < self.most_spikes {
            let (peak, energy) = (peak(isa, self.scratch), moment::<I, 2>(isa, self.scratch, 0.0));
            let find = || self.scratch.iter().position(|value| value.abs() == peak);
            let Some(at) = (peak * peak > SPIKE_SHARE * energy).then(find).flatten() else { break };
            spikes.push((at, std::mem::take(&mut self.scratch[at])));
        }
        let size = rotate(isa, self.scratch);
        let step = peak(isa, self.scratch).max(1e-30) / 127.0;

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
        Quantised { scale: step / (size as f32).sqrt(), sum, spikes }
    }
}

#[inline(always)]
fn peak<I: Isa>(isa: I, values: &[f32]) -> f32 {
    let (ops, mut peaks) = (isa.f32(), isa.f32().zero());
    for values in values.chunks_exact(ops.len()) {
        peaks = ops.max(peaks, ops.abs(ops.load(values)));
    }
    peaks.to_array().as_ref().iter().fold(0.0, |peak, &x| x.max(peak))
}

/// How many channels are mixed together, in a row of whole blocks.
pub(crate) fn rotation_run(len: usize) -> usize {
    WIDEST_ROTATION.min(1 << len.trailing_zeros())
}

/// The Walsh-Hadamard transform of each run of channels, unnormalised. Returns the length of a run.
#[inline(always)]
fn rotate<I: Isa>(isa: I, result: &mut [f32]) -> usize {
    let (ops, len) = (isa.f32(), isa.f32().len());
    // Within a block, a product with the matrix needs no shuffles, which differ between processors.
    for target in result.as_chunks_mut::<LINE>().0 {
        let values = *target;
        for at in (0..LINE).step_by(len) {
            let mut sum = ops.zero();
            for (&value, signs) in values.iter().zip(&HADAMARD) {
                sum = ops.mul_add(ops.splat(value), ops.load(&signs[at..]), sum);
            }
            ops.store(sum, &mut target[at..]);
        }
    }
    let size = rotation_run(result.len());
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
