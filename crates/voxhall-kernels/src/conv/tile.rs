//! The register tile: up to twelve rows of input by one panel of weights.

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use super::{LINE, Line};

pub(super) const TALLEST: usize = 12;
/// Tile heights are even, so the last tile may read one row past the end.
pub(super) const OVERHANG: usize = 1;

/// Two vectors of outputs for each row.
pub(super) type Sums<I> = [[<I as Isa>::F32; 2]; TALLEST];

/// A strip's input, rearranged as `[block of channels][row]`. The rows of a tile are then a fixed
/// distance apart, and the inner loop needs one address register for all of them.
pub(super) struct Staged {
    pub lines: Vec<Line>,
    /// Lines in each block.
    pub rows: usize,
    /// Rows to multiply. The rest are there for the taps to reach.
    pub products: usize,
}

/// Walks the next panel's weights while this panel's tiles run, so that they come from memory during
/// the arithmetic instead of stalling it.
pub(super) struct Prefetch {
    pub next: *const f32,
    /// In bytes, for each input channel of each tile.
    pub step: usize,
}

/// A convolution of staged rows with packed weights.
#[derive(Clone, Copy)]
pub(super) struct Product<'a> {
    /// `[block][row]`.
    pub lines: &'a [Line],
    pub rows: usize,
    pub blocks: usize,
    /// `[block][tap][channel in block][two vectors]`.
    pub weights: &'a [Line],
    pub taps: usize,
    pub dilation: usize,
}

impl Product<'_> {
    /// Computes the tallest tile that suits the `left` rows from `first`, and returns its height.
    #[inline(always)]
    pub fn tile<I: Isa>(
        self,
        isa: I,
        first: usize,
        left: usize,
        ahead: &mut Prefetch,
        sums: &mut Sums<I>,
    ) -> usize {
        // AVX2 has 16 vector registers, and the others 32.
        let has_32_registers = isa.f32().len() != 8;
        match left {
            11.. if has_32_registers => self.tile_of::<I, 12>(isa, first, ahead, sums),
            7.. if has_32_registers => self.tile_of::<I, 8>(isa, first, ahead, sums),
            5.. => self.tile_of::<I, 6>(isa, first, ahead, sums),
            3.. => self.tile_of::<I, 4>(isa, first, ahead, sums),
            _ => self.tile_of::<I, 2>(isa, first, ahead, sums),
        }
    }

    #[inline(always)]
    fn tile_of<I: Isa, const HEIGHT: usize>(
        self,
        isa: I,
        first: usize,
        ahead: &mut Prefetch,
        result: &mut Sums<I>,
    ) -> usize {
        let (ops, len) = (isa.f32(), isa.f32().len());
        assert!(first + HEIGHT + (self.taps - 1) * self.dilation <= self.rows);
        assert!(
            self.blocks * self.rows <= self.lines.len()
                && self.blocks * self.taps * 2 * len <= self.weights.len()
        );

        let mut weights = self.weights.as_ptr().cast::<f32>();
        let mut sums = [[ops.zero(); 2]; HEIGHT];
        for block in 0..self.blocks {
            for tap in 0..self.taps {
                // SAFETY: the assertions above cover every line and weight that these loops read.
                unsafe {
                    let line = self.lines.as_ptr().add(block * self.rows + first + tap * self.dilation);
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
        for (result, sum) in result.iter_mut().zip(sums) {
            *result = sum;
        }
        HEIGHT
    }
}
