//! The register tile in 16-bit integers, which x86 multiplies up to twice as fast as floats. NEON does not.
//!
//! Each staged row, and each output's weights for one tap, is scaled to a fixed length. By the Cauchy-Schwarz
//! inequality no sum can then overflow, and a row's rounding depends on nothing but that row. Channels 16 apart
//! share a word, so a line holds two blocks.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;

use rten_simd::ops::{BitOps, FloatOps, IntOps, NumOps};
use rten_simd::{Isa, Simd};

use super::Line;
use super::tile::Staged;
use crate::Cpu;
use crate::vector::LINE;

/// Their product leaves room below 2³¹ for rounding, with up to 2¹⁶ inputs.
const ROW_LENGTH: f32 = 32_700.0;
const WEIGHTS_LENGTH: f32 = 65_000.0;
/// Adding this to a small float leaves the nearest integer in its low bits.
const ROUNDER: f32 = (3 << 22) as f32;

pub(super) fn is_available(cpu: Cpu) -> bool {
    cfg!(target_arch = "x86_64") && (cpu.vector_len() < LINE || cpu.has_dot())
}

/// Bands of rows on their way to being staged, which are rounded while they are still in the nearest cache. Each
/// waits for the next, so that nothing stalls on its square roots.
pub(super) struct Unrounded<const ROWS: usize> {
    /// `[block][row]`, for the band that is being filled and for the one that waits.
    lines: [Vec<[Line; ROWS]>; 2],
    waiting: Option<Band>,
    /// From one row of a band to the next, among the staged steps and lines.
    strides: [usize; 2],
}

struct Band {
    first: usize,
    count: usize,
    lengths: [f32; LINE],
}

impl<const ROWS: usize> Unrounded<ROWS> {
    /// Each row of a band is staged this many `points` and `rows` after the last.
    pub fn new(staged: &Staged, [points, rows]: [usize; 2]) -> Self {
        let blocks = if staged.steps.is_empty() { 0 } else { 2 * staged.blocks };
        let strides = [points * staged.rows + rows, points * staged.blocks * staged.rows + rows];
        Self { lines: [(); 2].map(|()| vec![[Line([0.0; LINE]); ROWS]; blocks]), waiting: None, strides }
    }

    /// Takes a vector of each row, from `channel` on, and adds its squares.
    #[inline(always)]
    pub fn put<I: Isa>(
        &mut self,
        isa: I,
        channel: usize,
        values: [I::F32; ROWS],
        squares: &mut [I::F32; ROWS],
    ) {
        let (ops, lines) = (isa.f32(), &mut self.lines[0][channel / LINE]);
        let at = channel % LINE / ops.len() * ops.len();
        for row in 0..ROWS {
            ops.store(values[row], &mut lines[row].0[at..]);
            squares[row] = ops.mul_add(values[row], values[row], squares[row]);
        }
    }

    /// Ends a band, of which `count` rows are to be staged from `first` on.
    #[inline(always)]
    pub fn end_band<I: Isa>(
        &mut self,
        isa: I,
        squares: &[I::F32; ROWS],
        first: usize,
        count: usize,
        staged: &mut Staged,
    ) {
        let (ops, mut band) = (isa.f32(), Band { first, count, lengths: [0.0; LINE] });
        for at in (0..ROWS).step_by(ops.len()) {
            ops.store(ops.max(lengths(isa, squares, at), ops.splat(1e-15)), &mut band.lengths[at..]);
        }
        self.flush(isa, staged);
        self.waiting = Some(band);
        self.lines.swap(0, 1);
    }

