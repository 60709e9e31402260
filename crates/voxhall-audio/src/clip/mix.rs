//! Mixes down and resamples packets as they are decoded, so that only the result is ever held.

use super::{PADDING_SECONDS, Purpose, refusal};
use crate::AudioError;
use crate::resample::Resampler;

/// A recording's samples are cut off here, 12 dB over full scale.
const LOUDEST: f32 = 4.0;
/// What the samples beyond that are brought down to on average, if they are most of the sound.
const RESCALED_MEAN: f64 = 0.05;

/// What an earlier pass has shown to be needed.
#[derive(Clone, Copy, Default)]
pub(super) struct Mix {
    /// The only channel to keep. Without one, it is the mean of all.
    channel: Option<usize>,
    gain: Option<f32>,
}

pub(super) struct Mixer {
    purpose: Purpose,
    mix: Mix,
    resampler: Option<Resampler>,
    samples: Vec<f32>,
    kept_rate: Option<u32>,
    /// In seconds, of silence before the first packet.
    delay: f64,
    frames: usize,
    /// Empty unless several channels are being mixed.
    channel_energies: Vec<f64>,
    mean_energy: f64,
    /// A recording's samples that are not zero, those that were cut off, and the sum of their sizes.
    sounding: usize,
    clipped: usize,
    clipped_sum: f64,
}

impl Mixer {
    pub fn new(purpose: Purpose, mix: Mix, expected_samples: usize, delay: f64) -> Self {
        Self {
            purpose,
            mix,
            resampler: None,
            samples: Vec::with_capacity(expected_samples),
            kept_rate: None,
            delay,
            frames: 0,
            channel_energies: Vec::new(),
            mean_energy: 0.0,
            sounding: 0,
            clipped: 0,
            clipped_sum: 0.0,
        }
    }

    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        self.samples.capacity() * size_of::<f32>() + self.resampler.as_ref().map_or(0, Resampler::bytes)
    }

    /// Every call has the same rate and number of channels.
    pub fn push(&mut self, channels: &[Vec<f32>], rate: u32) -> Result<(), AudioError> {
        self.frames += channels[0].len();
        self.purpose.check_not_over(self.delay + self.frames as f64 / f64::from(rate))?;
        let kept_rate = self.purpose.kept_rate(rate);
        if self.kept_rate.replace(kept_rate).is_none() {
            self.resampler = (kept_rate != rate).then(|| Resampler::new(rate, kept_rate)).transpose()?;
            self.samples.resize((self.delay * f64::from(kept_rate)) as usize, 0.0);
        }
        let mut mono = match (self.mix.channel, channels) {
            (Some(channel), _) => channels[channel].clone(),
            (None, [only]) => only.clone(),
            (None, _) => self.mean(channels),
        };
        if let Purpose::Recording { .. } = self.purpose {
            self.limit(&mut mono);
        }
        if let Some(resampler) = &mut self.resampler {
            mono = resampler.push(&mono)?;
        }
        self.append(&mono, kept_rate);
        Ok(())
    }

    /// `None` if this one will do.
    pub fn better_mix(&self) -> Option<Mix> {
        // Some programs save floats on the scale of integers.
        let is_overdriven = self.mix.gain.is_none() && self.clipped > self.sounding / 2;
        let gain = is_overdriven.then(|| (RESCALED_MEAN * self.clipped as f64 / self.clipped_sum) as f32);
        let channel = self.better_channel();
        (channel.is_some() || gain.is_some())
            .then(|| Mix { channel: channel.or(self.mix.channel), gain: gain.or(self.mix.gain) })
    }

    /// The loudest channel, if the mean has lost too much of it.
    fn better_channel(&self) -> Option<usize> {
        let energies = &self.channel_energies;
        let (loudest, energy) = energies.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1))?;
        let least = match self.purpose {
            // One side silent, or in opposite phase.
            Purpose::Clip => energy / 2.0,
            // Each channel may have a speaker of its own, so only cancelling counts.
            Purpose::Recording { .. } => energies.iter().sum::<f64>() / (2 * energies.len()).pow(2) as f64,
        };
        (self.mean_energy < least).then_some(loudest)
    }

    /// Returns the samples and their rate.
    pub fn finish(mut self) -> Result<(Vec<f32>, u32), AudioError> {
        let rate = self.kept_rate.ok_or_else(|| refusal("holds no audio"))?;
        if let Some(resampler) = self.resampler.take() {
            self.append(&resampler.finish()?, rate);
        }
        // A container with gaps promises more than it has.
        if self.samples.capacity() - self.samples.len() > rate as usize {
            self.samples = self.samples.clone();
        }
        Ok((self.samples, rate))
    }

    fn limit(&mut self, samples: &mut [f32]) {
        for sample in samples {
            let level = if sample.is_finite() { *sample * self.mix.gain.unwrap_or(1.0) } else { 0.0 };
            self.sounding += usize::from(level != 0.0);
            if level.abs() > LOUDEST {
                self.clipped += 1;
                self.clipped_sum += f64::from(level.abs());
            }
            *sample = level.clamp(-LOUDEST, LOUDEST);
        }
    }

    fn mean(&mut self, channels: &[Vec<f32>]) -> Vec<f32> {
        let mut mean = vec![0.0; channels[0].len()];
        self.channel_energies.resize(channels.len(), 0.0);
        for (channel, total) in channels.iter().zip(&mut self.channel_energies) {
            mean.iter_mut().zip(channel).for_each(|(sum, sample)| *sum += sample);
            *total += energy(channel);
        }
        mean.iter_mut().for_each(|sum| *sum /= channels.len() as f32);
        self.mean_energy += energy(&mean);
        mean
    }

    /// If there is more than was expected, room is made for some more again, but not far past the limit.
    fn append(&mut self, samples: &[f32], rate: u32) {
        let len = self.samples.len() + samples.len();
        if len > self.samples.capacity() {
            let most = (self.purpose.longest_seconds() as f64 + 2.0 * PADDING_SECONDS) * f64::from(rate);
            let capacity = (len + len / 4).min(most as usize).max(len);
            self.samples.reserve_exact(capacity - self.samples.len());
        }
        self.samples.extend_from_slice(samples);
    }
}

fn energy(samples: &[f32]) -> f64 {
    samples.iter().map(|&sample| f64::from(sample) * f64::from(sample)).sum()
}
