//! Causal attention over keys and values kept in pages.
//!
//! A page holds one head's keys and values for [`PAGE`] positions. Keys are stored with positions along
//! the vector, so a page's scores need no horizontal sums. Both are stored as pairs of lines, which in
//! bf16 share their words.

use std::sync::atomic::{AtomicPtr, Ordering};

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::rowwise::normalise_rms;
use crate::vector::{LINE, narrow_pair, softmax, widen_pair};
use crate::{Cpu, team};

/// Positions in a page.
pub const PAGE: usize = LINE;
/// A head's width must be a multiple of this.
pub const HEAD_STEP: usize = 2 * LINE;

/// Adds each row's key and value to the cache, then attends over its own position and those before.
#[derive(Clone, Copy)]
pub struct PagedAttention<'a> {
    pub heads: usize,
    pub key_heads: usize,
    pub head_width: usize,
    /// `[row][queries, keys, values][head][channel]`.
    pub input: &'a [f32],
    /// The scales that queries and keys are RMS-normalised to, and epsilon.
    pub norms: Option<([&'a [f32]; 2], f32)>,
    /// `[row][cosines, sines]`, by which each channel turns with the one half a head further on.
    pub rotations: &'a [f32],
    pub positions: &'a [u32],
    /// `[row][page]`. A table is a ring, which only a windowed stream goes around.
    pub tables: &'a [u32],
    /// The most positions that a row sees.
    pub window: usize,
    /// Whether the cache holds bf16.
    pub is_narrow: bool,
}

impl PagedAttention<'_> {
    /// `cache` is `[page][key head][word]`, so that the pages in use lie together. Returns `[row][head][channel]`.
    pub fn run(self, cpu: Cpu, cache: &mut [f32]) -> Vec<f32> {
        assert!(self.head_width.is_multiple_of(HEAD_STEP) && self.heads.is_multiple_of(self.key_heads));
        let (rows, share) = (self.positions.len(), self.heads / self.key_heads * self.head_width);
        let page_words = self.key_heads * PAGE * self.head_width * if self.is_narrow { 1 } else { 2 };
        assert!(self.tables.iter().all(|&page| (page as usize) < cache.len() / page_words), "no such page");
        let (cache, mut heads) = (AtomicPtr::new(cache.as_mut_ptr()), vec![Vec::new(); self.key_heads]);
        team::for_each(&mut heads, |head, result| {
            let cache = cache.load(Ordering::Relaxed);
            *result = match self.is_narrow {
                true => cpu.run(Head::<true> { attention: self, head, cache }),
                false => cpu.run(Head::<false> { attention: self, head, cache }),
            };
        });
        let mut result = Vec::with_capacity(rows * share * self.key_heads);
        for row in 0..rows {
            heads.iter().for_each(|values| result.extend_from_slice(&values[row * share..][..share]));
        }
        result
    }
}

/// One key head, and the query heads that share it.
struct Head<'a, const NARROW: bool> {
    attention: PagedAttention<'a>,
    head: usize,
    /// It has every page of the tables, and nothing else touches this head's part of them.
    cache: *mut f32,
}

