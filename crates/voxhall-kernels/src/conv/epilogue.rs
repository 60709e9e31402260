//! Applies bias, activation, gate, gains and residuals to sums, and writes them out.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, Simd, SimdUnaryOp};
use rten_vecmath::Sigmoid;

use super::{ConvSpec, Lane, Rows};
use crate::Activation;
use crate::moments::tally;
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
    plain: Plain<I>,
}

/// The same for the rows, which are most, that are two whole vectors and need only the bias and residuals added.
#[derive(Clone, Copy)]
pub(super) struct Plain<I: Isa> {
    isa: I,
    bias: [I::F32; 2],
    /// These have the panel's columns of the strip's first row, or where that would be.
    residuals: [Option<*const f32>; 2],
    output: *mut f32,
    width: usize,
    /// The first and the end, within the strip.
    rows: [usize; 2],
}

impl<I: Isa> Plain<I> {
    #[inline(always)]
    pub fn covers(&self, first: usize, stride: usize) -> bool {
        first >= self.rows[0] && first + (ROWS - 1) * stride < self.rows[1]
    }

    #[inline(always)]
    pub fn write(&self, mut sums: [[I::F32; 2]; ROWS], first: usize, stride: usize) {
        assert!(self.covers(first, stride));
        let ops = self.isa.f32();
        let place = |row: usize, half: usize| (first + row * stride) * self.width + half * ops.len();
        for sum in &mut sums {
            *sum = [ops.add(sum[0], self.bias[0]), ops.add(sum[1], self.bias[1])];
        }
        // SAFETY: The output and each residual have both vectors of the rows that are covered.
        unsafe {
            for residual in self.residuals {
                let Some(residual) = residual else { break };
                for (row, sum) in sums.iter_mut().enumerate() {
                    for (half, sum) in sum.iter_mut().enumerate() {
                        *sum = ops.add(*sum, ops.load_ptr(residual.wrapping_add(place(row, half))));
                    }
                }
            }
            for (row, sum) in sums.into_iter().enumerate() {
                ops.store_ptr(sum[0], self.output.add(place(row, 0)));
                ops.store_ptr(sum[1], self.output.add(place(row, 1)));
            }
        }
    }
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
        let corner = rows.start * width + columns.start;
        let is_plain = after == Activation::Identity && lane.gains.is_empty() && columns.len() == 2 * len;
        let mut covered = if is_plain && residuals.len() <= 2 { rows.clone() } else { 0..0 };
        let mut corners = [None; 2];
        for (target, residual) in corners.iter_mut().zip(residuals) {
            let fresh = residual.fresh_rows(width);
            covered = covered.start.max(fresh.start)..covered.end.min(fresh.end);
            *target = Some(residual.fresh.as_ptr().wrapping_add(corner).wrapping_sub(fresh.start * width));
        }
        let plain = Plain {
            isa,
            bias,
            residuals: corners,
            output: output.0.wrapping_add(corner),
            width,
            rows: [covered.start, covered.end].map(|row| row.saturating_sub(rows.start)),
        };
        Self {
            isa,
            after,
            gated,
            bias,
            gains: lane.gains,
            residuals,
            output: output.0,
            width,
            rows,
            columns,
            plain,
        }
    }

    #[inline(always)]
    pub fn plain(&self) -> Plain<I> {
        self.plain
    }

    /// Once its rows are written, writes its columns of the [`tally`] of each of their pieces.
    ///
    /// # Safety
    /// The strip must start a piece, and `tallies` must have room for every piece of its lane.
    #[inline(always)]
    pub unsafe fn tally(&self, tallies: &Output, piece_rows: usize) {
        for first in self.rows.clone().step_by(piece_rows) {
            let (count, width) = (piece_rows.min(self.rows.end - first), self.width);
            // SAFETY: As the caller promises, and these rows and columns are ours alone.
            unsafe {
                let target = tallies.0.add(first / piece_rows * 2 * width);
                tally(self.isa, self.output.add(first * width), count, width, self.columns.clone(), target);
            }
        }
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
