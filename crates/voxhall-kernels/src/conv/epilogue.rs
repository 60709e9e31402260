//! Applies bias, activation, gate, gains and residuals to sums, and writes them out.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, Simd, SimdUnaryOp};
use rten_vecmath::Sigmoid;

use super::{ConvSpec, Lane, Rows};
use crate::Activation;
use crate::vector::{load, store_ptr};

/// Rows finished at a time, all in registers.
pub(super) const ROWS: usize = 4;

/// The start of a lane's result, which several tasks fill at once.
pub(super) struct Output(pub *mut f32);

// SAFETY: `Epilogue::new` requires that concurrent writers have disjoint values.
unsafe impl Sync for Output {}

/// The right to write one panel of one strip.
pub(super) struct Epilogue<'a, I: Isa> {
    isa: I,
    after: Activation,
    gated: bool,
    bias: [I::F32; 2],
    gains: &'a [f32],
    residuals: &'a [Rows<'a>],
    output: *mut f32,
    width: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl<'a, I: Isa> Epilogue<'a, I> {
    /// # Safety
    /// `output` must be valid for writes of `rows`, and nothing else may touch this panel of them.
    #[inline(always)]
    pub unsafe fn new(
        isa: I,
        spec: &ConvSpec,
        panel: usize,
        lane: &'a Lane,
        output: &Output,
        rows: Range<usize>,
    ) -> Self {
        let (len, width) = (isa.f32().len(), spec.width());
        let panel_width = if spec.gated { len } else { 2 * len };
        let columns = panel * panel_width..width.min((panel + 1) * panel_width);
        let second = if spec.gated { width + columns.start } else { width.min(columns.start + len) };
        let bias = [load(isa, &lane.bias[columns.start..]), load(isa, &lane.bias[second..])];
        let (after, gated, residuals) = (spec.after, spec.gated, &lane.residuals[..]);
        Self { isa, after, gated, bias, gains: lane.gains, residuals, output: output.0, width, rows, columns }
    }

    /// Finishes the strip's rows `first`, `first + stride` and so on, skipping any past its end.
    #[inline(always)]
    pub fn write(&self, mut sums: [[I::F32; 2]; ROWS], first: usize, stride: usize) {
        let (isa, ops, len) = (self.isa, self.isa.f32(), self.isa.f32().len());
        let (first, count) = (self.rows.start + first, self.columns.len());
        for sum in &mut sums {
            *sum = [ops.add(sum[0], self.bias[0]), ops.add(sum[1], self.bias[1])];
        }
        if self.gated || self.after != Activation::Identity {
            sums = self.activate(sums);
        }
        if !self.gains.is_empty() {
            for (index, sum) in sums.iter_mut().enumerate() {
                let gain = ops.splat(self.gains.get(first + index * stride).copied().unwrap_or(0.0));
                *sum = [ops.mul(sum[0], gain), ops.mul(sum[1], gain)];
            }
        }
        for residual in self.residuals {
            for (index, sum) in sums.iter_mut().enumerate() {
                let Some(values) = residual.row(first + index * stride, self.width) else { continue };
                let values = &values[self.columns.clone()];
                sum[0] = ops.add(sum[0], load(isa, values));
                if count > len {
                    sum[1] = ops.add(sum[1], load(isa, &values[len..]));
                }
            }
        }
        for (index, sum) in sums.into_iter().enumerate() {
            let row = first + index * stride;
            if row < self.rows.end {
                // SAFETY: the row is one of ours, and neither store goes beyond our columns.
                unsafe {
                    let target = self.output.add(row * self.width + self.columns.start);
                    store_ptr(isa, sum[0], target, count);
                    if count > len {
                        store_ptr(isa, sum[1], target.add(len), count - len);
                    }
                }
            }
        }
    }

    /// Works on a copy, so that the common case without it keeps its sums in registers.
    #[inline(always)]
    fn activate(&self, mut sums: [[I::F32; 2]; ROWS]) -> [[I::F32; 2]; ROWS] {
        let isa = self.isa;
        for sum in &mut sums {
            sum[0] = self.after.apply(isa, sum[0]);
            if self.gated {
                sum[0] = isa.f32().mul(sum[0], Sigmoid {}.eval(isa, sum[1]));
            } else {
                sum[1] = self.after.apply(isa, sum[1]);
            }
        }
        sums
    }

    /// For a layer with one output: finishes a vector of consecutive rows, which are all in the strip.
    #[inline(always)]
    pub fn write_column(&self, sums: &[f32], first: usize) {
        let (isa, ops, first) = (self.isa, self.isa.f32(), self.rows.start + first);
        assert!(self.width == 1 && self.gains.is_empty() && first + sums.len() <= self.rows.end);
        let bias = ops.broadcast_lane::<0>(self.bias[0]);
        let activated = self.after.apply(isa, ops.add(load(isa, sums), bias)).to_array();
        for (row, y) in (first..).zip(&activated.as_ref()[..sums.len()]) {
            let residuals = self.residuals.iter().filter_map(|residual| residual.row(row, 1));
            // SAFETY: the assertion makes the row one of ours, and one value wide.
            unsafe { self.output.add(row).write(residuals.fold(*y, |y, x| y + x[0])) };
        }
    }
}
