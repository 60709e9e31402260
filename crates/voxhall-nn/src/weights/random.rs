//! Random weights as a function of a tensor's name and an index. `tools/shared/weights/random_weights.py` is its twin.

use std::ops::Range;

use candle_core::DType;
use half::bf16;
use rayon::prelude::*;

use super::MAGNITUDE;
use crate::Noise;

const VALUES_PER_TASK: usize = 1 << 16;

/// The middle and half the width of a tensor's values, such that a signal neither dies nor saturates.
fn bounds(name: &str, shape: &[usize]) -> (f32, f32) {
    let unit_gain = (3.0 / shape[1..].iter().product::<usize>() as f64).sqrt();
    match shape {
        _ if name.ends_with("bias") => (0.0, 0.1),
        _ if name.ends_with("alpha") || name.ends_with("beta") => (0.0, 0.5),
        _ if name.ends_with(MAGNITUDE) => (0.75, 0.25),
        [_] => (1.0, 0.5),
        _ if name.contains("embed") => (0.0, 1.0),
        // A waveform's last layer.
        [1, ..] => (0.0, (0.05 * unit_gain) as f32),
        // A branch that is added to a residual.
        _ if name.contains("conv2") => (0.0, (0.4 * unit_gain) as f32),
        _ => (0.0, unit_gain as f32),
    }
}

pub(super) fn values(name: &str, shape: &[usize], dtype: DType, range: Range<usize>) -> Vec<f32> {
    let noise = name.bytes().fold(Noise::new(0), |noise, byte| noise.fork(byte.into()));
    let (middle, spread) = bounds(name, shape);
    let value = |index| {
        let value = middle + spread * (2.0 * noise.uniform(index) - 1.0);
        if dtype == DType::BF16 { bf16::from_f32(value).to_f32() } else { value }
    };
    range.into_par_iter().with_min_len(VALUES_PER_TASK).map(value).collect()
}
