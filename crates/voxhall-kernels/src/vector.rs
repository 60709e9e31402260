//! Loads and stores: of slices shorter than a vector, and of bf16.

use half::bf16;
use rten_simd::ops::{BitOps, IntOps};
use rten_simd::{Isa, Simd};

/// Values in a cache line, and in the widest vector.
pub(crate) const LINE: usize = 16;

/// Rounds two values to bf16 and puts them in one word, which is a number in type only.
#[inline(always)]
pub(crate) fn narrow_pair(first: f32, second: f32) -> f32 {
    let bits = |value| u32::from(bf16::from_f32(value).to_bits());
    f32::from_bits(bits(second) << 16 | bits(first))
}

/// Undoes [`narrow_pair`] in each lane.
#[inline(always)]
pub(crate) fn widen_pair<I: Isa>(isa: I, words: I::F32) -> [I::F32; 2] {
    let (ops, words) = (isa.i32(), words.reinterpret_cast::<I::I32>());
    [ops.shift_left::<16>(words).reinterpret_cast(), ops.and(words, ops.splat(!0xffff)).reinterpret_cast()]
}

/// Loads the start of `values`, padded with zeros.
#[inline(always)]
pub(crate) fn load<I: Isa>(isa: I, values: &[f32]) -> I::F32 {
    let ops = isa.f32();
    if values.len() >= ops.len() { ops.load(values) } else { ops.load_pad(values).0 }
}

/// Stores as much of `vector` as `values` has room for.
#[inline(always)]
pub(crate) fn store<I: Isa>(isa: I, vector: I::F32, values: &mut [f32]) {
    // SAFETY: the slice is valid for writes of its own length.
    unsafe { store_ptr(isa, vector, values.as_mut_ptr(), values.len()) }
}

/// # Safety
/// `target` must be valid for writes of `room` values, or of one vector if that is less.
#[inline(always)]
pub(crate) unsafe fn store_ptr<I: Isa>(isa: I, vector: I::F32, target: *mut f32, room: usize) {
    let ops = isa.f32();
    // SAFETY: neither branch writes more than the caller allows.
    unsafe {
        if room >= ops.len() {
            ops.store_ptr(vector, target);
        } else {
            ops.store_ptr_mask(vector, target, ops.first_n_mask(room));
        }
    }
}
