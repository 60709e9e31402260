//! Prints, as JSON, how fast all cores together can read memory and multiply floats in bare loops.

use std::hint::black_box;
use std::time::Instant;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

/// Far more than any cache.
const BYTES: usize = 1 << 30;
const MULTIPLY_ADDS: usize = 1 << 33;
/// Enough independent sums to hide the latency of each.
const CHAINS: usize = 12;
const LOOKAHEAD: usize = 1024;

struct Read<'a>(&'a [f32]);
struct Multiply;

impl SimdOp for Read<'_> {
    type Output = usize;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> usize {
        let (ops, mut bits) = (isa.f32(), isa.f32().zero());
        for values in self.0.chunks_exact(ops.len()) {
            ops.prefetch(values.as_ptr().wrapping_add(LOOKAHEAD));
            bits = ops.or(bits, ops.load(values));
        }
        black_box(bits);
        size_of_val(self.0)
    }
}

impl SimdOp for Multiply {
    type Output = usize;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> usize {
        let ops = isa.f32();
        let (mut sums, factor) = (black_box([ops.zero(); CHAINS]), black_box(ops.one()));
        for _ in 0..MULTIPLY_ADDS / CHAINS / ops.len() {
            for sum in &mut sums {
                *sum = ops.mul_add(factor, factor, *sum);
            }
        }
        black_box(sums.map(|sum| ops.sum(sum)));
        MULTIPLY_ADDS
    }
}

/// The highest amount in a second, when every thread does `work`.
fn rate(work: impl Fn(usize) -> usize + Sync) -> f64 {
    let once = |_| {
        let start = Instant::now();
        rayon::broadcast(|thread| work(thread.index())).iter().sum::<usize>() as f64
            / start.elapsed().as_secs_f64()
    };
    (0..30).map(once).fold(0.0, f64::max)
}

fn main() {
    let memory = vec![1.0; BYTES / size_of::<f32>()];
    let shares: Vec<_> = memory.chunks(memory.len() / rayon::current_num_threads()).collect();
    let (bytes, multiply_adds) =
        (rate(|thread| Read(shares[thread]).dispatch()), rate(|_| Multiply.dispatch()));
    println!(r#"{{"bytes": {bytes:.3e}, "multiply_adds": {multiply_adds:.3e}}}"#);
}
