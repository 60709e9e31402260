//! Estimates of how long steps take.

use std::ops::AddAssign;

use voxhall_engine::model::Cost;
use voxhall_nn::{Backend, Precision};

// Nominal rates, which the engine scales to the hardware.
const BYTES_PER_SECOND: f64 = 35e9;
const FLOAT_MULTIPLY_ADDS_PER_SECOND: f64 = 170e9;
/// Counted as written, though Winograd's method does fewer.
const CODEC_MULTIPLY_ADDS_PER_SECOND: f64 = 280e9;
const INTEGER_MULTIPLY_ADDS_PER_SECOND: f64 = 650e9;
/// With the levelling and splicing that the engine does in the same turn.
const SAMPLES_COPIED_PER_SECOND: f64 = 100e6;
/// For a GPU that does not state its bandwidth.
const GPU_BYTES_PER_SECOND: f64 = 1e12;
/// Cards' arithmetic grows about as their bandwidth does. This is low for the products alone, to allow for attention
/// and for a codec's traffic.
const GPU_MULTIPLY_ADDS_PER_BYTE: f64 = 50.0;
/// What a small kernel adds to a graph, as measured on an H100.
const LAUNCH_SECONDS: f64 = 3e-6;

/// In bytes a second, or `None` on a CPU.
fn gpu_bandwidth(backend: Backend) -> Option<f64> {
    let rated = backend.gpu().and_then(|gpu| gpu.card().bandwidth);
    backend.accelerator().map(|_| rated.unwrap_or(GPU_BYTES_PER_SECOND))
}

/// A pass over this many weights. `own` is for each row.
pub(crate) fn pass_cost(backend: Backend, weights: usize, precision: Precision) -> Cost {
    let bytes = (weights * precision.bytes()) as f64;
    if let Some(bandwidth) = gpu_bandwidth(backend) {
        // Tensor cores multiply 8 bits at least twice as fast as 16.
        let rate =
            bandwidth * GPU_MULTIPLY_ADDS_PER_BYTE * if precision == Precision::Int8 { 2.0 } else { 1.0 };
        return Cost { shared: bytes / bandwidth, own: weights as f64 / rate };
    }
    let rate = match precision {
        Precision::Int4 | Precision::Int8 => INTEGER_MULTIPLY_ADDS_PER_SECOND,
        _ => FLOAT_MULTIPLY_ADDS_PER_SECOND,
    };
    Cost { shared: bytes / BYTES_PER_SECOND, own: weights as f64 / rate }
}

/// `own` is for the multiply-adds.
pub(crate) fn codec_cost(
    backend: Backend,
    weights: usize,
    multiply_adds: usize,
    precision: Precision,
) -> Cost {
    let shared = pass_cost(backend, weights, precision.max(Precision::Bf16)).shared;
    let rate = gpu_bandwidth(backend)
        .map_or(CODEC_MULTIPLY_ADDS_PER_SECOND, |bandwidth| bandwidth * GPU_MULTIPLY_ADDS_PER_BYTE);
    Cost { shared, own: multiply_adds as f64 / rate }
}

/// For a small model, a GPU's launches take far longer than reading the weights. A scheduler that did not know would
/// see nothing to gain by batching.
pub(crate) fn with_launches(cost: Cost, launches: usize) -> Cost {
    Cost { shared: cost.shared + launches as f64 * LAUNCH_SECONDS, ..cost }
}

/// Of handing out samples that are already made.
pub(crate) fn copying_cost(samples: usize) -> Cost {
    Cost { shared: 0.0, own: samples as f64 / SAMPLES_COPIED_PER_SECOND }
}

/// How many of these parts one step takes, and their total. It takes the first even if that is more than `most`.
pub(crate) fn fill_step<T: AddAssign + PartialOrd + Copy + Default>(
    parts: impl Iterator<Item = T>,
    most: T,
) -> (usize, T) {
    let totals = parts.scan(T::default(), |total, part| {
        *total += part;
        Some(*total)
    });
    (1..).zip(totals).take_while(|&(count, total)| count == 1 || total <= most).last().unwrap_or_default()
}

/// For so many of whatever `own` is for.
pub(crate) fn times(cost: Cost, count: f64) -> Cost {
    Cost { own: count * cost.own, ..cost }
}

/// For work that no batch shares.
pub(crate) fn unshared(cost: Cost) -> Cost {
    Cost { shared: 0.0, own: cost.shared + cost.own }
}
