//! The integer dot product instructions of each processor, which `rten-simd` does not cover.

use super::tile::Task;
use crate::Cpu;

/// Vectors whose 32-bit lanes each hold a sum, or four bytes.
pub(super) trait Dot {
    type Vector: Copy;
    const LANES: usize;
    /// The height of a tile, 4 or 8, as the registers allow.
    const ROWS: usize;
    /// Whether weights are stored 128 higher, as the instruction needs.
    const UNSIGNED_WEIGHTS: bool;

    /// # Safety
    /// The processor must have this instruction set.
    unsafe fn splat(lane: i32) -> Self::Vector;

    /// Adds the four products in each lane to its sum.
    ///
    /// # Safety
    /// The processor must have this instruction set.
    unsafe fn dot(sums: Self::Vector, weights: Self::Vector, inputs: Self::Vector) -> Self::Vector;

    /// # Safety
    /// `source` must be valid for reading a vector.
    #[inline(always)]
    unsafe fn load(source: *const i8) -> Self::Vector {
        // SAFETY: as the caller promises.
        unsafe { source.cast::<Self::Vector>().read_unaligned() }
    }

    #[inline(always)]
    fn prefetch(_address: *const i8) {
        // SAFETY: a prefetch never faults.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address)
        };
    }
}

/// A [`Dot`] that this processor is known to have.
#[derive(Clone, Copy)]
pub(super) struct Unit {
    lanes: usize,
    rows: usize,
    unsigned_weights: bool,
    entry: unsafe fn(Task),
}

/// Defines a [`Dot`], and evaluates to its [`Unit`] if the processor has its features.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! unit {
    (
        $is_detected:ident($($feature:tt),*), $vector:ty, rows: $rows:expr, unsigned: $unsigned:expr,
        splat: $splat:expr, |$sums:ident, $weights:ident, $inputs:ident| $dot:expr
    ) => {{
        struct Instructions;

        impl Dot for Instructions {
            type Vector = $vector;
            const LANES: usize = size_of::<$vector>() / 4;
            const ROWS: usize = $rows;
            const UNSIGNED_WEIGHTS: bool = $unsigned;

            #[inline(always)]
            unsafe fn splat(lane: i32) -> $vector {
                // SAFETY: the caller vouches for the features.
                unsafe { $splat(lane) }
            }

            #[inline(always)]
            unsafe fn dot($sums: $vector, $weights: $vector, $inputs: $vector) -> $vector {
                // SAFETY: the caller vouches for the features.
                unsafe { $dot }
            }
        }

        $(#[target_feature(enable = $feature)])*
        unsafe fn entry(task: Task) {
            // SAFETY: `Unit::run` has the same terms, and a unit is made only if its features exist.
            unsafe { task.run::<Instructions>() }
        }

        let unit = Unit { lanes: Instructions::LANES, rows: $rows, unsigned_weights: $unsigned, entry };
        ($(std::arch::$is_detected!($feature))&&*).then_some(unit)
    }};
}

#[cfg(target_arch = "x86_64")]
fn units() -> Vec<Option<Unit>> {
    use std::arch::x86_64::*;
    vec![
        unit!(
            is_x86_feature_detected("avx512f", "avx512vnni"), __m512i, rows: 8, unsigned: true,
            splat: _mm512_set1_epi32, |sums, weights, inputs| _mm512_dpbusd_epi32(sums, weights, inputs)
        ),
        unit!(
            is_x86_feature_detected("avx2", "avxvnni"), __m256i, rows: 4, unsigned: true,
            splat: _mm256_set1_epi32, |sums, weights, inputs| _mm256_dpbusd_avx_epi32(sums, weights, inputs)
        ),
        // Pairs of products saturate at 16 bits. With the sign moved across, they stay just below that.
        unit!(
            is_x86_feature_detected("avx2"), __m256i, rows: 4, unsigned: false,
            splat: _mm256_set1_epi32, |sums, weights, inputs| {
                let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(inputs, weights));
                _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
            }
        ),
    ]
}

#[cfg(target_arch = "aarch64")]
fn units() -> Vec<Option<Unit>> {
    use std::arch::aarch64::*;

    use super::neon::{sdot, widening_dot};

    vec![
        unit!(
            is_aarch64_feature_detected("dotprod"), int32x4_t, rows: 8, unsigned: false,
            splat: vdupq_n_s32, |sums, weights, inputs| sdot(sums, weights, inputs)
        ),
        unit!(
            is_aarch64_feature_detected("neon"), int32x4_t, rows: 8, unsigned: false,
            splat: vdupq_n_s32, |sums, weights, inputs| widening_dot(sums, weights, inputs)
        ),
    ]
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn units() -> Vec<Option<Unit>> {
    Vec::new()
}

impl Unit {
    /// Those no wider than `cpu`'s vectors, fastest first. Every `Cpu` has one.
    pub fn available(cpu: Cpu) -> Vec<Self> {
        units().into_iter().flatten().filter(|unit| unit.lanes <= cpu.vector_len()).collect()
    }

    /// Outputs in a panel: two vectors.
    pub fn columns(self) -> usize {
        2 * self.lanes
    }

    pub fn rows(self) -> usize {
        self.rows
    }

    /// Turns a signed weight into the stored one, by exclusive or.
    pub fn weight_mask(self) -> i8 {
        if self.unsigned_weights { i8::MIN } else { 0 }
    }

    /// # Safety
    /// The task's matrix must be packed for this unit. Its output must be valid for its groups' rows, and
    /// nothing else may touch its panels' columns meanwhile.
    pub unsafe fn run(self, task: Task) {
        // SAFETY: as the caller promises.
        unsafe { (self.entry)(task) }
    }
}
