//! Randomness as a pure function of a seed and a position, so that no take depends on chunking or on
//! other callers.

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
const UNIT: f32 = 1.0 / (1 << 24) as f32;

#[derive(Clone, Copy)]
pub struct Noise(u64);

impl Noise {
    pub fn new(seed: u64) -> Self {
        Self(mix(seed))
    }

    /// An independent source, one for each `index`.
    pub fn fork(self, index: u64) -> Self {
        Self(mix(self.0.wrapping_add(index.wrapping_mul(GOLDEN_RATIO))))
    }

    /// Its state, low half first, for a kernel to go on from.
    pub fn words(self) -> [u32; 2] {
        [self.0 as u32, (self.0 >> 32) as u32]
    }

    /// From 0 up to, but not including, 1.
    pub fn uniform(self, position: usize) -> f32 {
        (self.fork(position as u64).0 >> 40) as f32 * UNIT
    }

    /// Two independent values of the standard normal distribution, by the Box-Muller transform.
    pub fn normal_pair(self, position: usize) -> [f32; 2] {
        let bits = self.fork(position as u64).0;
        let radius = (-2.0 * (((bits >> 40) + 1) as f32 * UNIT).ln()).sqrt();
        let (sin, cos) = ((bits & 0xff_ffff) as f32 * UNIT * std::f32::consts::TAU).sin_cos();
        [radius * cos, radius * sin]
    }
}

/// One step of SplitMix64.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(GOLDEN_RATIO);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_standard_normal_and_uncorrelated() {
        let draw = |noise: Noise| (0..50_000).flat_map(|at| noise.normal_pair(at)).collect::<Vec<_>>();
        let mean_product = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>() / 1e5;
        let values = draw(Noise::new(0));
        let squares: Vec<_> = values.iter().map(|value| value * value).collect();
        assert!((mean_product(&values, &values) - 1.0).abs() < 0.02);
        assert!((mean_product(&squares, &squares) - 3.0).abs() < 0.1);
        for other in
            [vec![1.0; 100_000], values[1..].to_vec(), draw(Noise::new(1)), draw(Noise::new(0).fork(0))]
        {
            assert!(mean_product(&values, &other).abs() < 0.015);
        }
    }
}
