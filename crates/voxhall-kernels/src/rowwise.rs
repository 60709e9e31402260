//! Kernels that never mix channels by weight: norms and pointwise functions.

use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, SimdOp, SimdUnaryOp};
use rten_vecmath::Silu;

use crate::vector::{load, moment, store};
use crate::{Activation, Cpu, team};

/// Values in one task: some microseconds of work.
const TASK_VALUES: usize = 8192;
/// `sin²(πt) / t²` as a polynomial in `t²`, highest power first, to f32's precision for `t` from -½ to ½.
const SINE_SQUARED: [f32; 6] = [-3.366_435, 13.056_591, -30.102_997, 42.727_35, -32.469_677, 9.869_604];

/// `after(normalised(row) · scale + shift) + residual`, for each row.
#[derive(Clone, Copy)]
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
        let (mut result, len) = (vec![0.0; self.input.len()], TASK_VALUES.next_multiple_of(self.scale.len()));
        team::for_each(&mut result.chunks_mut(len).collect::<Vec<_>>(), |index, output| {
            let residual = self.residual.map(|residual| &residual[index * len..]);
            cpu.run(NormPiece(Self { input: &self.input[index * len..], residual, ..self }, output));
        });
        result
    }
}

/// As many rows as its output has room for.
struct NormPiece<'a>(LayerNorm<'a>, &'a mut [f32]);

impl SimdOp for NormPiece<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self(norm, result) = self;
        let (ops, width) = (isa.f32(), norm.scale.len());
        for (index, (row, output)) in norm.input.chunks(width).zip(result.chunks_mut(width)).enumerate() {
            let mean = moment::<I, 1>(isa, row, 0.0) / width as f32;
            let variance = moment::<I, 2>(isa, row, mean) / width as f32;
            let (mean, spread) = (ops.splat(mean), ops.splat((variance + norm.epsilon).sqrt().recip()));
            for at in (0..width).step_by(ops.len()) {
                let normalised = ops.mul(ops.sub(load(isa, &row[at..]), mean), spread);
                let y = ops.mul_add(normalised, load(isa, &norm.scale[at..]), load(isa, &norm.shift[at..]));
                let mut y = norm.after.apply(isa, y);
                if let Some(residual) = norm.residual {
                    y = ops.add(y, load(isa, &residual[index * width + at..]));
                }
                store(isa, y, &mut output[at..]);
            }
        }
    }
}

/// `x + depth · sin²(frequency · x)`, with both given for each channel. It maps zero to zero.
#[derive(Clone, Copy)]
pub struct Snake<'a> {
    pub frequency: &'a [f32],
    pub depth: &'a [f32],
}

impl Snake<'_> {
    /// For rows of the channels from `at` on.
    #[inline(always)]
    pub(crate) fn apply_to_column<I: Isa>(self, isa: I, at: usize, rows: &mut [I::F32]) {
        let (ops, frequency, depth) =
            (isa.f32(), load(isa, &self.frequency[at..]), load(isa, &self.depth[at..]));
        let frequency = ops.mul(frequency, ops.splat(std::f32::consts::FRAC_1_PI));
        for x in rows {
            let periods = ops.mul(*x, frequency);
            let phase = ops.sub(periods, ops.round_ties_even(periods));
            let square = ops.mul(phase, phase);
            let mut ratio = ops.splat(SINE_SQUARED[0]);
            for coefficient in &SINE_SQUARED[1..] {
                ratio = ops.mul_add(ratio, square, ops.splat(*coefficient));
            }
            *x = ops.mul_add(ratio, ops.mul(square, depth), *x);
        }
    }
}

/// A function of each row alone.
#[derive(Clone, Copy)]
pub enum RowFunction<'a> {
    Activation(Activation),
    RmsNorm {
        scale: &'a [f32],
        epsilon: f32,
    },
    /// `silu(first half) · second half`.
    SwiGlu,
    Snake(Snake<'a>),
}

impl RowFunction<'_> {
    /// Channels in the result, for an input of `width`.
    pub fn result_width(self, width: usize) -> usize {
        if matches!(self, Self::SwiGlu) { width / 2 } else { width }
    }

    /// Applies the function to several signals of `width` channels.
    pub fn run(self, cpu: Cpu, inputs: &[&[f32]], width: usize) -> Vec<Vec<f32>> {
        let (rows, result_width) = (TASK_VALUES.div_ceil(width), self.result_width(width));
        let mut results: Vec<_> = inputs.iter().map(|x| vec![0.0; x.len() / width * result_width]).collect();
        let pieces = inputs.iter().zip(&mut results);
        let pieces = pieces.flat_map(|(x, y)| x.chunks(rows * width).zip(y.chunks_mut(rows * result_width)));
        team::for_each(&mut pieces.collect::<Vec<_>>(), |_, (input, output)| {
            cpu.run(Piece { function: self, width, input, output });
        });
        results
    }
}

struct Piece<'a> {
    function: RowFunction<'a>,
    width: usize,
    input: &'a [f32],
    output: &'a mut [f32],
}

impl SimdOp for Piece<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, width) = (isa.f32(), self.function.result_width(self.width));
        for (x, y) in self.input.chunks_exact(self.width).zip(self.output.chunks_exact_mut(width)) {
            let vectors = (0..width).step_by(ops.len());
            match self.function {
                RowFunction::RmsNorm { scale, epsilon } => normalise_rms(isa, x, scale, epsilon, y),
                RowFunction::Activation(activation) => {
                    for at in vectors {
                        store(isa, activation.apply(isa, load(isa, &x[at..])), &mut y[at..]);
                    }
                }
                RowFunction::SwiGlu => {
                    for at in vectors {
                        let gate = Silu {}.eval(isa, load(isa, &x[at..]));
                        store(isa, ops.mul(gate, load(isa, &x[width + at..])), &mut y[at..]);
                    }
                }
                RowFunction::Snake(snake) => {
                    for at in vectors {
                        let mut value = [load(isa, &x[at..])];
                        snake.apply_to_column(isa, at, &mut value);
                        store(isa, value[0], &mut y[at..]);
                    }
                }
            }
        }
    }
}

#[inline(always)]
pub(crate) fn normalise_rms<I: Isa>(isa: I, row: &[f32], scale: &[f32], epsilon: f32, result: &mut [f32]) {
    let ops = isa.f32();
    let factor = ops.splat((moment::<I, 2>(isa, row, 0.0) / row.len() as f32 + epsilon).sqrt().recip());
    for at in (0..row.len()).step_by(ops.len()) {
        let normalised = ops.mul(load(isa, &row[at..]), factor);
        store(isa, ops.mul(normalised, load(isa, &scale[at..])), &mut result[at..]);
    }
}
