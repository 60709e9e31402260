//! Keeps a voice's segments about as loud as each other, for models that start each afresh.

use crate::AUDIBLE;

const BLOCKS_PER_SECOND: u32 = 100;
/// Until this many blocks have been heard, a voice has no level to keep. A segment is taken to start with as
/// many at that level, so that its first syllable cannot swing the gain.
const TRUSTED_BLOCKS: f32 = 50.0;
/// Differences up to this are how people speak.
const FREE_DB: f32 = 1.0;
const MOST_DB: f32 = 6.0;
/// The gain goes about two thirds of the way to its aim in this time.
const GLIDE_SECONDS: f32 = 0.1;

/// How loud some speech has been while it sounded.
#[derive(Clone, Copy, Debug, Default)]
pub struct Loudness {
    /// The sum over blocks.
    amplitude: f32,
    blocks: f32,
}

/// Steers one segment towards the loudness of those before it. It holds nothing back.
pub struct Leveller {
    voice: Loudness,
    /// The segment so far, as it came and as it went.
    heard: Loudness,
    given: Loudness,
    block: usize,
    filled: usize,
    energy: f32,
    peak: f32,
    gain: f32,
    aim: f32,
    glide: f32,
}

impl Loudness {
    fn with(self, amplitude: f32, blocks: f32) -> Self {
        Self { amplitude: self.amplitude + amplitude, blocks: self.blocks + blocks }
    }

    fn mean(self) -> f32 {
        self.amplitude / self.blocks
    }
}

impl Leveller {
    pub fn new(sample_rate: u32, voice: Loudness) -> Self {
        let (heard, given, filled, energy, peak) = Default::default();
        let block = (sample_rate / BLOCKS_PER_SECOND).max(1) as usize;
        let glide = (GLIDE_SECONDS * sample_rate as f32).max(1.0).recip();
        Self { voice, heard, given, block, filled, energy, peak, gain: 1.0, aim: 1.0, glide }
    }

    pub fn apply(&mut self, samples: &mut [f32]) {
        for sample in samples {
            (self.filled, self.energy) = (self.filled + 1, self.energy + *sample * *sample);
            self.peak = self.peak.max(sample.abs());
            self.gain += (self.aim - self.gain) * self.glide;
            // Nothing is raised so far that it clips.
            self.gain = self.gain.min(self.peak.recip().max(1.0));
            *sample *= self.gain;
            if self.filled == self.block {
                self.end_block();
            }
        }
    }

    /// The voice's loudness, with this segment's.
    pub fn finish(self) -> Loudness {
        self.voice.with(self.given.amplitude, self.given.blocks)
    }

    fn end_block(&mut self) {
        let amplitude = (std::mem::take(&mut self.energy) / std::mem::take(&mut self.filled) as f32).sqrt();
        if !(AUDIBLE..f32::MAX).contains(&amplitude) {
            return;
        }
        (self.heard, self.given) =
            (self.heard.with(amplitude, 1.0), self.given.with(amplitude * self.gain, 1.0));
        if self.voice.blocks >= TRUSTED_BLOCKS {
            let trust = self.heard.blocks / (self.heard.blocks + TRUSTED_BLOCKS);
            let lacking = trust * 20.0 * (self.voice.mean() / self.heard.mean()).log10();
            // Nothing is made up until the free difference, and all of it from twice that.
            let raise = (lacking * (lacking.abs() / FREE_DB - 1.0).clamp(0.0, 1.0)).clamp(-MOST_DB, MOST_DB);
            self.aim = 10_f32.powf(raise / 20.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four seconds of syllables.
    fn speech(db: f32) -> Vec<f32> {
        let syllables = crate::tone(2.0, 8000, 32_000).into_iter().map(|x| x.abs() * 10_f32.powf(db / 20.0));
        crate::tone(200.0, 8000, 32_000).into_iter().zip(syllables).map(|(x, level)| x * level).collect()
    }

    fn level(mut samples: Vec<f32>, voice: Loudness, chunk: usize) -> (Vec<f32>, Loudness) {
        let mut leveller = Leveller::new(8000, voice);
        samples.chunks_mut(chunk).for_each(|chunk| leveller.apply(chunk));
        (samples, leveller.finish())
    }

    #[test]
    fn a_segment_that_strays_is_brought_back_and_one_that_does_not_is_untouched() {
        let (first, voice) = level(speech(0.0), Loudness::default(), 100);
        assert!(first == speech(0.0) && level(speech(0.8), voice, 100).0 == speech(0.8));
        let energy = |samples: &[f32]| samples.iter().map(|x| x * x).sum::<f32>();
        for db in [-6.0, 6.0] {
            let (samples, _) = level(speech(db), voice, 100);
            let left = 10.0 * (energy(&samples) / energy(&first)).log10();
            assert!(left.abs() < 3.0 && left * db > 0.0, "{db}: {left}");
            assert!(level(speech(db), voice, 7).0 == samples);
        }
    }

    #[test]
    fn a_sudden_peak_is_not_raised_past_full_scale() {
        let voice = level(speech(0.0), Loudness::default(), 100).1;
        let (samples, _) = level([speech(-9.0), vec![0.9; 10]].concat(), voice, 100);
        assert!(samples.iter().all(|sample| sample.abs() <= 1.0 + f32::EPSILON));
    }
}
