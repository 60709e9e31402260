//! A convolution of each channel with its own filter, between optional Snake functions.

use std::sync::atomic::{AtomicPtr, Ordering};

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::rowwise::Snake;
use crate::vector::{load, store_ptr};
use crate::{Cpu, Rows, team};

/// The most rows and channels in a task. One vector of its channels stays in the first-level cache.
const STRIP_ROWS: usize = 256;
const STRIP_CHANNELS: usize = 64;
/// Rows summed at a time, since one chain of multiply-adds waits on itself.
const ROWS: usize = 4;

/// Output row `t` is `after(bias + Σ weight[tap] · before(input[t + tap · dilation]))`.
#[derive(Clone, Copy)]
pub struct Depthwise<'a> {
    /// `[tap][channel]`.
    pub weights: &'a [f32],
    pub bias: &'a [f32],
    pub dilation: usize,
    pub before: Option<Snake<'a>>,
    pub after: Option<Snake<'a>>,
}

#[derive(Clone, Copy)]
struct Strip<'a> {
    filters: Depthwise<'a>,
    input: Rows<'a>,
    output: &'a AtomicPtr<f32>,
    first_row: usize,
    rows: usize,
    first_channel: usize,
}

impl Depthwise<'_> {
    /// Computes the given number of rows for each input.
    pub fn run(self, cpu: Cpu, lanes: &[(usize, Rows)]) -> Vec<Vec<f32>> {
        let width = self.bias.len();
        let len = |rows: usize| rows.checked_mul(width).expect("output size overflows");
        let mut results: Vec<Vec<f32>> = lanes.iter().map(|lane| Vec::with_capacity(len(lane.0))).collect();
        let outputs: Vec<_> = results.iter_mut().map(|result| AtomicPtr::new(result.as_mut_ptr())).collect();
        let mut strips = Vec::new();
        for (&(all, input), output) in lanes.iter().zip(&outputs) {
            for first_row in (0..all).step_by(STRIP_ROWS) {
                let rows = STRIP_ROWS.min(all - first_row);
                let strip =
                    |first_channel| Strip { filters: self, input, output, first_row, rows, first_channel };
                strips.extend((0..width).step_by(STRIP_CHANNELS).map(strip));
            }
        }
        team::run(strips.len(), &|index| cpu.run(strips[index]));
        for (result, lane) in results.iter_mut().zip(lanes) {
            // SAFETY: the strips cover every row and channel, so every value has been written.
            unsafe { result.set_len(len(lane.0)) };
        }
        results
    }
}

impl SimdOp for Strip<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, Depthwise { weights, bias, dilation, before, after }) = (isa.f32(), self.filters);
        let (width, output) = (bias.len(), self.output.load(Ordering::Relaxed));
        let span = (weights.len() / width - 1) * dilation;
        let mut column = vec![ops.zero(); self.rows.next_multiple_of(ROWS) + span];
        let mut taps = vec![ops.zero(); weights.len() / width];
        for at in (self.first_channel..width.min(self.first_channel + STRIP_CHANNELS)).step_by(ops.len()) {
            for (tap, weights) in taps.iter_mut().zip(weights.chunks(width)) {
                *tap = load(isa, &weights[at..]);
            }
            for (row, staged) in (self.first_row..).zip(&mut column[..self.rows + span]) {
                *staged = match self.input.row(row, width) {
                    Some(values) => load(isa, &values[at..]),
                    None => ops.zero(),
                };
            }
            if let Some(snake) = before {
                snake.apply_to_column(isa, at, &mut column[..self.rows + span]);
            }
            // Sums overwrite inputs that no later row reads.
            for row in (0..self.rows).step_by(ROWS) {
                let mut sums = [load(isa, &bias[at..]); ROWS];
                for (index, &tap) in taps.iter().enumerate() {
                    for (sum, &x) in sums.iter_mut().zip(&column[row + index * dilation..][..ROWS]) {
                        *sum = ops.mul_add(x, tap, *sum);
                    }
                }
                column[row..row + ROWS].copy_from_slice(&sums);
            }
            if let Some(snake) = after {
                snake.apply_to_column(isa, at, &mut column[..self.rows]);
            }
            for (row, &y) in (self.first_row..).zip(&column[..self.rows]) {
                // SAFETY: the output has room for this row, and no other strip has these channels of it.
                unsafe { store_ptr(isa, y, output.add(row * width + at), width - at) };
            }
        }
    }
}
