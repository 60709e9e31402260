//! A norm of each channel over the whole length of a signal.

use std::mem::MaybeUninit;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::vector::{load, store, store_ptr};
use crate::{Activation, Cpu, Snake, team};

/// Values in one task. They stay in L1 while it goes through their columns.
const TASK_VALUES: usize = 8192;
/// Rows that go through Snake together, which hides the sine's latency.
const ROWS: usize = 4;

/// Those of one channel.
#[derive(Clone, Copy, Debug)]
pub struct Moments {
    pub mean: f64,
    pub variance: f64,
}

impl Moments {
    /// For each of a signal's `width` columns.
    pub fn of_columns(cpu: Cpu, input: &[f32], width: usize) -> Vec<Self> {
        assert!(!input.is_empty() && input.len().is_multiple_of(width));
        let piece = piece_len(width);
        // Sums about the first row lose little to cancellation, and the pieces' are added in a fixed order.
        let (centre, mut sums) = (&input[..width], vec![0.0; input.len().div_ceil(piece) * 2 * width]);
        let mut pieces: Vec<_> = input.chunks(piece).zip(sums.chunks_mut(2 * width)).collect();
        team::for_each(&mut pieces, |_, (rows, sums)| cpu.run(Sums { rows, centre, sums }));
        let mut totals = vec![0.0; 2 * width];
        for sums in sums.chunks(2 * width) {
            totals.iter_mut().zip(sums).for_each(|(total, &sum)| *total += f64::from(sum));
        }
        let of_channel = |channel: usize| {
            let [mean, square] =
                [channel, width + channel].map(|at| totals[at] / (input.len() / width) as f64);
            Self { mean: mean + f64::from(centre[channel]), variance: (square - mean * mean).max(0.0) }
        };
        (0..width).map(of_channel).collect()
    }
}

fn piece_len(width: usize) -> usize {
    TASK_VALUES.div_ceil(ROWS * width) * ROWS * width
}

/// `snake(after(normalised(column) · scale + shift))`, for each column.
#[derive(Clone, Copy)]
pub struct InstanceNorm<'a> {
    pub input: &'a [f32],
    pub moments: &'a [Moments],
    pub scale: &'a [f32],
    pub shift: &'a [f32],
    pub epsilon: f32,
    pub after: Activation,
    pub snake: Option<Snake<'a>>,
}

impl InstanceNorm<'_> {
    pub fn run(self, cpu: Cpu) -> Vec<f32> {
        let (width, len) = (self.scale.len(), self.input.len());
        assert!(len.is_multiple_of(width) && self.shift.len() == width && self.moments.len() == width);
        let piece = piece_len(width);
        let line = |channel: usize| {
            let Moments { mean, variance } = self.moments[channel];
            let factor = f64::from(self.scale[channel]) / (variance + f64::from(self.epsilon)).sqrt();
            (factor as f32, (f64::from(self.shift[channel]) - factor * mean) as f32)
        };
        let (scale, shift): (Vec<_>, Vec<_>) = (0..width).map(line).unzip();

        let mut result = Vec::with_capacity(len);
        let mut pieces: Vec<_> =
            self.input.chunks(piece).zip(result.spare_capacity_mut()[..len].chunks_mut(piece)).collect();
        team::for_each(&mut pieces, |_, (input, output)| {
            cpu.run(Apply { norm: InstanceNorm { input, scale: &scale, shift: &shift, ..self }, output })
        });
        // SAFETY: The pieces cover the result, and each has written all its rows and columns.
        unsafe { result.set_len(len) };
        result
    }
}

struct Sums<'a> {
    rows: &'a [f32],
    centre: &'a [f32],
    /// Of each column, and then of its squares.
    sums: &'a mut [f32],
}

impl SimdOp for Sums<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, width) = (isa.f32(), self.centre.len());
        let (sums, squares) = self.sums.split_at_mut(width);
        // Row by row, so that memory is read in order.
        for rows in self.rows.chunks(ROWS * width) {
            for at in (0..width).step_by(ops.len()) {
                let (centre, mut sum, mut square) =
                    (load(isa, &self.centre[at..]), load(isa, &sums[at..]), load(isa, &squares[at..]));
                for row in rows.chunks_exact(width) {
                    let x = ops.sub(load(isa, &row[at..]), centre);
                    (sum, square) = (ops.add(sum, x), ops.mul_add(x, x, square));
                }
                store(isa, sum, &mut sums[at..]);
                store(isa, square, &mut squares[at..]);
            }
        }
    }
}

/// Its `scale` and `shift` have the moments in them.
struct Apply<'a> {
    norm: InstanceNorm<'a>,
    output: &'a mut [MaybeUninit<f32>],
}

impl SimdOp for Apply<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, InstanceNorm { input, scale, shift, after, snake, .. }) = (isa.f32(), self.norm);
        let width = scale.len();
        for (rows, output) in input.chunks(ROWS * width).zip(self.output.chunks_mut(ROWS * width)) {
            for at in (0..width).step_by(ops.len()) {
                let (scale, shift, mut values) =
                    (load(isa, &scale[at..]), load(isa, &shift[at..]), [ops.zero(); ROWS]);
                for (value, row) in values.iter_mut().zip(rows.chunks_exact(width)) {
                    *value = after.apply(isa, ops.mul_add(load(isa, &row[at..]), scale, shift));
                }
                if let Some(snake) = snake {
                    snake.apply_to_column(isa, at, &mut values);
                }
                for (value, row) in values.into_iter().zip(output.chunks_exact_mut(width)) {
                    // SAFETY: The row has this many values from `at` on.
                    unsafe { store_ptr(isa, value, row[at..].as_mut_ptr().cast(), width - at) };
                }
            }
        }
    }
}
