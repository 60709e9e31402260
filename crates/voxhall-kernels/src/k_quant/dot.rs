//! The integer dot product of small unsigned codes with signed bytes, on each processor.

use std::mem::transmute_copy;

use rten_simd::Isa;
use rten_simd::ops::BitOps;

/// In each lane, the sum over `codes` and `quads` of their four bytes' products.
///
/// # Safety
/// With `HAS_DOT`, the processor must have [those instructions](crate::Cpu::has_dot).
#[inline(always)]
pub(super) unsafe fn dot<I: Isa, const BITS: usize, const HAS_DOT: bool>(
    isa: I,
    codes: &[I::I32],
    quads: &[i32],
) -> I::I32 {
    let ints = isa.i32();
    // SAFETY: A vector's length says whose it is, and the caller vouches for the dot product.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::*;

            macro_rules! sum_with {
                ($dot:ident, $pairs:ident, $add_narrow:ident, $widen:ident, $add:ident, $splat_narrow:ident) => {{
                    let mut sum = transmute_copy(&ints.zero());
                    // So many pairs of products fit in 16 bits.
                    let run = 1 << (7 - BITS);
                    for first in (0..codes.len()).step_by(run) {
                        let mut narrow = transmute_copy(&ints.zero());
                        for at in first..first + run {
                            let (codes, quad) =
                                (transmute_copy(&codes[at]), transmute_copy(&ints.splat(quads[at])));
                            match HAS_DOT {
                                true => sum = $dot(sum, codes, quad),
                                false => narrow = $add_narrow(narrow, $pairs(codes, quad)),
                            }
                        }
                        if !HAS_DOT {
                            sum = $add(sum, $widen(narrow, $splat_narrow(1)));
                        }
                    }
                    transmute_copy(&sum)
                }};
            }
            if ints.len() == 16 {
                sum_with!(
                    _mm512_dpbusd_epi32,
                    _mm512_maddubs_epi16,
                    _mm512_add_epi16,
                    _mm512_madd_epi16,
                    _mm512_add_epi32,
                    _mm512_set1_epi16
                )
            } else {
                sum_with!(
                    _mm256_dpbusd_avx_epi32,
                    _mm256_maddubs_epi16,
                    _mm256_add_epi16,
                    _mm256_madd_epi16,
                    _mm256_add_epi32,
                    _mm256_set1_epi16
                )
            }
        }
        #[cfg(target_arch = "aarch64")]
        {
            use crate::int8::neon::{sdot, widening_dot};

            let mut sum = transmute_copy(&ints.zero());
            for (codes, &quad) in codes.iter().zip(quads) {
                let (codes, quad) = (transmute_copy(codes), transmute_copy(&ints.splat(quad)));
                sum = if HAS_DOT { sdot(sum, codes, quad) } else { widening_dot(sum, codes, quad) };
            }
            transmute_copy(&sum)
        }
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        unreachable!("there are no tuned kernels for this processor")
    }
}
