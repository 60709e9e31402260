//! One thread's share of a product. A group's codes are unpacked once, and then meet every row of a batch.

use rten_simd::ops::{BitOps, FloatOps, IntOps, NumOps, ToFloat};
use rten_simd::{Isa, Simd, SimdOp};

use super::dot::dot;
use super::{BLOCK, GROUP, HEAD_WORDS, KQuant, KQuantMatrix};

/// More would not stay in the nearest caches.
pub(super) const MOST_ROWS: usize = 16;
/// Words in a group, each of four inputs.
const QUADS: usize = GROUP / 4;
/// How far ahead weights are fetched, in words.
const LOOKAHEAD: usize = 1024;
/// What Q6's codes are above their values.
const Q6_OFFSET: i32 = 32;

/// One row's inputs for a group, rounded to bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Group {
    quads: [i32; QUADS],
    /// What one step of the bytes is worth.
    step: f32,
    /// Their sum, times the step.
    total: f32,
    /// For each half, what Q6's offset adds to its product.
    excess: [i32; 2],
}

/// Rounds some groups of every row in a batch.
pub(super) struct Round<'a> {
    /// The batch, from the first of those groups on.
    pub values: &'a [f32],
    pub width: usize,
    /// `[group][row]`.
    pub groups: &'a mut [Group],
}

impl SimdOp for Round<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, count) = (isa.f32(), self.values.len().div_ceil(self.width));
        for (index, groups) in self.groups.chunks_exact_mut(count).enumerate() {
            for (row, group) in groups.iter_mut().enumerate() {
                let values = &self.values[row * self.width + index * GROUP..][..GROUP];
                // Magnitudes are in the order of their bits, and the compiler vectorises a maximum only of integers.
                let peak = values.iter().fold(0, |peak, value| value.abs().to_bits().max(peak));
                let (step, mut rounded) = (f32::from_bits(peak).max(1e-30) / 127.0, [0; GROUP]);
                for at in (0..GROUP).step_by(ops.len()) {
                    let scaled = ops.mul(ops.load(&values[at..]), ops.splat(step.recip()));
                    isa.i32().store(ops.to_int_round(scaled), &mut rounded[at..]);
                }
                let mut halves = [0; 2];
                for (sum, half) in halves.iter_mut().zip(rounded.as_chunks::<{ GROUP / 2 }>().0) {
                    *sum = half.iter().fold(0, |sum: i32, &value| sum.wrapping_add(value));
                }
                for (byte, value) in
                    bytemuck::cast_slice_mut::<_, i8>(&mut group.quads).iter_mut().zip(rounded)
                {
                    *byte = value as i8;
                }
                (group.step, group.total) = (step, step * halves[0].wrapping_add(halves[1]) as f32);
                group.excess = [halves[0].wrapping_mul(Q6_OFFSET), halves[1].wrapping_mul(Q6_OFFSET)];
            }
        }
    }
}

pub(super) struct Task<'a, 'b, const HAS_DOT: bool> {
    pub matrix: &'a KQuantMatrix,
    pub panels: &'a [(KQuant, usize)],
    pub batches: &'a [Vec<Group>],
    /// Each row's results for these panels, to be added to.
    pub targets: &'a mut [&'b mut [f32]],
}

impl<const HAS_DOT: bool> SimdOp for Task<'_, '_, HAS_DOT> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, lines) = (isa.f32(), &self.matrix.lines);
        assert_eq!(ops.len(), self.matrix.cpu.vector_len());
        for (index, &(kind, first)) in self.panels.iter().enumerate() {
            for (groups, targets) in self.batches.iter().zip(self.targets.chunks_mut(MOST_ROWS)) {
                assert_eq!(groups.len() * GROUP, targets.len() * self.matrix.inputs);
                let mut sums = [ops.zero(); MOST_ROWS];
                // SAFETY: A panel starts at `first`, and has a block of this kind for each of a row's.
                unsafe {
                    let words = lines.as_ptr().cast::<i32>().add(first);
                    // A lone row's sum stays in a register.
                    match (kind, &mut sums[..targets.len()]) {
                        (KQuant::Q4, sums @ [_]) => {
                            panel::<I, 4, HAS_DOT>(isa, words, groups, &mut sums[..1])
                        }
                        (KQuant::Q5, sums @ [_]) => {
                            panel::<I, 5, HAS_DOT>(isa, words, groups, &mut sums[..1])
                        }
                        (KQuant::Q6, sums @ [_]) => {
                            panel::<I, 6, HAS_DOT>(isa, words, groups, &mut sums[..1])
                        }
                        (KQuant::Q4, sums) => panel::<I, 4, HAS_DOT>(isa, words, groups, sums),
                        (KQuant::Q5, sums) => panel::<I, 5, HAS_DOT>(isa, words, groups, sums),
                        (KQuant::Q6, sums) => panel::<I, 6, HAS_DOT>(isa, words, groups, sums),
                    }
                }
                for (target, sum) in targets.iter_mut().zip(sums) {
                    let target = &mut target[index * ops.len()..];
                    ops.store(ops.add(ops.load(target), sum), target);
                }
            }
        }
    }
}

