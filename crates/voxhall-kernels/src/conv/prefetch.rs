//! Brings memory into the cache during the arithmetic, so that the next work does not stall for it.

use std::ops::Range;

use rten_simd::Isa;
use rten_simd::ops::BitOps;

use super::Line;

pub(super) struct Prefetch {
    /// In the next panel's weights. Each tile's inner loop moves it on.
    pub next: *const f32,
    /// In bytes, for each input channel of each tile.
    pub step: usize,
    /// The parts of signals that the next task will read and write, and how many lines of them go before each tile.
    pub signals: Vec<Range<*const f32>>,
    pub lines_per_tile: usize,
}

impl Prefetch {
    #[inline(always)]
    pub fn before_tile<I: Isa>(&mut self, isa: I) {
        let Some(signal) = self.signals.last_mut() else { return };
        for _ in 0..self.lines_per_tile {
            isa.f32().prefetch(signal.start);
            signal.start = signal.start.wrapping_byte_add(size_of::<Line>());
        }
        if signal.start >= signal.end {
            self.signals.pop();
        }
    }
}
