//! Adds the four products of signed bytes in each lane to its sum, with and without NEON's own instruction for that.

use std::arch::aarch64::*;

/// The intrinsic is not yet stable.
#[inline]
#[target_feature(enable = "dotprod")]
pub(crate) fn sdot(mut sums: int32x4_t, weights: int32x4_t, inputs: int32x4_t) -> int32x4_t {
    // SAFETY: the instruction touches these three registers only.
    unsafe {
        std::arch::asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) weights, in(vreg) inputs,
            options(pure, nomem, nostack, preserves_flags)
        );
    }
    sums
}

#[inline]
#[target_feature(enable = "neon")]
pub(crate) fn widening_dot(sums: int32x4_t, weights: int32x4_t, inputs: int32x4_t) -> int32x4_t {
    let (a, b) = (vreinterpretq_s8_s32(weights), vreinterpretq_s8_s32(inputs));
    let (low, high) = (vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
    vpadalq_s16(sums, vpaddq_s16(low, high))
}
