//! What kernels share: loads and stores of short slices and of bf16, and sums along a row.

use rten_simd::ops::{BitOps, IntOps, NumOps};
use rten_simd::{Isa, Simd, SimdUnaryOp};
use rten_vecmath::Exp;

/// Values in a cache line, and in the widest vector.
pub(crate) const LINE: usize = 16;

/// Rounds two values to bf16 and puts them in one word, which is a number in type only.
#[inline(always)]
pub(crate) fn narrow_pair(first: f32, second: f32) -> f32 {
    // Ties go to even. With no branch for NaN, loops of this are vectorised.
    let bits = |value: f32| value.to_bits().wrapping_add(0x7fff + (value.to_bits() >> 16 & 1)) >> 16;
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

/// `Σ (value - centre)^POWER`, for a power of 1 or 2. `rten-vecmath` has such sums, but their inner loops
/// are not inlined, and so are compiled without the target features.
#[inline(always)]
pub(crate) fn moment<I: Isa, const POWER: u8>(isa: I, values: &[f32], centre: f32) -> f32 {
    let ops = isa.f32();
    let (mut vectors, mut sums) = (values.chunks_exact(2 * ops.len()), [ops.zero(); 2]);
    for pair in &mut vectors {
        for (sum, at) in sums.iter_mut().zip([0, ops.len()]) {
            let x = ops.sub(ops.load(&pair[at..]), ops.splat(centre));
            *sum = if POWER == 2 { ops.mul_add(x, x, *sum) } else { ops.add(x, *sum) };
        }
    }
    let rest: f32 = vectors.remainder().iter().map(|x| (x - centre).powi(POWER.into())).sum();
    ops.sum(ops.add(sums[0], sums[1])) + rest
}

/// Replaces scores with weights that add up to 1.
#[inline(always)]
pub(crate) fn softmax<I: Isa>(isa: I, scores: &mut [f32]) {
    let (ops, mut peaks) = (isa.f32(), isa.f32().splat(f32::MIN));
    let mut vectors = scores.chunks_exact(ops.len());
    for scores in &mut vectors {
        peaks = ops.max(peaks, ops.load(scores));
    }
    let highest = peaks
        .to_array()
        .as_ref()
        .iter()
        .chain(vectors.remainder())
        .fold(f32::MIN, |highest, &x| highest.max(x));
    for scores in scores.chunks_mut(ops.len()) {
        store(isa, Exp {}.eval(isa, ops.sub(load(isa, scores), ops.splat(highest))), scores);
    }
    let factor = ops.splat(moment::<I, 1>(isa, scores, 0.0).recip());
    for scores in scores.chunks_mut(ops.len()) {
        store(isa, ops.mul(load(isa, scores), factor), scores);
    }
}
