//! Loads and stores that tolerate a slice shorter than a vector.

use rten_simd::Isa;
use rten_simd::ops::BitOps;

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
