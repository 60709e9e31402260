//! Convolution with fewer multiplications, by Winograd's minimal filtering (Toom-Cook).
//!
//! Four outputs of an `r`-tap filter take `r + 3` products instead of `4r`: filter and input are
//! evaluated as polynomials at that many points, multiplied there, and interpolated back. The points are
//! zero, infinity and pairs `±a`, which share their even and odd parts.
//!
//! The four outputs of a *group* lie `dilation` rows apart, so `dilation` interleaved groups cover
//! `4 · dilation` consecutive rows.

use std::ops::Range;

use rten_simd::Isa;
use rten_simd::ops::{BitOps, FloatOps, NumOps};

use super::epilogue::{Epilogue, ROWS};
use super::int16::Unrounded;
use super::plan::Strip;
use super::prefetch::Prefetch;
use super::source::{Addresses, Source};
use super::tile::{Product, Staged, Sum, TALLEST};
use super::{ConvSpec, Lane, Line, PackedConv};
use crate::Activation;
use crate::vector::LINE;

const MAX_PAIRS: usize = 4;
/// With fewer channels, the transforms cost more than they save.
const MIN_CHANNELS: usize = 32;
/// A panel with more lines than this does not stay in cache from one tile to the next. Each point's
/// weights then serve several tiles before the next point's are read.
const CACHED_LINES: usize = 2048;
const TILES_UNCACHED: usize = 7;

/// How a filter is evaluated. A longer filter than seven taps is a sum of seven-tap parts, each one
/// group further on, which share their transformed input.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pairs: usize,
    pub parts: usize,
}

impl Shape {
    pub fn of(spec: &ConvSpec) -> Option<Self> {
        let is_wide = spec.inputs.min(spec.outputs) >= MIN_CHANNELS && spec.inputs.is_multiple_of(LINE);
        let is_rectified = matches!(spec.before, Activation::Identity | Activation::LeakyRelu(_));
        match spec.taps {
            _ if !is_wide || !is_rectified => None,
            3 | 5 | 7 => Some(Self { pairs: spec.taps.div_ceil(2), parts: 1 }),
            11 => Some(Self { pairs: MAX_PAIRS, parts: 2 }),
            _ => None,
        }
    }

    /// In order: zero, `+a` and `-a` of each pair, infinity.
    pub fn points(self) -> usize {
        2 * self.pairs + 2
    }

    /// The factor of each of the filter's taps in the weight for one point and part.
    pub fn filter(self, point: usize, part: usize) -> Vec<f64> {
        let (basis, len) = (Basis::new(self.pairs), 2 * self.pairs - 1);
        let mut factors = vec![0.0; len + (self.parts - 1) * ROWS];
        for (power, factor) in factors[part * ROWS..][..len].iter_mut().enumerate() {
            // Parts overlap, and a shared tap belongs to the earlier one.
            *factor = match point {
                _ if part > 0 && power < len - ROWS => 0.0,
                0 => f64::from(power == 0) / basis.all[0],
                _ if point == self.points() - 1 => f64::from(power == len - 1),
                _ => {
                    let pair = (point - 1) / 2;
                    let a = if point % 2 == 1 { basis.points[pair] } else { -basis.points[pair] };
                    let others = basis.others[pair].iter().rev().fold(0.0, |value, c| value * a * a + c);
                    a.powi(power as i32) / (2.0 * a * a * others)
                }
            };
        }
        factors
    }
}

/// The weights of some columns at one point, from a [`Shape::filter`] and their taps.
pub(super) fn transform<const COLUMNS: usize>(filter: &[f64], taps: &[[f32; COLUMNS]]) -> [f32; COLUMNS] {
    let mut sums = [0.0; COLUMNS];
    for (&factor, tap) in filter.iter().zip(taps).filter(|(factor, _)| **factor != 0.0) {
        sums.iter_mut().zip(tap).for_each(|(sum, &weight)| *sum += factor * f64::from(weight));
    }
    sums.map(|sum| sum as f32)
}

