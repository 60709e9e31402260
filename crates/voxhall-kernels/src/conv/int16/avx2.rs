//! With AVX2, where the multiplication and the addition are two instructions that run side by side.

use std::arch::x86_64::*;

use crate::conv::Line;
use crate::conv::prefetch::Prefetch;
use crate::conv::tile::{Product, rounded_lines};

const LANES: usize = 8;

/// For each of up to eight vectors of squares: the square root of its sum, with the same order of additions for each.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn lengths(squares: &[__m256]) -> __m256 {
    let x = |at: usize| squares[at.min(squares.len() - 1)];
    let of_four =
        |at: usize| _mm256_hadd_ps(_mm256_hadd_ps(x(at), x(at + 1)), _mm256_hadd_ps(x(at + 2), x(at + 3)));
    let (first, second) = (of_four(0), of_four(4));
    _mm256_sqrt_ps(_mm256_add_ps(
        _mm256_permute2f128_ps::<0x20>(first, second),
        _mm256_permute2f128_ps::<0x31>(first, second),
    ))
}

impl<const NARROW: bool> Product<'_, NARROW> {
    /// Writes two vectors for each of `HEIGHT` rows.
    #[target_feature(enable = "avx2,fma")]
    pub(in crate::conv) fn avx2_tile<const HEIGHT: usize>(
        self,
        first: usize,
        ahead: &mut Prefetch,
        result: &mut [[__m256; 2]; HEIGHT],
    ) {
        let (pairs, last_row) = (self.blocks.div_ceil(2), first + HEIGHT + (self.taps - 1) * self.dilation);
        assert!(last_row <= self.rows.min(self.steps.len()) && pairs * self.rows <= self.lines.len());
        assert!(rounded_lines(self.blocks, self.taps, LANES) <= self.weights.len());
        let (mut weights, mut next) = (self.weights.as_ptr().cast::<[__m256i; 2]>(), ahead.next);
        for tap in 0..self.taps {
            let (top, mut sums) = (first + tap * self.dilation, [[_mm256_setzero_si256(); 2]; HEIGHT]);
            // SAFETY: The assertions above cover every line, step and weight that these loops read.
            unsafe {
                let scales = weights.cast::<[__m256; 2]>();
                weights = weights.add(1);
                for pair in 0..pairs {
                    let line = self.lines.as_ptr().add(pair * self.rows + top);
                    multiply_lines::<HEIGHT>(&mut sums, line, &mut weights, (&mut next, ahead.step));
                }
                for (row, (sum, result)) in sums.iter().zip(result.iter_mut()).enumerate() {
                    let step = _mm256_set1_ps(*self.steps.get_unchecked(top + row));
                    for half in 0..2 {
                        let value = _mm256_mul_ps(_mm256_cvtepi32_ps(sum[half]), step);
                        result[half] = match tap {
                            0 => _mm256_mul_ps(value, (*scales)[half]),
                            _ => _mm256_fmadd_ps(value, (*scales)[half], result[half]),
                        };
                    }
                }
            }
        }
        ahead.next = next;
    }
}

/// Adds a line of inputs times their weights to each row's sums, and moves `weights` and `next` on.
///
/// The tallest tile needs all sixteen registers, and LLVM spills its sums, which halves the rate.
///
/// # Safety
/// There must be `HEIGHT` lines from `line` on, and a pair of vectors of weights for each word of one.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn multiply_lines<const HEIGHT: usize>(
    sums: &mut [[__m256i; 2]],
    line: *const Line,
    weights: &mut *const [__m256i; 2],
    (next, step): (&mut *const f32, usize),
) {
    macro_rules! with_rows {
        ($($row:literal: $low:ident $high:ident),*) => {{
            $(let [mut $low, mut $high] = sums[$row];)*
            std::arch::asm!(
                "2:",
                "vmovdqa {first}, [{weights}]",
                "vmovdqa {second}, [{weights} + 32]",
                "prefetcht0 [{next}]",
                $(
                    concat!("vpbroadcastd {x}, [{word} + 64 * ", $row, "]"),
                    "vpmaddwd {product}, {x}, {first}",
                    concat!("vpaddd {", stringify!($low), "}, {", stringify!($low), "}, {product}"),
                    "vpmaddwd {x}, {x}, {second}",
                    concat!("vpaddd {", stringify!($high), "}, {", stringify!($high), "}, {x}"),
                )*
                "add {weights}, 64",
                "add {next}, {step}",
                "add {word}, 4",
                // Lines are aligned, so the last word is followed by an address that is.
                "test {word:l}, 63",
                "jnz 2b",
                $($low = inout(ymm_reg) $low, $high = inout(ymm_reg) $high,)*
                first = out(ymm_reg) _,
                second = out(ymm_reg) _,
                x = out(ymm_reg) _,
                product = out(ymm_reg) _,
                word = inout(reg) line => _,
                weights = inout(reg) *weights,
                next = inout(reg) *next,
                step = in(reg) step,
                options(readonly, nostack),
            );
            $(sums[$row] = [$low, $high];)*
        }};
    }
    // SAFETY: As the caller promises.
    unsafe {
        match HEIGHT {
            2 => with_rows!(0: a b, 1: c d),
            4 => with_rows!(0: a b, 1: c d, 2: e f, 3: g h),
            6 => with_rows!(0: a b, 1: c d, 2: e f, 3: g h, 4: i j, 5: k l),
            _ => unreachable!("AVX2 has no registers for such a tile"),
        }
    }
}
