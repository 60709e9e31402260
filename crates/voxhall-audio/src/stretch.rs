//! Changes the speed of speech and keeps its pitch, for models that cannot do so themselves.

use std::num::{NonZeroU16, NonZeroU32};

use wsola::TimeStretch;

use crate::AudioError;

/// The input that the search for a matching waveform looks ahead by, with room to spare.
const LOOKAHEAD_SECONDS: f64 = 0.06;

/// All of some speech, at `speed` times its pace.
pub fn stretch(samples: &[f32], sample_rate: u32, speed: f32) -> Result<Vec<f32>, AudioError> {
    let mut stretcher = Stretcher::new(sample_rate, speed)?;
    Ok([stretcher.push(samples), stretcher.finish()].concat())
}

pub(crate) struct Stretcher {
    inner: TimeStretch,
    speed: f64,
    taken: usize,
    given: usize,
}

impl Stretcher {
    pub fn new(sample_rate: u32, speed: f32) -> Result<Self, AudioError> {
        let rate = NonZeroU32::new(sample_rate).ok_or(AudioError::UnsupportedRate(0))?;
        let mut inner = TimeStretch::new(rate, NonZeroU16::MIN).map_err(AudioError::codec)?;
        inner.set_tempo(speed);
        Ok(Self { speed: inner.tempo().into(), inner, taken: 0, given: 0 })
    }

    /// In seconds of output.
    pub fn latency(speed: f32) -> f64 {
        LOOKAHEAD_SECONDS / f64::from(speed.min(1.0))
    }

    pub fn push(&mut self, samples: &[f32]) -> Vec<f32> {
        self.inner.push(samples);
        self.taken += samples.len();
        let (mut output, mut hop) = (Vec::new(), vec![0.0; self.inner.min_output_buff_size()]);
        while let Ok(len @ 1..) = self.inner.pull(&mut hop) {
            output.extend_from_slice(&hop[..len]);
        }
        self.given += output.len();
        output
    }

    /// Silence pushes the end through, which draining would cut short.
    pub fn finish(mut self) -> Vec<f32> {
        let owed = ((self.taken as f64 / self.speed) as usize).saturating_sub(self.given);
        let silence = 4.0 * LOOKAHEAD_SECONDS * f64::from(self.inner.sample_rate().get());
        let mut output = self.push(&vec![0.0; silence as usize]);
        output.truncate(owed);
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tone;

    #[test]
    fn length_follows_speed_at_the_same_pitch_in_any_chunks() {
        let input = tone(220.0, 24_000, 48_000);
        for speed in [0.25, 0.5, 0.9, 1.5, 2.0, 4.0] {
            let stretch = |chunk| {
                let mut stretcher = Stretcher::new(24_000, speed).unwrap();
                let output: Vec<_> = input.chunks(chunk).flat_map(|chunk| stretcher.push(chunk)).collect();
                (output.len(), [output, stretcher.finish()].concat())
            };
            let (streamed, output) = stretch(usize::MAX);
            assert!((output.len() as f32 * speed / 48_000.0 - 1.0).abs() < 0.02, "{speed}: {}", output.len());
            assert!((output.len() - streamed) as f64 / 24_000.0 <= Stretcher::latency(speed), "{speed}");
            let cycles =
                output[2400..10_400].windows(2).filter(|pair| pair[0] < 0.0 && pair[1] >= 0.0).count();
            assert!((72..=75).contains(&cycles), "{speed}: {cycles}");
            assert!(stretch(333).1 == output, "{speed}");
        }
    }
}
