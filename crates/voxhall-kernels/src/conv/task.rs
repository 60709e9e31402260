//! The register-tiled inner loops of a convolution.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, Simd, SimdOp, SimdUnaryOp};
use rten_vecmath::Sigmoid;

use super::plan::Strip;
use super::{LINE, Lane, Line, PackedConv};
use crate::Activation;
use crate::vector::{load, store_ptr};

/// Tile heights are even, so a strip's last tile may read one row past its end.
const OVERHANG: usize = 1;
const TALLEST_TILE: usize = 12;

/// The start of a lane's result, which several tasks fill at once.
pub(super) struct Output(pub *mut f32);

// SAFETY: `Task::new` requires that concurrent tasks write disjoint values.
unsafe impl Sync for Output {}

pub(super) struct Task<'a> {
    conv: &'a PackedConv,
    lanes: &'a [Lane<'a>],
    outputs: &'a [Output],
    strips: &'a [Strip],
    panels: Range<usize>,
}

/// A strip's input with the activation applied, as `[input block][row]`. The rows of a tile are then a
/// fixed distance apart, and the inner loop needs one address register for all of them.
struct Staged {
    lines: Vec<Line>,
    rows: usize,
}

/// Walks the next panel's weights while this panel's tiles run, so that they come from memory during
/// the arithmetic instead of stalling it.
struct Prefetch {
    next: *const f32,
    /// In bytes, for each input channel of each tile.
    step: usize,
}

impl SimdOp for Task<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        assert_eq!(isa.f32().len(), self.conv.cpu.vector_len());
        let mut staged = Vec::with_capacity(self.strips.len());
        for strip in self.strips {
            staged.push(self.stage(isa, strip));
        }
        let tiles: usize = self.strips.iter().map(|strip| strip.rows.len().div_ceil(TALLEST_TILE)).sum();
        let step = (2 * size_of::<I::F32>() / tiles.max(1)).min(size_of::<Line>());
        for panel in self.panels.clone() {
            let mut ahead = Prefetch { next: self.conv.panel(panel).as_ptr_range().end.cast(), step };
            for (strip, staged) in self.strips.iter().zip(&staged) {
                if self.conv.spec.outputs == 1 {
                    self.single_output(isa, strip, staged);
                } else {
                    self.panel(isa, panel, strip, staged, &mut ahead);
                }
            }
        }
    }
}

