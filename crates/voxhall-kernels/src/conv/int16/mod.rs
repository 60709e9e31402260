//! The register tile in 16-bit integers, which x86 multiplies up to twice as fast as floats. NEON does not.
//!
//! Each staged row, and each output's weights for one tap, is scaled to a fixed length. By the Cauchy-Schwarz
//! inequality no sum can then overflow, and a row's rounding depends on nothing but that row. Channels 16 apart
//! share a word, so a line holds two blocks.

pub(super) mod avx2;
pub(super) mod avx512;

use super::Line;
use crate::Cpu;
use crate::vector::LINE;

/// Their product leaves room below 2³¹ for rounding, with up to 2¹⁶ inputs.
const ROW_LENGTH: f32 = 32_700.0;
const WEIGHTS_LENGTH: f32 = 65_000.0;
/// Adding this to a small float leaves the nearest integer in its low bits.
const ROUNDER: f32 = (3 << 22) as f32;

pub(super) fn is_available(cpu: Cpu) -> bool {
    cpu.vector_len() < LINE || cpu.has_dot()
}

/// Rewrites one point's floats, `[block][tap][input][column]`, as `[tap]`: a scale for each column, and then
/// `[pair of blocks][input][column]`.
pub(super) fn round_weights(
    floats: &[Line],
    blocks: usize,
    taps: usize,
    columns: usize,
    rounded: &mut [Line],
) {
    for (tap, lines) in rounded.chunks_mut(rounded.len() / taps).enumerate() {
        for column in 0..columns {
            let (line, lane, stride) = (column / LINE, column % LINE, columns / LINE);
            let weight = |input: usize| match input / LINE {
                block if block < blocks => {
                    floats[((block * taps + tap) * LINE + input % LINE) * stride + line].0[lane]
                }
                _ => 0.0,
            };
            let (energy, peak) = (0..blocks * LINE)
                .map(weight)
                .fold((0.0, 1e-30_f32), |(energy, peak), x| (energy + x * x, peak.max(x.abs())));
            let step = (f32::sqrt(energy) / WEIGHTS_LENGTH).max(peak / f32::from(i16::MAX));
            lines[line].0[lane] = step;
            for (word, line) in lines[stride + line..].iter_mut().step_by(stride).enumerate() {
                let bits = |input| u32::from((weight(input) / step).round_ties_even() as i16 as u16);
                let input = word / LINE * 2 * LINE + word % LINE;
                line.0[lane] = f32::from_bits(bits(input + LINE) << 16 | bits(input));
            }
        }
    }
}
