//! One thread's share of a convolution.

use std::ops::Range;

use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

use super::epilogue::{Epilogue, Output};
use super::plan::Strip;
use super::tile::{Prefetch, TALLEST};
use super::{Lane, Line, Method, PackedConv, direct, winograd};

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
        let (spec, mut staged) = (&conv.spec, Vec::with_capacity(strips.len()));
        for strip in strips {
            let input = lanes[strip.lane].input;
            staged.push(match conv.method {
                Method::Direct => direct::stage(isa, spec, input, strip.rows.clone()),
                Method::Winograd(shape) => winograd::stage(isa, spec, shape, input, strip.rows.clone()),
            });
        }

        let tiles: usize = staged.iter().map(|staged| staged.products.div_ceil(TALLEST)).sum();
        let step = (2 * size_of::<I::F32>() / tiles.max(1)).min(size_of::<Line>());
        for panel in panels {
            let weights = conv.panel(panel);
            let mut ahead = Prefetch { next: weights.as_ptr_range().end.cast(), step };
            for (strip, staged) in strips.iter().zip(&staged) {
                let (lane, output) = (&lanes[strip.lane], &outputs[strip.lane]);
                // SAFETY: `new` requires that this task alone writes these rows of this panel.
                let epilogue = unsafe { Epilogue::new(isa, spec, panel, lane, output, strip.rows.clone()) };
                match conv.method {
                    Method::Direct if spec.outputs == 1 => {
                        direct::single_output(isa, spec, weights, staged, &epilogue)
                    }
                    Method::Direct => direct::panel(isa, spec, weights, staged, &mut ahead, &epilogue),
                    Method::Winograd(shape) => {
                        winograd::panel(isa, spec, shape, weights, staged, &mut ahead, &epilogue)
                    }
                }
            }
        }
    }
}
