//! The integer dot product of small unsigned codes with signed bytes, on each processor.

use std::mem::transmute_copy;
use std::ops::Range;

use rten_simd::Isa;
use rten_simd::ops::{BitOps, IntOps, NumOps};

use super::QUADS;

/// In each lane, the sum over a range of `codes` and `quads` of their four bytes' products.
///
/// # Safety
/// With `HAS_DOT`, the processor must have [those instructions](crate::Cpu::has_dot).
#[inline(always)]
pub(super) unsafe fn dot<I: Isa, const HAS_DOT: bool>(
    isa: I,
    bits: usize,
    codes: &[I::I32; QUADS],
    quads: &[i32; QUADS],
    range: Range<usize>,
) -> I::I32 {
    let ints = isa.i32();
    // SAFETY: As the caller promises.
    unsafe {
        if bits < 8 || HAS_DOT || !cfg!(target_arch = "x86_64") {
            return unsaturated::<I, HAS_DOT>(isa, bits, codes, quads, range);
        }
        // Two products of whole bytes may not fit in 16 bits.
        let [mut low, mut high] = [*codes; 2];
        for (low, high) in low.iter_mut().zip(&mut high) {
            *low = ints.and(*low, ints.splat(0x0f0f_0f0f));
            *high = ints.and(ints.shift_right::<4>(*high), ints.splat(0x0f0f_0f0f));
        }
        let low = unsaturated::<I, HAS_DOT>(isa, 4, &low, quads, range.clone());
        ints.add(low, ints.shift_left::<4>(unsaturated::<I, HAS_DOT>(isa, 4, &high, quads, range)))
    }
}

/// # Safety
/// As for [`dot`].
#[inline(always)]
unsafe fn unsaturated<I: Isa, const HAS_DOT: bool>(
    isa: I,
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))] bits: usize,
    codes: &[I::I32; QUADS],
    quads: &[i32; QUADS],
    range: Range<usize>,
) -> I::I32 {
    let ints = isa.i32();
    // SAFETY: A vector's length says whose it is, and the caller vouches for the dot product.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::*;

            macro_rules! sum_with {
                ($dot:ident, $pairs:ident, $add_narrow:ident, $widen:ident, $add:ident, $splat_narrow:ident) => {{
                    let zero = transmute_copy(&ints.zero());
                    let (mut sum, mut narrow) = (zero, zero);
                    // So many pairs of products fit in 16 bits.
                    let run = 128 >> bits.min(7);
                    for at in range.clone() {
                        let (codes, quad) =
                            (transmute_copy(&codes[at]), transmute_copy(&ints.splat(quads[at])));
                        match HAS_DOT {
                            true => sum = $dot(sum, codes, quad),
                            false => narrow = $add_narrow(narrow, $pairs(codes, quad)),
                        }
                        if !HAS_DOT && ((at + 1) % run == 0 || at + 1 == range.end) {
                            (sum, narrow) = ($add(sum, $widen(narrow, $splat_narrow(1))), zero);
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
            for at in range {
                let (codes, quad) = (transmute_copy(&codes[at]), transmute_copy(&ints.splat(quads[at])));
                sum = if HAS_DOT { sdot(sum, codes, quad) } else { widening_dot(sum, codes, quad) };
            }
            transmute_copy(&sum)
        }
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        unreachable!("there are no tuned kernels for this processor")
    }
}