/// The polynomials in `z²` that vanish on the pairs of points, lowest power first.
struct Basis {
    points: [f64; MAX_PAIRS],
    all: [f64; MAX_PAIRS + 1],
    /// For each pair, the one that vanishes on all the others.
    others: [[f64; MAX_PAIRS + 1]; MAX_PAIRS],
}

impl Basis {
    const fn new(pairs: usize) -> Self {
        // Of the multiples of 1/16, these amplify rounding error about the least: 2, 4 and 10 times.
        let points = match pairs {
            2 => [0.625, 1.5, 0.0, 0.0],
            3 => [0.5, 1.0, 2.0, 0.0],
            _ => [0.4375, 0.8125, 1.25, 2.5],
        };
        let mut others = [[0.0; MAX_PAIRS + 1]; MAX_PAIRS];
        let mut pair = 0;
        while pair < pairs {
            others[pair] = Self::vanishing_on(points, pairs, pair);
            pair += 1;
        }
        Self { points, all: Self::vanishing_on(points, pairs, pairs), others }
    }

    const fn vanishing_on(points: [f64; MAX_PAIRS], pairs: usize, except: usize) -> [f64; MAX_PAIRS + 1] {
        let mut polynomial = [1.0, 0.0, 0.0, 0.0, 0.0];
        let mut pair = 0;
        while pair < pairs {
            let mut power = polynomial.len();
            while pair != except && power > 0 {
                power -= 1;
                let shifted = if power > 0 { polynomial[power - 1] } else { 0.0 };
                polynomial[power] = shifted - points[pair] * points[pair] * polynomial[power];
            }
            pair += 1;
        }
        polynomial
    }
}

/// The first row of each group, in order.
struct Groups {
    row: usize,
    phase: usize,
    dilation: usize,
}

impl Groups {
    #[inline(always)]
    fn next(&mut self) -> usize {
        let row = self.row + self.phase;
        self.phase += 1;
        if self.phase == self.dilation {
            (self.row, self.phase) = (self.row + ROWS * self.dilation, 0);
        }
        row
    }
}

/// Transforms the strips' input into `[point][block][group]`.
#[inline(always)]
pub(super) fn stage<I: Isa>(
    isa: I,
    conv: &PackedConv,
    shape: Shape,
    source: &mut Source,
    lanes: &[Lane],
    strips: &[Strip],
) -> Staged {
    let (spec, dilation) = (&conv.spec, conv.spec.dilation);
    let groups = strips.iter().map(|strip| strip.rows.len().div_ceil(ROWS * dilation) * dilation);
    let gap = (shape.parts - 1) * dilation;
    let mut staged = Staged::reserve(groups, gap, shape.points(), spec.input_blocks(), conv.is_rounded);
    for (index, strip) in strips.iter().enumerate() {
        let last = staged.extent(index).len() - 1;
        let len = (last / dilation * ROWS + shape.points() - 1) * dilation + last % dilation + 1;
        let rows = source.rows(isa, lanes[strip.lane].input, strip.rows.start..strip.rows.start + len);
        match (shape.pairs, conv.is_rounded) {
            (2, false) => evaluate::<I, 6, false>(isa, spec, rows, &mut staged, index),
            (2, true) => evaluate::<I, 6, true>(isa, spec, rows, &mut staged, index),
            (3, false) => evaluate::<I, 8, false>(isa, spec, rows, &mut staged, index),
            (3, true) => evaluate::<I, 8, true>(isa, spec, rows, &mut staged, index),
            (_, false) => evaluate::<I, 10, false>(isa, spec, rows, &mut staged, index),
            (_, true) => evaluate::<I, 10, true>(isa, spec, rows, &mut staged, index),
        }
    }
    // SAFETY: the strips' extents cover every row, so every line has been written.
    unsafe { staged.lines.set_len(shape.points() * staged.blocks * staged.rows) };
    staged
}

