//! Brings a voice to a usual loudness.
//!
//! Many voices peak near a quarter of full scale. `piper-tts` scales each finished sentence to its own
//! peak, which a stream cannot do, so each voice gets one fixed gain instead.

const TARGET_RMS: f32 = 0.1;
const TARGET_PEAK: f32 = 0.7;
const MAX_GAIN_DB: f32 = 18.0;
/// Above this level, samples are squeezed smoothly instead of being clipped.
const KNEE: f32 = 0.9;

#[derive(Clone, Copy)]
pub(super) struct Level {
    gain: f32,
}

impl Level {
    /// Measures a sample of the voice. The gain is in whole decibels, so that it is the same on every
    /// processor.
    pub fn of(sample: &[f32]) -> Self {
        let rms = (sample.iter().map(|x| x * x).sum::<f32>() / sample.len() as f32).sqrt();
        let peak = sample.iter().fold(0.0, |peak, x| x.abs().max(peak));
        let decibels = (20.0 * (TARGET_RMS / rms).min(TARGET_PEAK / peak).log10()).round();
        Self {
            gain: if decibels.is_finite() {
                10_f32.powf(decibels.clamp(0.0, MAX_GAIN_DB) / 20.0)
            } else {
                1.0
            },
        }
    }

    pub fn lower(self, other: Self) -> Self {
        Self { gain: self.gain.min(other.gain) }
    }

    pub fn apply(self, samples: &mut [f32]) {
        for sample in samples {
            *sample *= self.gain;
            if sample.abs() > KNEE {
                let squeezed = KNEE + (1.0 - KNEE) * ((sample.abs() - KNEE) / (1.0 - KNEE)).tanh();
                *sample = squeezed.copysign(*sample);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quiet_voice_is_raised_and_its_peaks_stay_in_range() {
        let mut samples = [0.05, -0.6, 0.9];
        Level::of(&[0.05, -0.05]).apply(&mut samples);
        assert!((samples[0] - 0.1).abs() < 0.001);
        assert!((-1.0..-KNEE).contains(&samples[1]) && samples[2] <= 1.0);
    }

    #[test]
    fn a_loud_or_silent_voice_is_left_alone() {
        assert_eq!([&[0.8, -0.8][..], &[0.0], &[]].map(|sample| Level::of(sample).gain), [1.0; 3]);
    }
}