impl<'a> Task<'a> {
    /// # Safety
    /// `outputs[lane]` must be valid for writes of that lane's whole result, `strips` must lie within
    /// their lanes, and no other running task may share both a row and a panel with this one.
    pub unsafe fn new(
        conv: &'a PackedConv,
        lanes: &'a [Lane<'a>],
        outputs: &'a [Output],
        strips: &'a [Strip],
        panels: Range<usize>,
    ) -> Self {
        Self { conv, lanes, outputs, strips, panels }
    }

    #[inline(always)]
    fn stage<I: Isa>(&self, isa: I, strip: &Strip) -> Staged {
        // Each call is compiled for its own activation, which takes the choice out of the loop.
        match self.conv.spec.before {
            Activation::Identity => self.stage_with(isa, strip, Activation::Identity),
            Activation::LeakyRelu(slope) => self.stage_with(isa, strip, Activation::LeakyRelu(slope)),
            other => self.stage_with(isa, strip, other),
        }
    }

    #[inline(always)]
    fn stage_with<I: Isa>(&self, isa: I, strip: &Strip, activation: Activation) -> Staged {
        let (ops, spec, blocks) = (isa.f32(), self.conv.spec, self.conv.input_blocks());
        let input = self.lanes[strip.lane].input;
        let rows = strip.rows.len() + spec.span() + OVERHANG;
        let mut lines = Vec::<Line>::with_capacity(blocks * rows);
        let start = lines.as_mut_ptr();
        for row in 0..rows {
            let (whole, rest) =
                input.row(strip.rows.start + row, spec.inputs).unwrap_or_default().as_chunks::<LINE>();
            for block in 0..blocks {
                let mut padded = [0.0; LINE];
                let values = whole.get(block).unwrap_or_else(|| {
                    padded[..rest.len()].copy_from_slice(rest);
                    &padded
                });
                for at in (0..LINE).step_by(ops.len()) {
                    let x = activation.apply(isa, ops.load(&values[at..]));
                    // SAFETY: the block and row are in range, and a vector's length divides a line's.
                    unsafe { ops.store_ptr(x, start.add(block * rows + row).cast::<f32>().add(at)) };
                }
            }
        }
        // SAFETY: the loops above wrote every line.
        unsafe { lines.set_len(blocks * rows) };
        Staged { lines, rows }
    }

    #[inline(always)]
    fn panel<I: Isa>(&self, isa: I, panel: usize, strip: &Strip, staged: &Staged, ahead: &mut Prefetch) {
        // AVX2 has 16 vector registers, and the others 32.
        let has_32_registers = isa.f32().len() != 8;
        let mut sums = [[isa.f32().zero(); 2]; TALLEST_TILE];
        let mut row = 0;
        while row < strip.rows.len() {
            let left = strip.rows.len() - row;
            let height = match left {
                11.. if has_32_registers => self.tile::<I, 12>(isa, panel, staged, row, ahead, &mut sums),
                7.. if has_32_registers => self.tile::<I, 8>(isa, panel, staged, row, ahead, &mut sums),
                5.. => self.tile::<I, 6>(isa, panel, staged, row, ahead, &mut sums),
                3.. => self.tile::<I, 4>(isa, panel, staged, row, ahead, &mut sums),
                _ => self.tile::<I, 2>(isa, panel, staged, row, ahead, &mut sums),
            };
            self.finish(isa, panel, strip.lane, strip.rows.start + row, &mut sums[..height.min(left)]);
            row += height;
        }
    }

    /// Multiplies `HEIGHT` rows by one panel, and returns `HEIGHT`.
    #[inline(always)]
    fn tile<I: Isa, const HEIGHT: usize>(
        &self,
        isa: I,
        panel: usize,
        staged: &Staged,
        first_row: usize,
        ahead: &mut Prefetch,
        result: &mut [[I::F32; 2]; TALLEST_TILE],
    ) -> usize {
        let (ops, spec, len) = (isa.f32(), &self.conv.spec, isa.f32().len());
        let mut weights = self.conv.panel(panel).as_ptr().cast::<f32>();
        assert!(first_row + HEIGHT + spec.span() <= staged.rows);

        let mut sums = [[ops.zero(); 2]; HEIGHT];
        for block in 0..self.conv.input_blocks() {
            for tap in 0..spec.taps {
                // SAFETY: the assertion keeps every row inside its block of `staged`, and the loops walk
                // exactly one panel of weights.
                unsafe {
                    let line =
                        staged.lines.as_ptr().add(block * staged.rows + first_row + tap * spec.dilation);
                    for channel in 0..LINE {
                        let pair = [ops.load_ptr(weights), ops.load_ptr(weights.add(len))];
                        weights = weights.add(2 * len);
                        ops.prefetch(ahead.next);
                        ahead.next = ahead.next.wrapping_byte_add(ahead.step);
                        for (row, sum) in sums.iter_mut().enumerate() {
                            let x = ops.splat((*line.add(row)).0[channel]);
                            sum[0] = ops.mul_add(x, pair[0], sum[0]);
                            sum[1] = ops.mul_add(x, pair[1], sum[1]);
                        }
                    }
                }
            }
        }
        result[..HEIGHT].copy_from_slice(&sums);
        HEIGHT
    }

    /// Applies bias, activation, gate and residuals to a tile, and writes it out.
    #[inline(always)]
    fn finish<I: Isa>(&self, isa: I, panel: usize, lane: usize, first_row: usize, sums: &mut [[I::F32; 2]]) {
        let (ops, spec) = (isa.f32(), self.conv.spec);
        let (len, width) = (ops.len(), spec.width());
        let (output, lane) = (self.outputs[lane].0, &self.lanes[lane]);
        let panel_width = if spec.gated { len } else { 2 * len };
        let columns = panel * panel_width..width.min((panel + 1) * panel_width);

        let second_bias = if spec.gated { width + columns.start } else { width.min(columns.start + len) };
        let bias = [load(isa, &lane.bias[columns.start..]), load(isa, &lane.bias[second_bias..])];
        for sum in sums.iter_mut() {
            *sum = [ops.add(sum[0], bias[0]), ops.add(sum[1], bias[1])];
        }
        if spec.gated {
            for sum in sums.iter_mut() {
                sum[0] = ops.mul(spec.after.apply(isa, sum[0]), Sigmoid {}.eval(isa, sum[1]));
            }
        } else if spec.after != Activation::Identity {
            for sum in sums.as_flattened_mut() {
                *sum = spec.after.apply(isa, *sum);
            }
        }
        for residual in &lane.residuals {
            for (row, sum) in (first_row..).zip(sums.iter_mut()) {
                let Some(values) = residual.row(row, width) else { continue };
                let values = &values[columns.clone()];
                sum[0] = ops.add(sum[0], load(isa, values));
                if values.len() > len {
                    sum[1] = ops.add(sum[1], load(isa, &values[len..]));
                }
            }
        }
        for (row, sum) in (first_row..).zip(sums.iter()) {
            // SAFETY: this task owns these columns of the row, and neither store goes beyond them.
            unsafe {
                let target = output.add(row * width + columns.start);
                store_ptr(isa, sum[0], target, columns.len());
                if columns.len() > len {
                    store_ptr(isa, sum[1], target.add(len), columns.len() - len);
                }
            }
        }
    }

    /// A vocoder's last layer would leave a panel almost empty, so it runs along the inputs instead.
    #[inline(always)]
    fn single_output<I: Isa>(&self, isa: I, strip: &Strip, staged: &Staged) {
        let (ops, spec, lane) = (isa.f32(), self.conv.spec, &self.lanes[strip.lane]);
        for first in (0..strip.rows.len()).step_by(ops.len()) {
            let count = ops.len().min(strip.rows.len() - first);
            let mut totals = [0.0; LINE];
            for (row, total) in (first..).zip(&mut totals[..count]) {
                let mut sum = ops.zero();
                for (block, taps) in self.conv.weights.chunks_exact(spec.taps).enumerate() {
                    for (tap, weights) in taps.iter().enumerate() {
                        let line = &staged.lines[block * staged.rows + row + tap * spec.dilation];
                        for at in (0..LINE).step_by(ops.len()) {
                            sum = ops.mul_add(ops.load(&line.0[at..]), ops.load(&weights.0[at..]), sum);
                        }
                    }
                }
                *total = ops.sum(sum) + lane.bias[0];
            }
            let activated = spec.after.apply(isa, ops.load(&totals)).to_array();
            for (row, y) in (strip.rows.start + first..).zip(&activated.as_ref()[..count]) {
                let residuals = lane.residuals.iter().filter_map(|residual| residual.row(row, 1));
                // SAFETY: this task owns the row, which is one value wide.
                unsafe { self.outputs[strip.lane].0.add(row).write(residuals.fold(*y, |y, x| y + x[0])) };
            }
        }
    }
}