#[inline(always)]
fn evaluate<I: Isa, const POINTS: usize, const IS_ROUNDED: bool>(
    isa: I,
    spec: &ConvSpec,
    rows: Addresses,
    staged: &mut Staged,
    strip: usize,
) {
    let (ops, pairs, basis) = (isa.f32(), POINTS / 2 - 1, const { Basis::new(POINTS / 2 - 1) });
    let slope = if let Activation::LeakyRelu(slope) = spec.before { Some(ops.splat(slope)) } else { None };
    let (lines_per_point, lines) = (staged.blocks * staged.rows, staged.lines.as_mut_ptr());
    assert!(POINTS * lines_per_point <= staged.lines.capacity());
    let (mut starts, mut unrounded) =
        (Groups { row: 0, phase: 0, dilation: spec.dilation }, Unrounded::new(staged, [1, 0]));

    for group in staged.extent(strip) {
        let window = &rows.0[starts.next()..][..=(POINTS - 1) * spec.dilation];
        // SAFETY: The window reaches as far as the last point's row.
        let sources: [_; POINTS] =
            std::array::from_fn(|at| unsafe { *window.get_unchecked(at * spec.dilation) });
        let mut squares = [ops.zero(); POINTS];
        for channel in (0..spec.inputs).step_by(ops.len()) {
            let (mut x, mut values) = ([ops.zero(); POINTS], [ops.zero(); POINTS]);
            for (x, source) in x.iter_mut().zip(sources) {
                // SAFETY: each source has `inputs` values, which `Shape::of` made a whole number of lines.
                *x = unsafe { ops.load_ptr(source.add(channel)) };
            }
            if let Some(slope) = slope {
                for x in &mut x {
                    *x = ops.max(*x, ops.mul(*x, slope));
                }
            }
            values[0] = every_other(isa, &basis.all[..=pairs], &x);
            values[POINTS - 1] = every_other(isa, &basis.all[..=pairs], &x[1..]);
            for pair in 0..pairs {
                let (polynomial, a) = (&basis.others[pair][..pairs], ops.splat(basis.points[pair] as f32));
                let (odd, even) =
                    (every_other(isa, polynomial, &x[1..]), every_other(isa, polynomial, &x[2..]));
                values[2 * pair + 1] = ops.mul_add(odd, a, even);
                values[2 * pair + 2] = ops.mul_sub_from(odd, a, even);
            }
            if IS_ROUNDED {
                unrounded.put(isa, channel, values, &mut squares);
                continue;
            }
            for (point, value) in values.into_iter().enumerate() {
                let line = point * lines_per_point + channel / LINE * staged.rows + group;
                // SAFETY: the point, block and group are in range, and a vector's length divides a line's.
                unsafe { ops.store_ptr(value, lines.add(line).cast::<f32>().add(channel % LINE)) };
            }
        }
        if IS_ROUNDED {
            unrounded.end_band(isa, &squares, group, POINTS, staged);
        }
    }
    unrounded.flush(isa, staged);
}

/// `Σ polynomial[i] · x[2i]`, for a polynomial whose last coefficient is 1.
#[inline(always)]
fn every_other<I: Isa>(isa: I, polynomial: &[f64], x: &[I::F32]) -> I::F32 {
    let (ops, degree) = (isa.f32(), polynomial.len() - 1);
    let mut sum = x[2 * degree];
    for power in 0..degree {
        sum = ops.mul_add(x[2 * power], ops.splat(polynomial[power] as f32), sum);
    }
    sum
}

/// One panel of weights, and the input to multiply it by.
pub(super) struct Panel<'a> {
    pub spec: &'a ConvSpec,
    pub shape: Shape,
    pub weights: &'a [Line],
    pub staged: &'a Staged,
}