    /// Stages any band that waits.
    #[inline(always)]
    pub fn flush<I: Isa>(&mut self, isa: I, staged: &mut Staged) {
        let Some(Band { first, count, lengths }) = self.waiting.take() else { return };
        let (ops, ints, mut factors) = (isa.f32(), isa.i32(), [0.0; LINE]);
        for at in (0..ROWS).step_by(ops.len()) {
            ops.store(ops.div(ops.splat(ROW_LENGTH), ops.load(&lengths[at..])), &mut factors[at..]);
        }
        let ([step_stride, line_stride], pairs) = (self.strides, self.lines[1].as_chunks().0);
        let last_line = first + (count - 1) * line_stride + (pairs.len() - 1) * staged.rows;
        assert!(count <= ROWS && last_line < staged.lines.capacity());
        let steps = &mut staged.steps[first..=first + (count - 1) * step_stride];
        for (row, length) in lengths[..count].iter().enumerate() {
            // SAFETY: The slice ends with the last row's step.
            unsafe { *steps.get_unchecked_mut(row * step_stride) = length * ROW_LENGTH.recip() };
        }
        let (targets, height) = (staged.lines.as_mut_ptr(), staged.rows);
        for (pair, [low, high]) in pairs.iter().enumerate() {
            for row in (0..ROWS).take_while(|&row| row < count) {
                for at in (0..LINE).step_by(ops.len()) {
                    let (factor, rounder) = (ops.splat(factors[row]), ops.splat(ROUNDER));
                    let low = ops.mul_add(ops.load(&low[row].0[at..]), factor, rounder).reinterpret_cast();
                    let high = ops.mul_add(ops.load(&high[row].0[at..]), factor, rounder).reinterpret_cast();
                    let words = ints.or(ints.and(low, ints.splat(0xffff)), ints.shift_left::<16>(high));
                    // SAFETY: The line is no later than the last, and a vector's length divides a line's.
                    unsafe {
                        let target = targets.add(first + row * line_stride + pair * height);
                        ints.store_ptr(words, target.cast::<i32>().add(at));
                    }
                }
            }
        }
    }
}

/// The lengths of a vector's worth of rows, from `first` on.
#[inline(always)]
fn lengths<I: Isa, const ROWS: usize>(isa: I, squares: &[I::F32; ROWS], first: usize) -> I::F32 {
    // SAFETY: A vector's length says whose it is.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::mem::transmute_copy;

        let squares = std::ptr::from_ref(squares);
        match isa.f32().len() {
            LINE => transmute_copy(&avx512::lengths::<ROWS>(&*squares.cast())),
            len => {
                transmute_copy(&avx2::lengths(&(&*squares.cast::<[_; ROWS]>())[first..ROWS.min(first + len)]))
            }
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    unreachable!("{} lanes do not round rows {first} to {}", isa.f32().len(), squares.len())
}

/// Rewrites one point's floats, `[block][tap][input][column]`, as `[tap]`: a scale for each column, and then
/// `[pair of blocks][input][column]`. Each input has `stride` lines of columns.
pub(super) fn round_weights(
    floats: &[Line],
    blocks: usize,
    taps: usize,
    stride: usize,
    rounded: &mut [Line],
) {
    for (tap, lines) in rounded.chunks_mut(rounded.len() / taps).enumerate() {
        for line in 0..stride {
            let weights = |input: usize| match input / LINE {
                block if block < blocks => {
                    floats[((block * taps + tap) * LINE + input % LINE) * stride + line].0
                }
                _ => [0.0; LINE],
            };
            let (mut energies, mut peaks) = ([0.0; LINE], [1e-30_f32; LINE]);
            for weights in (0..blocks * LINE).map(weights) {
                for (column, x) in weights.into_iter().enumerate() {
                    energies[column] += x * x;
                    peaks[column] = if x.abs() > peaks[column] { x.abs() } else { peaks[column] };
                }
            }
            let steps = std::array::from_fn(|column| {
                (f32::sqrt(energies[column]) / WEIGHTS_LENGTH).max(peaks[column] / f32::from(i16::MAX))
            });
            lines[line] = Line(steps);
            for (word, line) in lines[stride + line..].iter_mut().step_by(stride).enumerate() {
                let input = word / LINE * 2 * LINE + word % LINE;
                let (low, high) = (weights(input), weights(input + LINE));
                for (column, word) in line.0.iter_mut().enumerate() {
                    let bits = |weight: f32| (weight / steps[column] + ROUNDER).to_bits();
                    *word = f32::from_bits(bits(high[column]) << 16 | bits(low[column]) & 0xffff);
                }
            }
        }
    }
}
