//! The mean and variance of each channel over the whole length of a signal.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::vector::{load, store_ptr};
use crate::{Cpu, team};

/// Values in one piece. They stay in L1 while it goes through their columns.
const PIECE_VALUES: usize = 8192;

/// Those of one channel.
#[derive(Clone, Copy, Debug)]
pub struct Moments {
    pub mean: f64,
    pub variance: f64,
}

impl Moments {
    /// For each of a signal's `width` columns.
    pub fn of_columns(cpu: Cpu, input: &[f32], width: usize) -> Vec<Self> {
        assert!(!input.is_empty() && input.len().is_multiple_of(width));
        let (rows, piece_rows) = (input.len() / width, PIECE_VALUES.div_ceil(width));
        let mut tallies = vec![0.0; rows.div_ceil(piece_rows) * 2 * width];
        let mut pieces: Vec<_> =
            input.chunks(piece_rows * width).zip(tallies.chunks_mut(2 * width)).collect();
        team::for_each(&mut pieces, |_, (rows, tally)| cpu.run(Piece { rows, tally }));
        Self::of_tallies(&tallies, width, rows, piece_rows)
    }

    /// From the [`tally`] of each piece of a signal. They are added in a fixed order.
    pub(crate) fn of_tallies(tallies: &[f32], width: usize, rows: usize, piece_rows: usize) -> Vec<Self> {
        let (mut sums, mut squares) = (vec![0.0; width], vec![0.0; width]);
        for (piece, tally) in tallies.chunks(2 * width).enumerate() {
            let count = piece_rows.min(rows - piece * piece_rows) as f64;
            let (means, spreads) = tally.split_at(width);
            for (((sum, square), &mean), &spread) in sums.iter_mut().zip(&mut squares).zip(means).zip(spreads)
            {
                *sum += count * f64::from(mean);
                *square += count * f64::from(mean).powi(2) + f64::from(spread);
            }
        }
        let of_channel = |(sum, square): (f64, f64)| {
            let mean = sum / rows as f64;
            Self { mean, variance: (square / rows as f64 - mean * mean).max(0.0) }
        };
        sums.into_iter().zip(squares).map(of_channel).collect()
    }
}

struct Piece<'a> {
    rows: &'a [f32],
    tally: &'a mut [f32],
}

impl SimdOp for Piece<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let width = self.tally.len() / 2;
        // SAFETY: Both slices are whole, and are this piece's own.
        unsafe {
            tally(isa, self.rows.as_ptr(), self.rows.len() / width, width, 0..width, self.tally.as_mut_ptr())
        }
    }
}

/// Writes these columns of two rows: the means of `count` rows, and their sums of squares about those.
///
/// # Safety
/// These columns must be valid for reading in `rows`, and for writing in the two rows at `target`.
#[inline(always)]
pub(crate) unsafe fn tally<I: Isa>(
    isa: I,
    rows: *const f32,
    count: usize,
    width: usize,
    columns: Range<usize>,
    target: *mut f32,
) {
    let ops = isa.f32();
    for at in columns.clone().step_by(ops.len()) {
        let len = ops.len().min(columns.end - at);
        // SAFETY: As the caller promises.
        unsafe {
            // Sums about the first row lose little to cancellation.
            let centre = load(isa, std::slice::from_raw_parts(rows.add(at), len));
            let (mut sum, mut square) = (ops.zero(), ops.zero());
            for row in 1..count {
                let x =
                    ops.sub(load(isa, std::slice::from_raw_parts(rows.add(row * width + at), len)), centre);
                (sum, square) = (ops.add(sum, x), ops.mul_add(x, x, square));
            }
            let offset = ops.mul(sum, ops.splat((count as f32).recip()));
            store_ptr(isa, ops.add(centre, offset), target.add(at), len);
            store_ptr(isa, ops.sub(square, ops.mul(offset, sum)), target.add(width + at), len);
        }
    }
}