/// # Safety
/// `words` must be a panel of `BITS`-bit codes for rows as long as those in `groups`, and with `HAS_DOT` the processor
/// must have those instructions.
#[inline(always)]
unsafe fn panel<I: Isa, const BITS: usize, const HAS_DOT: bool>(
    isa: I,
    mut words: *const i32,
    groups: &[Group],
    sums: &mut [I::F32],
) {
    let (ops, ints, lanes, rows) = (isa.f32(), isa.i32(), isa.f32().len(), sums.len());
    let block_words = (HEAD_WORDS + BITS * QUADS) * lanes;
    for block in groups.chunks_exact(BLOCK / GROUP * rows) {
        // SAFETY: Every index below is within the block, and the caller vouches for the rest.
        unsafe {
            let scales = scales::<I, BITS>(isa, words);
            let low = words.add(HEAD_WORDS * lanes);
            let (high, mut high_bits) = (low.add(4 * QUADS * lanes), [ints.zero(); QUADS]);
            for (index, inputs) in block.chunks_exact(rows).enumerate() {
                for line in (0..block_words.div_ceil(8)).step_by(16) {
                    ints.prefetch(words.wrapping_add(LOOKAHEAD + index * block_words / 8 + line));
                }
                // Q6 is two halves of four groups. The others have each pair of groups in one run of bytes.
                let (run, is_upper) = if BITS == 6 {
                    (index / 4 * 2 + index % 2, index % 4 >= 2)
                } else {
                    (index / 2, index % 2 == 1)
                };
                let mut codes = [ints.zero(); QUADS];
                for quad in 0..QUADS {
                    let bytes = ints.load_ptr(low.add((run * QUADS + quad) * lanes));
                    let bytes = if is_upper { ints.shift_right::<4>(bytes) } else { bytes };
                    codes[quad] = ints.and(bytes, ints.splat(0x0f0f_0f0f));
                    if BITS > 4 {
                        high_bits[quad] = match BITS {
                            _ if index == 0 || BITS == 6 && index == 4 => {
                                ints.load_ptr(high.add((index * 2 + quad) * lanes))
                            }
                            5 => ints.shift_right::<1>(high_bits[quad]),
                            _ => ints.shift_right::<2>(high_bits[quad]),
                        };
                        let mask = ints.splat(if BITS == 5 { 0x1010_1010 } else { 0x3030_3030 });
                        codes[quad] =
                            ints.or(codes[quad], ints.and(ints.shift_left::<4>(high_bits[quad]), mask));
                    }
                }
                for (sum, input) in sums.iter_mut().zip(inputs) {
                    let step = ops.splat(input.step);
                    if BITS == 6 {
                        let first = dot::<I, BITS, HAS_DOT>(isa, &codes[..4], &input.quads[..4]);
                        let second = dot::<I, BITS, HAS_DOT>(isa, &codes[4..], &input.quads[4..]);
                        let first = ints.to_float(ints.sub(first, ints.splat(input.excess[0])));
                        let second = ints.to_float(ints.sub(second, ints.splat(input.excess[1])));
                        let both =
                            ops.mul_add(first, scales[2 * index], ops.mul(second, scales[2 * index + 1]));
                        *sum = ops.mul_add(both, step, *sum);
                    } else {
                        let product = ints.to_float(dot::<I, BITS, HAS_DOT>(isa, &codes, &input.quads));
                        let less_minimum = ops.mul_sub_from(scales[8 + index], ops.splat(input.total), *sum);
                        *sum = ops.mul_add(product, ops.mul(scales[index], step), less_minimum);
                    }
                }
            }
            words = words.add(block_words);
        }
    }
}

/// Q6's sixteen scales, or the others' eight scales and eight minima.
///
/// # Safety
/// `words` must be the start of a block.
#[inline(always)]
unsafe fn scales<I: Isa, const BITS: usize>(isa: I, words: *const i32) -> [I::F32; 16] {
    let (ops, ints, lanes) = (isa.f32(), isa.i32(), isa.f32().len());
    let mut scales = [ops.zero(); 16];
    for (word, scales) in scales.as_chunks_mut::<4>().0.iter_mut().enumerate() {
        let factor = if BITS == 6 { 0 } else { word / 2 };
        // SAFETY: As the caller promises.
        let (factor, mut bytes) = unsafe {
            (ints.load_ptr(words.add(factor * lanes)), ints.load_ptr(words.add((2 + word) * lanes)))
        };
        for scale in scales.iter_mut().rev() {
            *scale = ops.mul(ints.to_float(ints.shift_right::<24>(bytes)), factor.reinterpret_cast());
            bytes = ints.shift_left::<8>(bytes);
        }
    }
    scales
}
