//! One thread's share of a convolution.

use std::ops::Range;

use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

use super::epilogue::{Epilogue, Output};
use super::plan::Strip;
use super::tile::{Prefetch, Staged, TALLEST};
use super::{Lane, Line, Method, PackedConv, direct, winograd};

/// Strips share tiles if no more than this many rows would be computed in vain between two of them.
const WIDEST_GAP: usize = 2;

pub(super) struct Task<'a> {
    conv: &'a PackedConv,
    lanes: &'a [Lane<'a>],
    outputs: &'a [Output],
    strips: &'a [Strip],
    panels: Range<usize>,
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
}

impl SimdOp for Task<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { conv, lanes, outputs, strips, panels } = self;
        assert_eq!(isa.f32().len(), conv.cpu.vector_len());
        let spec = &conv.spec;
        let gap = (conv.points_and_taps().1 - 1) * spec.dilation;
        let run_len = if gap <= WIDEST_GAP && spec.outputs > 1 { strips.len() } else { 1 };
        let mut runs: Vec<(&[Strip], Staged)> = Vec::new();
        for run in strips.chunks(run_len) {
            #[cfg_attr(not(target_arch = "x86_64"), expect(unused_mut))]
            let mut staged = match conv.method {
                Method::Direct | Method::Narrow => direct::stage(isa, spec, lanes, run),
                Method::Winograd(shape) => winograd::stage(isa, spec, shape, lanes, run),
            };
            #[cfg(target_arch = "x86_64")]
            if conv.is_rounded {
                // SAFETY: A vector's length says whose it is.
                unsafe {
                    match isa.f32().len() {
                        16 => super::int16::avx512::round_rows(&mut staged, spec.input_blocks()),
                        _ => super::int16::avx2::round_rows(&mut staged, spec.input_blocks()),
                    }
                }
            }
            runs.push((run, staged));
        }

        let tiles: usize = runs.iter().map(|(_, staged)| staged.products().div_ceil(TALLEST)).sum();
        let step = (conv.panel_columns() * size_of::<f32>()).div_ceil(tiles.max(1)).min(size_of::<Line>());
        let (mut epilogues, mut sums) = (Vec::with_capacity(run_len), Vec::new());
        for panel in panels {
            let weights = conv.panel(panel);
            let ahead = &mut Prefetch { next: weights.as_ptr_range().end.cast(), step };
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
            }
        }
    }
}
