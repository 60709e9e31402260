//! A pointwise function with settings for each channel, by itself or on the way into a convolution.

use std::mem::MaybeUninit;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::vector::{load, store_ptr};
use crate::{Activation, Cpu, Snake, team};

/// Values in one task: some microseconds of work.
const TASK_VALUES: usize = 8192;
/// Rows that go through together, which hides the sine's latency.
const ROWS: usize = 4;

/// `snake(after(x · scale + shift))`.
#[derive(Clone, Copy, Default)]
pub struct Channelwise<'a> {
    /// The scales and the shifts.
    pub line: Option<[&'a [f32]; 2]>,
    pub after: Activation,
    pub snake: Option<Snake<'a>>,
}

impl Channelwise<'_> {
    pub fn run(self, cpu: Cpu, input: &[f32], width: usize) -> Vec<f32> {
        let (len, piece) = (input.len(), TASK_VALUES.div_ceil(ROWS * width) * ROWS * width);
        let mut result = Vec::with_capacity(len);
        let mut pieces: Vec<_> =
            input.chunks(piece).zip(result.spare_capacity_mut()[..len].chunks_mut(piece)).collect();
        team::for_each(&mut pieces, |_, (input, output)| {
            cpu.run(Piece { function: self, width, input, output })
        });
        // SAFETY: The pieces cover the result, and each has written all its rows and columns.
        unsafe { result.set_len(len) };
        result
    }

    /// Writes all of `output`.
    #[inline(always)]
    pub(crate) fn apply<I: Isa>(self, isa: I, width: usize, input: &[f32], output: &mut [MaybeUninit<f32>]) {
        assert!(input.len() == output.len() && input.len().is_multiple_of(width));
        let (len, whole) = (isa.f32().len(), width - width % isa.f32().len());
        let mut runs = input.chunks_exact(ROWS * width);
        let (outputs, last_outputs) = output.split_at_mut(input.len() - runs.remainder().len());
        // SAFETY: Each call is given its number of rows, and columns that they have.
        unsafe {
            for (input, output) in runs.by_ref().zip(outputs.chunks_exact_mut(ROWS * width)) {
                for at in (0..whole).step_by(len) {
                    self.apply_to_column::<I, ROWS>(isa, width, at, len, input, output);
                }
                if whole < width {
                    self.apply_to_column::<I, ROWS>(isa, width, whole, width - whole, input, output);
                }
            }
            for (input, output) in runs.remainder().chunks(width).zip(last_outputs.chunks_mut(width)) {
                for at in (0..width).step_by(len) {
                    self.apply_to_column::<I, 1>(isa, width, at, len.min(width - at), input, output);
                }
            }
        }
    }

    /// # Safety
    /// Both slices must have `HEIGHT` rows, with `len` channels from `at` on.
    #[inline(always)]
    unsafe fn apply_to_column<I: Isa, const HEIGHT: usize>(
        self,
        isa: I,
        width: usize,
        at: usize,
        len: usize,
        input: &[f32],
        output: &mut [MaybeUninit<f32>],
    ) {
        let (ops, mut values) = (isa.f32(), [isa.f32().zero(); HEIGHT]);
        for (row, value) in values.iter_mut().enumerate() {
            // SAFETY: As the caller promises.
            *value = load(isa, unsafe { input.get_unchecked(row * width + at..row * width + at + len) });
        }
        if let Some([scale, shift]) = self.line {
            let (scale, shift) = (load(isa, &scale[at..at + len]), load(isa, &shift[at..at + len]));
            for value in &mut values {
                *value = ops.mul_add(*value, scale, shift);
            }
        }
        if self.after != Activation::Identity {
            // On a copy, so that the common case keeps its values in registers.
            let mut activated = values;
            for value in &mut activated {
                *value = self.after.apply(isa, *value);
            }
            values = activated;
        }
        if let Some(snake) = self.snake {
            snake.apply_to_column(isa, at, &mut values);
        }
        for (row, value) in values.into_iter().enumerate() {
            // SAFETY: As the caller promises.
            unsafe { store_ptr(isa, value, output.as_mut_ptr().add(row * width + at).cast(), len) };
        }
    }
}

struct Piece<'a> {
    function: Channelwise<'a>,
    width: usize,
    input: &'a [f32],
    output: &'a mut [MaybeUninit<f32>],
}

impl SimdOp for Piece<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        self.function.apply(isa, self.width, self.input, self.output);
    }
}
