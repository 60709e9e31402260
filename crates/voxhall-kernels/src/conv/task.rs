//! One thread's share of a convolution.

use std::ops::Range;

use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

use super::epilogue::{Epilogue, Output};
use super::plan::Strip;
use super::prefetch::Prefetch;
use super::source::Source;
use super::tile::{Staged, TALLEST};
use super::{Lane, Line, Method, PackedConv, Rows, direct, winograd};
use crate::Channelwise;
use crate::vector::LINE;

/// Strips share tiles if no more than this many rows would be computed in vain between two of them.
const WIDEST_GAP: usize = 2;
/// A signal of fewer values is still in the cache.
const FEWEST_PREFETCHED: usize = 128 * 1024;

/// What all the tasks of one run share.
pub(super) struct Batch<'a> {
    pub conv: &'a PackedConv,
    pub lanes: &'a [Lane<'a>],
    pub function: Option<Channelwise<'a>>,
    pub outputs: &'a [Output],
    /// Only for a single lane: its tallies, and the rows in each of their pieces.
    pub tallies: Option<(Output, usize)>,
}

pub(super) struct Task<'a> {
    batch: &'a Batch<'a>,
    strips: &'a [Strip],
    panels: Range<usize>,
}

impl<'a> Task<'a> {
    /// # Safety
    /// `outputs[lane]` must be valid for writes of that lane's whole result, and likewise any tallies. `strips` must
    /// lie within their lanes and start pieces, and no other running task may share both a row and a panel with this one.
    pub unsafe fn new(batch: &'a Batch<'a>, strips: &'a [Strip], panels: Range<usize>) -> Self {
        Self { batch, strips, panels }
    }

    /// The parts of long signals that the next task needs, which this thread is likely to take.
    fn next_signals(&self) -> Vec<Range<*const f32>> {
        let Batch { conv, lanes, outputs, .. } = self.batch;
        let (spec, width) = (&conv.spec, conv.spec.width());
        let is_long = |strip: &&Strip| lanes[strip.lane].rows * width >= FEWEST_PREFETCHED;
        let Some(strip) = self.strips.last().filter(is_long).filter(|_| self.panels.len() == conv.panels())
        else {
            return Vec::new();
        };
        let lane = &lanes[strip.lane];
        let next = strip.rows.end..lane.rows.min(strip.rows.end + strip.rows.len());
        let part = |signal: &Rows, ahead: usize, width: usize| {
            let fresh = signal.fresh_rows(width);
            let [start, end] = [next.start, next.end]
                .map(|row| ((row + ahead).clamp(fresh.start, fresh.end) - fresh.start) * width);
            signal.fresh[start..end].as_ptr_range()
        };
        let [start, end] =
            [next.start, next.end].map(|row| outputs[strip.lane].0.wrapping_add(row * width).cast_const());
        let residuals = lane.residuals.iter().map(|residual| part(residual, 0, width));
        residuals.chain([start..end, part(&lane.input, spec.span(), spec.inputs)]).collect()
    }
}

impl SimdOp for Task<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let signals = self.next_signals();
        let Self { batch: &Batch { conv, lanes, function, outputs, ref tallies }, strips, panels } = self;
        assert_eq!(isa.f32().len(), conv.cpu.vector_len());
        let (spec, (points, taps)) = (&conv.spec, conv.points_and_taps());
        let run_len =
            if (taps - 1) * spec.dilation <= WIDEST_GAP && spec.outputs > 1 { strips.len() } else { 1 };
        let (mut source, mut runs) = (Source::new(spec.inputs, function), Vec::<(&[Strip], Staged)>::new());
        for run in strips.chunks(run_len) {
            let staged = match conv.method {
                Method::Direct | Method::Narrow => direct::stage(isa, conv, &mut source, lanes, run),
                Method::Winograd(shape) => winograd::stage(isa, conv, shape, &mut source, lanes, run),
            };
            runs.push((run, staged));
        }

        let tiles = runs.iter().map(|(_, staged)| staged.products().div_ceil(TALLEST)).sum::<usize>().max(1);
        let step = (conv.panel_columns() * size_of::<f32>()).div_ceil(tiles).min(size_of::<Line>());
        let bytes: usize = signals.iter().map(|signal| signal.end.addr() - signal.start.addr()).sum();
        let lines_per_tile = (bytes / size_of::<f32>() / LINE).div_ceil(tiles * points * panels.len()) + 1;
        let ahead = &mut Prefetch { next: std::ptr::null(), step, signals, lines_per_tile };
        let (mut epilogues, mut sums) = (Vec::with_capacity(run_len), Vec::new());
        for panel in panels {
            let weights = conv.panel(panel);
            ahead.next = weights.as_ptr_range().end.cast();
            for (run, staged) in &runs {
                epilogues.clear();
                for strip in *run {
                    let (lane, output) = (&lanes[strip.lane], &outputs[strip.lane]);
                    // SAFETY: `new` requires that this task alone writes these rows of this panel.
                    epilogues
                        .push(unsafe { Epilogue::new(isa, spec, panel, lane, output, strip.rows.clone()) });
                }
                match conv.method {
                    Method::Direct if spec.outputs == 1 => {
                        direct::single_output(isa, spec, weights, staged, &epilogues[0])
                    }
                    Method::Direct => {
                        direct::panel::<I, false>(isa, spec, weights, staged, ahead, &epilogues)
                    }
                    Method::Narrow => direct::panel::<I, true>(isa, spec, weights, staged, ahead, &epilogues),
                    Method::Winograd(shape) => {
                        let panel = winograd::Panel { spec, shape, weights, staged };
                        panel.run(isa, ahead, &epilogues, &mut sums);
                    }
                }
                if let Some((tallies, piece_rows)) = tallies {
                    // SAFETY: As `new` requires. The only lane has one strip in a task.
                    unsafe { epilogues[0].tally(tallies, *piece_rows) };
                }
            }
        }
    }
}