impl<const NARROW: bool> SimdOp for Head<'_, NARROW> {
    type Output = Vec<f32>;

    #[inline(always)]
    fn eval<I: Isa>(mut self, isa: I) -> Vec<f32> {
        let PagedAttention { heads, key_heads, head_width, positions, window, .. } = self.attention;
        let (mut turned, mut scores) = (vec![0.0; head_width], Vec::new());
        for row in 0..positions.len() {
            self.turn(isa, row, heads + self.head, &mut turned);
            self.store(row, &turned, self.input(row, heads + key_heads + self.head));
        }

        let group = heads / key_heads;
        let mut result = vec![0.0; positions.len() * group * head_width];
        for (index, output) in result.chunks_exact_mut(head_width).enumerate() {
            let (row, query) = (index / group, self.head * group + index % group);
            let end = positions[row] as usize + 1;
            let start = end.saturating_sub(window);
            self.turn(isa, row, query, &mut turned);
            scores.resize(end.next_multiple_of(PAGE) - start / PAGE * PAGE, 0.0);
            for (page, scores) in (start / PAGE..).zip(scores.as_chunks_mut().0) {
                let keys = self.page(row, page);
                // Pages are too short for the processor to see a pattern. The next row's come meanwhile.
                let next = self.page((row + 1).min(positions.len() - 1), page);
                Self::score(isa, &turned, keys, &next[index % 2 * self.half_page()..], scores);
            }
            let weights = &mut scores[start % PAGE..][..end - start];
            softmax(isa, weights);
            // Four sums at a time keep the multipliers busy, and eight hide their latency too.
            match head_width / (2 * isa.f32().len()) {
                pairs if pairs % 4 == 0 => self.mix::<I, 4>(isa, row, start, weights, output),
                pairs if pairs % 2 == 0 => self.mix::<I, 2>(isa, row, start, weights, output),
                _ => self.mix::<I, 1>(isa, row, start, weights, output),
            }
        }
        result
    }
}

impl<'a, const NARROW: bool> Head<'a, NARROW> {
    /// Words in a pair of lines.
    const PAIR: usize = if NARROW { LINE } else { 2 * LINE };