impl Panel<'_> {
    /// `sums` is scratch space.
    #[inline(always)]
    pub fn run<I: Isa>(
        self,
        isa: I,
        ahead: &mut Prefetch,
        epilogues: &[Epilogue<I>],
        sums: &mut Vec<Sum<I>>,
    ) {
        let Self { spec, shape, weights, staged } = self;
        let (blocks, rows, taps, dilation) = (spec.input_blocks(), staged.rows, shape.parts, spec.dilation);
        let weights_per_point = weights.len() / shape.points();
        let most_tiles = if weights.len() > CACHED_LINES { TILES_UNCACHED } else { 1 };
        let span = TALLEST * most_tiles.min(staged.products().div_ceil(TALLEST));
        sums.resize(shape.points() * span, [isa.f32().zero(); 2]);
        let (mut strip, mut starts) = (0, Groups { row: 0, phase: 0, dilation });
        for first in (0..staged.products()).step_by(span) {
            let count = span.min(staged.products() - first);
            for (point, sums) in sums.chunks_exact_mut(span).enumerate() {
                let (lines, weights) =
                    (&staged.lines[point * staged.blocks * rows..], &weights[point * weights_per_point..]);
                let steps = staged.steps.get(point * rows..).unwrap_or_default();
                let (product, mut done) =
                    (Product::<false> { lines, rows, blocks, weights, taps, dilation, steps }, 0);
                while done < count {
                    done += product.tile(isa, first + done, count - done, ahead, &mut sums[done..]);
                }
            }
            let mut group = first;
            while group < first + count {
                if group == staged.extent(strip).end {
                    (strip, starts) = (strip + 1, Groups { row: 0, phase: 0, dilation });
                }
                let end = staged.extent(strip).end.min(first + count);
                let (groups, epilogue) = (group - first..end - first, &epilogues[strip]);
                match shape.pairs {
                    2 => finish::<I, 2>(isa, sums, groups, &mut starts, epilogue),
                    3 => finish::<I, 3>(isa, sums, groups, &mut starts, epilogue),
                    _ => finish::<I, 4>(isa, sums, groups, &mut starts, epilogue),
                }
                group = end;
            }
        }
    }
}

/// Writes some groups of one strip. `sums` is `[point][group]`.
#[inline(always)]
fn finish<I: Isa, const PAIRS: usize>(
    isa: I,
    sums: &[Sum<I>],
    groups: Range<usize>,
    starts: &mut Groups,
    epilogue: &Epilogue<I>,
) {
    let (stride, plain) = (sums.len() / (2 * PAIRS + 2), epilogue.plain());
    for group in groups {
        let (first, sums) = (starts.next(), &sums[group..][..=(2 * PAIRS + 1) * stride]);
        // Two copies of the arithmetic, so that the usual one keeps its results in registers.
        if plain.covers(first, starts.dilation) {
            plain.write(interpolate::<I, PAIRS>(isa, sums, stride), first, starts.dilation);
        } else {
            epilogue.write(interpolate::<I, PAIRS>(isa, sums, stride), first, starts.dilation);
        }
    }
}

/// Output `j` is the sum over the points of `point^j` times the product there. The points' products lie
/// `stride` apart.
#[inline(always)]
fn interpolate<I: Isa, const PAIRS: usize>(isa: I, sums: &[Sum<I>], stride: usize) -> [Sum<I>; ROWS] {
    let (ops, points) = (isa.f32(), const { Basis::new(PAIRS).points });
    let mut outputs = [sums[0], [ops.zero(); 2], [ops.zero(); 2], sums[(2 * PAIRS + 1) * stride]];
    for (pair, &a) in points[..PAIRS].iter().enumerate() {
        for vector in 0..2 {
            let (plus, minus) =
                (sums[(2 * pair + 1) * stride][vector], sums[(2 * pair + 2) * stride][vector]);
            let (even, odd) = (ops.add(plus, minus), ops.sub(plus, minus));
            outputs[0][vector] = ops.add(even, outputs[0][vector]);
            outputs[1][vector] = ops.mul_add(odd, ops.splat(a as f32), outputs[1][vector]);
            outputs[2][vector] = ops.mul_add(even, ops.splat((a * a) as f32), outputs[2][vector]);
            outputs[3][vector] = ops.mul_add(odd, ops.splat((a * a * a) as f32), outputs[3][vector]);
        }
    }
    outputs
}
