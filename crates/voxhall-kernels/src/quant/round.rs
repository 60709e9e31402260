//! Rounds inputs to bytes.

use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::{GROUP, QUADS};

/// One row's inputs for a group, rounded to bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Group {
    pub quads: [i32; QUADS],
    /// What one step of the bytes is worth.
    pub step: f32,
    /// Their sum, times the step.
    pub total: f32,
    /// The sum of each half of them.
    pub halves: [i32; 2],
}

/// Rounds some groups of every row in a batch.
pub(super) struct Round<'a> {
    /// The batch, from the first of those groups on.
    pub values: &'a [f32],
    pub width: usize,
    /// `[group][row]`.
    pub groups: &'a mut [Group],
}

impl SimdOp for Round<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, count) = (isa.f32(), self.values.len().div_ceil(self.width));
        for (index, groups) in self.groups.chunks_exact_mut(count).enumerate() {
            for (row, group) in groups.iter_mut().enumerate() {
                let values = &self.values[row * self.width + index * GROUP..][..GROUP];
                // Magnitudes are in the order of their bits, and the compiler vectorises a maximum only of integers.
                let peak = values.iter().fold(0, |peak, value| value.abs().to_bits().max(peak));
                let (step, mut rounded) = (f32::from_bits(peak).max(1e-30) / 127.0, [0; GROUP]);
                for at in (0..GROUP).step_by(ops.len()) {
                    let scaled = ops.mul(ops.load(&values[at..]), ops.splat(step.recip()));
                    isa.i32().store(ops.to_int_round(scaled), &mut rounded[at..]);
                }
                let mut halves = [0; 2];
                for (sum, half) in halves.iter_mut().zip(rounded.as_chunks::<{ GROUP / 2 }>().0) {
                    *sum = half.iter().fold(0, |sum: i32, &value| sum.wrapping_add(value));
                }
                for (byte, value) in
                    bytemuck::cast_slice_mut::<_, i8>(&mut group.quads).iter_mut().zip(rounded)
                {
                    *byte = value as i8;
                }
                (group.step, group.total) = (step, step * halves[0].wrapping_add(halves[1]) as f32);
                group.halves = halves;
            }
        }
    }
}