    #[inline(always)]
    fn input(&self, row: usize, head: usize) -> &'a [f32] {
        let PagedAttention { heads, key_heads, head_width, input, .. } = self.attention;
        &input[(row * (heads + 2 * key_heads) + head) * head_width..][..head_width]
    }

    /// Words in a page's keys, which its values follow.
    #[inline(always)]
    fn half_page(&self) -> usize {
        self.attention.head_width / 2 * Self::PAIR
    }

    /// This head's part of one of a row's pages.
    #[inline(always)]
    fn place(&self, row: usize, index: usize) -> *mut [f32] {
        let PagedAttention { key_heads, tables, positions, .. } = self.attention;
        let (len, words) = (tables.len() / positions.len(), 2 * self.half_page());
        let part = tables[row * len + index % len] as usize * key_heads + self.head;
        std::ptr::slice_from_raw_parts_mut(self.cache.wrapping_add(part * words), words)
    }

    #[inline(always)]
    fn page(&self, row: usize, index: usize) -> &[f32] {
        // SAFETY: The part is in the cache, and is ours.
        unsafe { &*self.place(row, index) }
    }

    /// Normalises and rotates a query or key.
    #[inline(always)]
    fn turn<I: Isa>(&self, isa: I, row: usize, head: usize, result: &mut [f32]) {
        let (ops, width) = (isa.f32(), result.len());
        match self.attention.norms {
            Some((scales, epsilon)) => {
                let scale = scales[usize::from(head >= self.attention.heads)];
                normalise_rms(isa, self.input(row, head), scale, epsilon, result);
            }
            None => result.copy_from_slice(self.input(row, head)),
        }
        let (cosines, sines) = self.attention.rotations[row * width..][..width].split_at(width / 2);
        let (low, high) = result.split_at_mut(width / 2);
        for at in (0..width / 2).step_by(ops.len()) {
            let (cos, sin) = (ops.load(&cosines[at..]), ops.load(&sines[at..]));
            let (a, b) = (ops.load(&low[at..]), ops.load(&high[at..]));
            ops.store(ops.sub(ops.mul(a, cos), ops.mul(b, sin)), &mut low[at..]);
            ops.store(ops.add(ops.mul(b, cos), ops.mul(a, sin)), &mut high[at..]);
        }
    }

    #[inline(always)]
    fn store(&mut self, row: usize, key: &[f32], value: &[f32]) {
        let (position, half) = (self.attention.positions[row] as usize, self.half_page());
        // SAFETY: The part is in the cache, and is ours.
        let (page, slot) = (unsafe { &mut *self.place(row, position / PAGE) }, position % PAGE);
        let (keys, values) = page.split_at_mut(half);
        for (pair, &[a, b]) in keys.chunks_exact_mut(Self::PAIR).zip(key.as_chunks().0) {
            Self::set(pair, slot, a, b);
        }
        let pairs = values[slot * half / PAGE..].chunks_exact_mut(Self::PAIR);
        for (pair, channels) in pairs.zip(value.as_chunks::<HEAD_STEP>().0) {
            for lane in 0..LINE {
                Self::set(pair, lane, channels[lane], channels[LINE + lane]);
            }
        }
    }

    #[inline(always)]
    fn set(pair: &mut [f32], lane: usize, first: f32, second: f32) {
        if NARROW {
            pair[lane] = narrow_pair(first, second);
        } else {
            (pair[lane], pair[LINE + lane]) = (first, second);
        }
    }

    #[inline(always)]
    fn get<I: Isa>(isa: I, pair: &[f32], lane: usize) -> [I::F32; 2] {
        let first = isa.f32().load(&pair[lane..]);
        if NARROW { widen_pair(isa, first) } else { [first, isa.f32().load(&pair[LINE + lane..])] }
    }

    #[inline(always)]
    fn score<I: Isa>(isa: I, query: &[f32], keys: &[f32], ahead: &[f32], scores: &mut [f32; PAGE]) {
        let ops = isa.f32();
        let scale = ops.splat((query.len() as f32).sqrt().recip());
        for lane in (0..PAGE).step_by(ops.len()) {
            let mut sums = [ops.zero(); 8];
            let mut ahead = ahead.as_ptr();
            for (query, keys) in query.as_chunks::<8>().0.iter().zip(keys.chunks_exact(4 * Self::PAIR)) {
                for pair in 0..4 {
                    ops.prefetch(ahead);
                    ahead = ahead.wrapping_add(Self::PAIR);
                    let key = Self::get(isa, &keys[pair * Self::PAIR..], lane);
                    for at in [2 * pair, 2 * pair + 1] {
                        sums[at] = ops.mul_add(ops.splat(query[at]), key[at % 2], sums[at]);
                    }
                }
            }
            let mut total = ops.zero();
            for sum in sums {
                total = ops.add(total, sum);
            }
            ops.store(ops.mul(total, scale), &mut scores[lane..]);
        }
    }

    /// Sums the values from position `start`, `PAIRS` pairs of vectors at a time.
    #[inline(always)]
    fn mix<I: Isa, const PAIRS: usize>(
        &self,
        isa: I,
        row: usize,
        start: usize,
        weights: &[f32],
        output: &mut [f32],
    ) {
        let (ops, len, half) = (isa.f32(), isa.f32().len(), self.half_page());
        let words = (PAIRS * len).div_ceil(LINE) * Self::PAIR;
        for (index, output) in output.chunks_exact_mut(words / Self::PAIR * HEAD_STEP).enumerate() {
            for first_lane in (0..LINE).step_by(PAIRS * len) {
                let (mut sums, mut page) = ([[ops.zero(); 2]; PAIRS], &[][..]);
                for (position, &weight) in (start..).zip(weights) {
                    if position == start || position % PAGE == 0 {
                        page = &self.page(row, position / PAGE)[half + index * words..];
                    }
                    let values = &page[position % PAGE * (half / PAGE)..][..words];
                    for (at, sum) in (first_lane..).step_by(len).zip(&mut sums) {
                        let value = Self::get(isa, &values[at / LINE * Self::PAIR..], at % LINE);
                        sum[0] = ops.mul_add(ops.splat(weight), value[0], sum[0]);
                        sum[1] = ops.mul_add(ops.splat(weight), value[1], sum[1]);
                    }
                }
                for (at, sum) in (first_lane..).step_by(len).zip(sums) {
                    ops.store(sum[0], &mut output[at / LINE * HEAD_STEP + at % LINE..]);
                    ops.store(sum[1], &mut output[at / LINE * HEAD_STEP + LINE + at % LINE..]);
                }
            }
        }
    }
}
