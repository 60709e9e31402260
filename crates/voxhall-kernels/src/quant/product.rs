//! One thread's share of a product. A group's codes are unpacked once, and then meet every row of a batch.

use rten_simd::ops::{BitOps, FloatOps, IntOps, NumOps, ToFloat};
use rten_simd::{Isa, Simd, SimdOp};

use super::QuantKind::{self, Q2K, Q3K, Q4_0, Q4K, Q5K, Q6K, Q8_0};
use super::dot::dot;
use super::round::Group;
use super::{BLOCK, GROUP, QUADS, QuantMatrix};
use crate::vector::LINE;

/// More would not stay in the nearest caches.
pub(super) const MOST_ROWS: usize = 16;
/// How far ahead weights are fetched, in words.
const LOOKAHEAD: usize = 1024;
/// Otherwise the dot product takes codes as unsigned.
const HAS_SIGNED_CODES: bool = cfg!(target_arch = "aarch64");

pub(super) struct Task<'a, 'b, const HAS_DOT: bool> {
    pub matrix: &'a QuantMatrix,
    pub panels: &'a [(QuantKind, usize)],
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
                    let (words, sums) = (lines.as_ptr().cast::<i32>().add(first), &mut sums[..targets.len()]);
                    // Each call is compiled for its own kind.
                    match kind {
                        Q2K => Kernel::<I, HAS_DOT>(isa, Q2K).panel(words, groups, sums),
                        Q3K => Kernel::<I, HAS_DOT>(isa, Q3K).panel(words, groups, sums),
                        Q4K => Kernel::<I, HAS_DOT>(isa, Q4K).panel(words, groups, sums),
                        Q5K => Kernel::<I, HAS_DOT>(isa, Q5K).panel(words, groups, sums),
                        Q6K => Kernel::<I, HAS_DOT>(isa, Q6K).panel(words, groups, sums),
                        Q4_0 => Kernel::<I, HAS_DOT>(isa, Q4_0).panel(words, groups, sums),
                        Q8_0 => Kernel::<I, HAS_DOT>(isa, Q8_0).panel(words, groups, sums),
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

/// With `HAS_DOT`, it is made only if the processor has those instructions.
#[derive(Clone, Copy)]
struct Kernel<I, const HAS_DOT: bool>(I, QuantKind);

/// A group's weights. Those of a half are `scale · (code - offset) - minimum`.
struct Unpacked<I: Isa> {
    codes: [I::I32; QUADS],
    /// For each half, or only the first for a kind that has one for the whole group.
    scales: [I::F32; 2],
    minima: [I::F32; 2],
}

impl<I: Isa, const HAS_DOT: bool> Kernel<I, HAS_DOT> {
    /// # Safety
    /// `words` must be a panel of its kind, for rows as long as those in `groups`.
    #[inline(always)]
    unsafe fn panel(self, words: *const i32, groups: &[Group], sums: &mut [I::F32]) {
        // SAFETY: As the caller promises.
        unsafe {
            // A lone row's sum stays in a register.
            if let [sum] = sums {
                let mut lone = [*sum];
                self.blocks(words, groups, &mut lone);
                *sum = lone[0];
            } else {
                self.blocks(words, groups, sums);
            }
        }
    }

    /// # Safety
    /// As for [`panel`](Self::panel).
    #[inline(always)]
    unsafe fn blocks(self, mut words: *const i32, groups: &[Group], sums: &mut [I::F32]) {
        let (ints, rows) = (self.0.i32(), sums.len());
        let block_words = self.1.words() * ints.len();
        for block in groups.chunks_exact(BLOCK / GROUP * rows) {
            // SAFETY: `words` is the start of a block.
            let (scales, mut carried) = (unsafe { self.scales(words) }, [[ints.zero(); QUADS]; 2]);
            // Written out, so that where each group has its codes is settled at compile time.
            macro_rules! groups {
                ($($index:literal)*) => {$(
                    // SAFETY: As above.
                    let weights = unsafe { self.unpack(words, $index, &scales, &mut carried) };
                    for (sum, input) in sums.iter_mut().zip(&block[$index * rows..][..rows]) {
                        *sum = self.add(&weights, input, *sum);
                    }
                )*};
            }
            groups!(0 1 2 3 4 5 6 7);
            words = words.wrapping_add(block_words);
        }
    }

    #[inline(always)]
    fn add(self, weights: &Unpacked<I>, input: &Group, mut sum: I::F32) -> I::F32 {
        let (Self(isa, kind), Unpacked { codes, scales, minima }) = (self, weights);
        let (ops, ints) = (isa.f32(), isa.i32());
        let (step, halves) =
            (ops.splat(input.step), [ints.splat(input.halves[0]), ints.splat(input.halves[1])]);
        let whole = ints.add(halves[0], halves[1]);
        let excess = match kind {
            Q3K => [ints.shift_left::<2>(halves[0]), ints.shift_left::<2>(halves[1])],
            Q6K => [ints.shift_left::<5>(halves[0]), ints.shift_left::<5>(halves[1])],
            Q4_0 => [ints.shift_left::<3>(whole), ints.zero()],
            Q8_0 if !HAS_SIGNED_CODES => [ints.shift_left::<7>(whole), ints.zero()],
            _ => [ints.zero(); 2],
        };
        let middle = if matches!(kind, Q2K | Q3K | Q6K) { QUADS / 2 } else { QUADS };
        // SAFETY: The processor has what `HAS_DOT` says.
        let (first, second) = unsafe {
            (
                dot::<I, HAS_DOT>(isa, kind.bits(), codes, &input.quads, 0..middle),
                dot::<I, HAS_DOT>(isa, kind.bits(), codes, &input.quads, middle..QUADS),
            )
        };
        let first = ints.to_float(ints.sub(first, excess[0]));
        if matches!(kind, Q4K | Q5K) {
            sum = ops.mul_sub_from(minima[0], ops.splat(input.total), sum);
        }
        if middle == QUADS {
            return ops.mul_add(first, ops.mul(scales[0], step), sum);
        }
        let second = ints.to_float(ints.sub(second, excess[1]));
        let mut both = ops.mul_add(second, scales[1], ops.mul(first, scales[0]));
        if kind == Q2K {
            both = ops.mul_sub_from(ints.to_float(halves[0]), minima[0], both);
            both = ops.mul_sub_from(ints.to_float(halves[1]), minima[1], both);
        }
        ops.mul_add(both, step, sum)
    }

    /// Groups must be asked for in order. `carried` has bits that later groups share words with.
    ///
    /// # Safety
    /// `words` must be the start of a block.
    #[inline(always)]
    unsafe fn unpack(
        self,
        words: *const i32,
        group: usize,
        scales: &[I::F32; 32],
        carried: &mut [[I::I32; QUADS]; 2],
    ) -> Unpacked<I> {
        let (kind, ints) = (self.1, self.0.i32());
        let share = kind.words() * ints.len() * GROUP / BLOCK;
        for line in (0..share).step_by(LINE) {
            ints.prefetch(words.wrapping_add(LOOKAHEAD + group * share + line));
        }
        let mut codes = [ints.zero(); QUADS];
        for quad in 0..QUADS {
            let word = |index: usize| words.wrapping_add((kind.head_words() + index) * ints.len());
            let [pairs, singles] = &mut *carried;
            let (pairs, singles) = (&mut pairs[quad], &mut singles[quad]);
            // SAFETY: Every word below is within the block.
            unsafe {
                // Four groups in turn have two bits of each byte, and eight have one.
                if matches!(kind, Q2K | Q3K | Q6K) {
                    let start = if kind == Q6K { 4 * QUADS } else { 0 };
                    *pairs = match group % 4 {
                        0 => ints.load_ptr(word(start + group / 4 * QUADS + quad)),
                        _ => ints.shift_right::<2>(*pairs),
                    };
                }
                if matches!(kind, Q3K | Q5K) {
                    *singles = match group {
                        0 => ints.load_ptr(word((kind.bits() - 1) * QUADS + quad)),
                        _ => ints.shift_right::<1>(*singles),
                    };
                }
                let (pair, single) =
                    (ints.and(*pairs, ints.splat(0x0303_0303)), ints.and(*singles, ints.splat(0x0101_0101)));
                let (index, is_upper) = match kind {
                    Q6K => ((group / 4 * 2 + group % 2) * QUADS + quad, group % 4 >= 2),
                    Q4K | Q5K => (group / 2 * QUADS + quad, group % 2 == 1),
                    Q4_0 => (group * QUADS / 2 + quad % (QUADS / 2), quad >= QUADS / 2),
                    Q8_0 => (group * QUADS + quad, false),
                    Q2K | Q3K => (0, false),
                };
                let bytes = ints.load_ptr(word(index));
                let nibble = ints.and(
                    if is_upper { ints.shift_right::<4>(bytes) } else { bytes },
                    ints.splat(0x0f0f_0f0f),
                );
                codes[quad] = match kind {
                    Q2K => pair,
                    Q3K => ints.or(pair, ints.shift_left::<2>(single)),
                    Q4K | Q4_0 => nibble,
                    Q5K => ints.or(nibble, ints.shift_left::<4>(single)),
                    Q6K => ints.or(nibble, ints.shift_left::<4>(pair)),
                    Q8_0 if HAS_SIGNED_CODES => bytes,
                    Q8_0 => ints.xor(bytes, ints.splat(0x8080_8080_u32.cast_signed())),
                };
            }
        }
        let [first, second] =
            if matches!(kind, Q2K | Q3K | Q6K) { [2 * group, 2 * group + 1] } else { [group; 2] };
        let minima = &scales[if kind == Q2K { 16 } else { 8 }..];
        Unpacked { codes, scales: [scales[first], scales[second]], minima: [minima[first], minima[second]] }
    }

    /// A block's eight or sixteen scales, and then as many minima if it has any.
    ///
    /// # Safety
    /// `words` must be the start of a block.
    #[inline(always)]
    unsafe fn scales(self, words: *const i32) -> [I::F32; 32] {
        let (kind, ops, ints) = (self.1, self.0.f32(), self.0.i32());
        let (mut scales, mut head) = ([ops.zero(); 32], [ints.zero(); 8]);
        for index in 0..kind.head_words() {
            // SAFETY: As the caller promises.
            head[index] = unsafe { ints.load_ptr(words.add(index * ints.len())) };
            scales[index] = head[index].reinterpret_cast();
        }
        if kind.is_k_quant() {
            let factors = [scales[0], scales[1]];
            for word in 0..4 {
                let (mut bytes, factor) =
                    (head[2 + word], factors[usize::from(matches!(kind, Q4K | Q5K) && word >= 2)]);
                for at in (4 * word..4 * word + 4).rev() {
                    let mut byte = ints.shift_right::<24>(bytes);
                    if kind == Q2K {
                        let minimum = ints.and(ints.shift_right::<4>(byte), ints.splat(15));
                        scales[16 + at] = ops.mul(ints.to_float(minimum), factors[1]);
                        byte = ints.and(byte, ints.splat(15));
                    }
                    scales[at] = ops.mul(ints.to_float(byte), factor);
                    bytes = ints.shift_left::<8>(bytes);
                }
            }
        }
        scales
    }
}
