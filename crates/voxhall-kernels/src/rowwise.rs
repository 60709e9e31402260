//! Kernels that never mix channels by weight: layer normalisation and depthwise convolution.

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};
use rten_vecmath::{Sum, SumSquareSub};

use crate::vector::{load, store};
use crate::{Activation, Cpu};

/// `after(normalised(row) · scale + shift) + residual`, for each row.
pub struct LayerNorm<'a> {
    pub input: &'a [f32],
    pub scale: &'a [f32],
    pub shift: &'a [f32],
    pub epsilon: f32,
    pub after: Activation,
    pub residual: Option<&'a [f32]>,
}

impl LayerNorm<'_> {
    pub fn run(self, cpu: Cpu) -> Vec<f32> {
        cpu.run(self)
    }
}

impl SimdOp for LayerNorm<'_> {
    type Output = Vec<f32>;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Vec<f32> {
        let (ops, width) = (isa.f32(), self.scale.len());
        let mut result = vec![0.0; self.input.len()];
        for (index, (row, output)) in self.input.chunks(width).zip(result.chunks_mut(width)).enumerate() {
            let mean = Sum::new(row).eval(isa) / width as f32;
            let variance = SumSquareSub::new(row, mean).eval(isa) / width as f32;
            let (mean, spread) = (ops.splat(mean), ops.splat((variance + self.epsilon).sqrt().recip()));
            for at in (0..width).step_by(ops.len()) {
                let normalised = ops.mul(ops.sub(load(isa, &row[at..]), mean), spread);
                let y = ops.mul_add(normalised, load(isa, &self.scale[at..]), load(isa, &self.shift[at..]));
                let mut y = self.after.apply(isa, y);
                if let Some(residual) = self.residual {
                    y = ops.add(y, load(isa, &residual[index * width + at..]));
                }
                store(isa, y, &mut output[at..]);
            }
        }
        result
    }
}

/// A centred convolution of each channel with its own filter, zero-padded to keep the length.
pub struct Depthwise<'a> {
    pub input: &'a [f32],
    /// `[tap][channel]`.
    pub weights: &'a [f32],
    pub bias: &'a [f32],
    pub dilation: usize,
}

impl Depthwise<'_> {
    pub fn run(self, cpu: Cpu) -> Vec<f32> {
        cpu.run(self)
    }
}

impl SimdOp for Depthwise<'_> {
    type Output = Vec<f32>;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Vec<f32> {
        let (ops, width) = (isa.f32(), self.bias.len());
        let (rows, reach) = (self.input.len() / width, self.weights.len() / width / 2 * self.dilation);
        let mut result = self.bias.repeat(rows);
        for (row, output) in result.chunks_mut(width).enumerate() {
            for (tap, weights) in self.weights.chunks(width).enumerate() {
                let source = (row + tap * self.dilation).checked_sub(reach).filter(|&source| source < rows);
                let Some(source) = source else { continue };
                for at in (0..width).step_by(ops.len()) {
                    let x = load(isa, &self.input[source * width + at..]);
                    let y = ops.mul_add(x, load(isa, &weights[at..]), load(isa, &output[at..]));
                    store(isa, y, &mut output[at..]);
                }
            }
        }
        result
    }
}
