//! With AVX-512's VNNI.

use std::arch::x86_64::*;

use crate::conv::prefetch::Prefetch;
use crate::conv::tile::{Product, rounded_lines};
use crate::vector::LINE;

/// For each vector of squares: the square root of its sum, with the same order of additions for each.
#[inline]
#[target_feature(enable = "avx512f")]
pub(super) fn lengths<const COUNT: usize>(squares: &[__m512; COUNT]) -> __m512 {
    let even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    let odd = _mm512_add_epi32(even, _mm512_set1_epi32(1));
    let (mut vectors, mut count) = (*squares, COUNT);
    for _ in 0..LINE.ilog2() {
        for at in 0..count.div_ceil(2) {
            let (x, y) = (vectors[2 * at], vectors[(2 * at + 1).min(count - 1)]);
            vectors[at] =
                _mm512_add_ps(_mm512_permutex2var_ps(x, even, y), _mm512_permutex2var_ps(x, odd, y));
        }
        count = count.div_ceil(2);
    }
    _mm512_sqrt_ps(vectors[0])
}

impl<const NARROW: bool> Product<'_, NARROW> {
    /// Writes two vectors for each of `HEIGHT` rows.
    #[target_feature(enable = "avx512f,avx512vnni")]
    pub(in crate::conv) fn avx512_tile<const HEIGHT: usize>(
        self,
        first: usize,
        ahead: &mut Prefetch,
        result: &mut [[__m512; 2]; HEIGHT],
    ) {
        let (pairs, last_row) = (self.blocks.div_ceil(2), first + HEIGHT + (self.taps - 1) * self.dilation);
        assert!(last_row <= self.rows.min(self.steps.len()) && pairs * self.rows <= self.lines.len());
        assert!(rounded_lines(self.blocks, self.taps, LINE) <= self.weights.len());
        let (mut weights, mut next) = (self.weights.as_ptr().cast::<__m512i>(), ahead.next);
        for tap in 0..self.taps {
            let (top, mut sums) = (first + tap * self.dilation, [[_mm512_setzero_si512(); 2]; HEIGHT]);
            // SAFETY: The assertions above cover every line, step and weight that these loops read.
            unsafe {
                let scales = weights.cast::<[__m512; 2]>();
                weights = weights.add(2);
                for pair in 0..pairs {
                    let line = self.lines.as_ptr().add(pair * self.rows + top).cast::<[i32; LINE]>();
                    for word in 0..LINE {
                        let both = [*weights, *weights.add(1)];
                        weights = weights.add(2);
                        _mm_prefetch::<_MM_HINT_T0>(next.cast());
                        next = next.wrapping_byte_add(ahead.step);
                        for (row, sum) in sums.iter_mut().enumerate() {
                            let x = _mm512_set1_epi32((*line.add(row))[word]);
                            *sum = [multiply_add(sum[0], x, both[0]), multiply_add(sum[1], x, both[1])];
                        }
                    }
                }
                for (row, (sum, result)) in sums.iter().zip(result.iter_mut()).enumerate() {
                    let step = _mm512_set1_ps(*self.steps.get_unchecked(top + row));
                    for half in 0..2 {
                        let (value, earlier) =
                            (_mm512_mul_ps(_mm512_cvtepi32_ps(sum[half]), step), result[half]);
                        result[half] = if tap == 0 {
                            _mm512_mul_ps(value, (*scales)[half])
                        } else {
                            _mm512_fmadd_ps(value, (*scales)[half], earlier)
                        };
                    }
                }
            }
        }
        ahead.next = next;
    }
}

/// LLVM may split the intrinsic into two instructions, which halves the rate.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn multiply_add(mut sums: __m512i, x: __m512i, weights: __m512i) -> __m512i {
    // SAFETY: The instruction touches only these registers, and its feature is enabled.
    unsafe {
        std::arch::asm!(
            "vpdpwssd {sums}, {x}, {weights}",
            sums = inout(zmm_reg) sums,
            x = in(zmm_reg) x,
            weights = in(zmm_reg) weights,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
