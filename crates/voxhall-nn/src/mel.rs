//! Log-mel spectrograms, with Slaney's scale and filters of equal area.

use std::f64::consts::TAU;

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};
use realfft::RealFftPlanner;

const FLOOR: f32 = 1e-5;
/// The scale is linear up to 1 kHz, which is this many mels, and logarithmic above.
const KNEE: f64 = 15.0;

pub struct Mel {
    pub sample_rate: u32,
    pub window: usize,
    pub hop: usize,
    pub bands: usize,
}

impl Mel {
    /// `[samples / hop, bands]`, of magnitudes under a Hann window, with the signal mirrored at both ends.
    /// `bias` is added to each power.
    pub fn log_spectrogram(&self, samples: &[f32], bias: f32) -> Result<Tensor> {
        let sums = self.filter(samples, (self.window - self.hop) / 2, |power| (power + bias).sqrt())?;
        Ok(Tensor::from_iter(sums.into_iter().map(|sum| sum.max(FLOOR).ln()), &Device::Cpu)?
            .reshape(((), self.bands))?)
    }

    /// `[frame][band]`: sums of a `measure` of each bin's power, with `margin` samples mirrored at each end.
    pub fn filter(&self, samples: &[f32], margin: usize, measure: impl Fn(f32) -> f32) -> Result<Vec<f32>> {
        ensure!(samples.len() >= self.window, "the audio is too short");
        let (fft, filters) = (RealFftPlanner::<f32>::new().plan_fft_forward(self.window), self.filters());
        let hann = |at: usize| (0.5 - 0.5 * (TAU * at as f64 / self.window as f64).cos()) as f32;
        let taper: Vec<_> = (0..self.window).map(hann).collect();
        let padded: Vec<_> = mirrored(samples.len(), margin).map(|at| samples[at as usize]).collect();

        let (mut frame, mut spectrum, mut result) = (fft.make_input_vec(), fft.make_output_vec(), Vec::new());
        for piece in padded.windows(self.window).step_by(self.hop) {
            frame.iter_mut().zip(piece.iter().zip(&taper)).for_each(|(y, (x, taper))| *y = x * taper);
            fft.process(&mut frame, &mut spectrum)?;
            let magnitudes: Vec<_> = spectrum.iter().map(|bin| measure(bin.norm_sqr())).collect();
            result.extend(
                filters
                    .iter()
                    .map(|filter| filter.iter().map(|&(bin, weight)| magnitudes[bin] * weight).sum::<f32>()),
            );
        }
        Ok(result)
    }

    /// Each band's bins and their weights.
    fn filters(&self) -> Vec<Vec<(usize, f32)>> {
        let (rate, log_step) = (f64::from(self.sample_rate), 6.4_f64.ln() / 27.0);
        let top = KNEE + (rate / 2.0 / 1000.0).ln() / log_step;
        let edge = |index: usize| match top * index as f64 / (self.bands + 1) as f64 {
            mels @ ..KNEE => 1000.0 * mels / KNEE,
            mels => 1000.0 * ((mels - KNEE) * log_step).exp(),
        };
        let filter = |band| {
            let [low, peak, high] = [band, band + 1, band + 2].map(edge);
            let weights = (0..=self.window / 2).map(|bin| {
                let hertz = bin as f64 * rate / self.window as f64;
                let height = ((hertz - low) / (peak - low)).min((high - hertz) / (high - peak));
                (bin, (2.0 * height / (high - low)) as f32)
            });
            weights.filter(|&(_, weight)| weight > 0.0).collect()
        };
        (0..self.bands).map(filter).collect()
    }
}

/// The indices of `len` items, with `margin` more reflected about each end. `margin` is below `len`.
pub fn mirrored(len: usize, margin: usize) -> impl Iterator<Item = u32> {
    let last = len - 1;
    (0..len + 2 * margin).map(move |at| (last - last.abs_diff(at.abs_diff(margin))) as u32)
}
