//! The register tile: up to twelve rows of input by one panel of weights.

use std::ops::Range;

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use super::Line;
use super::prefetch::Prefetch;
use crate::vector::{LINE, widen_pair};

pub(super) const TALLEST: usize = 12;
/// Tile heights are even, so the last tile may read one row past the end.
pub(super) const OVERHANG: usize = 1;

/// Two vectors of outputs, for one row.
pub(super) type Sum<I> = [<I as Isa>::F32; 2];

/// The input of some strips, one after another, rearranged as `[block of channels][row]`. The rows of a
/// tile are then a fixed distance apart, and the inner loop needs one address register for all of them.
pub(super) struct Staged {
    pub lines: Vec<Line>,
    /// Lines in each block.
    pub rows: usize,
    /// For each point. Once rounded, a block holds two of the input's.
    pub blocks: usize,
    /// Each strip's rows to multiply. The rest are there for the taps to reach.
    pub strips: Vec<Range<usize>>,
    /// Empty, or if it is rounded to integers, what one of them is worth: `[point][row]`.
    pub steps: Vec<f32>,
}

impl Staged {
    /// Makes room for strips of these lengths, each followed by `gap` rows, in so many blocks for each point.
    pub fn reserve(
        lengths: impl Iterator<Item = usize>,
        gap: usize,
        points: usize,
        blocks: usize,
        is_rounded: bool,
    ) -> Self {
        let mut rows = 0;
        let place = |len| {
            rows += len + gap;
            rows - len - gap..rows - gap
        };
        let strips = lengths.map(place).collect();
        let (rows, blocks) = (rows + OVERHANG, if is_rounded { blocks.div_ceil(2) } else { blocks });
        let steps = vec![0.0; if is_rounded { points * rows } else { 0 }];
        Self { lines: Vec::with_capacity(points * blocks * rows), rows, blocks, strips, steps }
    }

    /// The rows that tiles must cover.
    #[inline(always)]
    pub fn products(&self) -> usize {
        self.strips.last().map_or(0, |strip| strip.end)
    }

    /// The rows to fill from a strip's input: up to the next strip, or the end.
    #[inline(always)]
    pub fn extent(&self, strip: usize) -> Range<usize> {
        self.strips[strip].start..self.strips.get(strip + 1).map_or(self.rows, |next| next.start)
    }
}

/// A convolution of staged rows with packed weights.
#[derive(Clone, Copy)]
pub(super) struct Product<'a, const NARROW: bool> {
    /// `[block][row]`.
    pub lines: &'a [Line],
    pub rows: usize,
    pub blocks: usize,
    /// `[block][tap][channel in block][two vectors]`, or one vector of pairs if `NARROW`.
    pub weights: &'a [Line],
    pub taps: usize,
    pub dilation: usize,
    /// Empty unless lines and weights are in `int16`'s layout, which only a processor that can run it makes.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    pub steps: &'a [f32],
}

/// The lines of one point's weights, in `int16`'s layout.
pub(super) fn rounded_lines(blocks: usize, taps: usize, vector_len: usize) -> usize {
    taps * (1 + blocks.div_ceil(2) * LINE) * 2 * vector_len / LINE
}

impl<const NARROW: bool> Product<'_, NARROW> {
    /// Computes the tallest tile that suits the `left` rows from `first`, and returns its height.
    #[inline(always)]
    pub fn tile<I: Isa>(
        self,
        isa: I,
        first: usize,
        left: usize,
        ahead: &mut Prefetch,
        sums: &mut [Sum<I>],
    ) -> usize {
        // AVX2 has 16 vector registers, and the others 32.
        let has_32_registers = isa.f32().len() != 8;
        ahead.before_tile(isa);
        match left {
            11.. if has_32_registers => self.tile_of::<I, 12>(isa, first, ahead, sums),
            9.. if has_32_registers => self.tile_of::<I, 10>(isa, first, ahead, sums),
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
        result: &mut [Sum<I>],
    ) -> usize {
        let (ops, len) = (isa.f32(), isa.f32().len());
        #[cfg(target_arch = "x86_64")]
        if !self.steps.is_empty() {
            let result = result[..HEIGHT].as_mut_ptr();
            // SAFETY: A vector's length says whose it is, and AVX-512 has steps only with VNNI.
            unsafe {
                match len {
                    LINE => self.avx512_tile::<HEIGHT>(first, ahead, &mut *result.cast()),
                    _ => self.avx2_tile::<HEIGHT>(first, ahead, &mut *result.cast()),
                }
            }
            return HEIGHT;
        }
        let words = if NARROW { len } else { 2 * len };
        assert!(first + HEIGHT + (self.taps - 1) * self.dilation <= self.rows);
        assert!(
            self.blocks * self.rows <= self.lines.len()
                && self.blocks * self.taps * words <= self.weights.len()
        );

        let mut weights = self.weights.as_ptr().cast::<f32>();
        let mut sums = [[ops.zero(); 2]; HEIGHT];
        for block in 0..self.blocks {
            for tap in 0..self.taps {
                // SAFETY: the assertions above cover every line and weight that these loops read.
                unsafe {
                    let line = self.lines.as_ptr().add(block * self.rows + first + tap * self.dilation);
                    for channel in 0..LINE {
                        let pair = match NARROW {
                            true => widen_pair(isa, ops.load_ptr(weights)),
                            false => [ops.load_ptr(weights), ops.load_ptr(weights.add(len))],
                        };
                        weights = weights.add(words);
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
        for (result, sum) in result[..HEIGHT].iter_mut().zip(sums) {
            *result = sum;
        }
        HEIGHT
    }
}
