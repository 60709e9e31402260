//! Softens the steps in loudness between a voice's segments, for models that start each afresh.

use crate::AUDIBLE;

const BLOCKS_PER_SECOND: u32 = 100;
/// Until this many blocks have been heard, a voice has no level to keep. A segment is taken to start with as
/// many at that level, so that its first syllable cannot swing the gain.
const TRUSTED_BLOCKS: f32 = 50.0;
/// Differences up to this are how people speak.
const FREE_DB: f32 = 1.0;
/// Plain takes in one Qwen3-TTS voice differ by up to 4.5 dB, and its sad and glad ones by up to 15. A level does
/// not show which it is, so only this share of a difference is made up, and no more than this.
const SHARE: f32 = 0.5;
const MOST_DB: f32 = 2.0;
/// Speech peaks up to 21 dB above its mean level, so that is not raised past 23 dB below full scale.
const LOUDEST_MEAN: f32 = 0.07;
/// Nor is a peak that comes anyway raised past this.
const HIGHEST_PEAK: f32 = 0.95;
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
    /// The samples of the current block, as they came.
    block: Vec<f32>,
    block_len: usize,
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
        let (heard, given, block, peak) = Default::default();
        let block_len = (sample_rate / BLOCKS_PER_SECOND).max(1) as usize;
        let glide = (GLIDE_SECONDS * sample_rate as f32).max(1.0).recip();
        Self { voice, heard, given, block, block_len, peak, gain: 1.0, aim: 1.0, glide }
    }

    pub fn apply(&mut self, mut samples: &mut [f32]) {
        while !samples.is_empty() {
            let (piece, rest) = samples.split_at_mut(samples.len().min(self.block_len - self.block.len()));
            self.block.extend_from_slice(piece);
            // Most segments are left as they are, and each sample's gain would have to wait for the last one's.
            if (self.gain, self.aim) != (1.0, 1.0) {
                self.steer(piece);
            }
            if self.block.len() == self.block_len {
                self.end_block();
            }
            samples = rest;
        }
    }

    fn steer(&mut self, samples: &mut [f32]) {
        for sample in samples {
            self.peak = self.peak.max(sample.abs());
            self.gain += (self.aim - self.gain) * self.glide;
            self.gain = self.gain.min((HIGHEST_PEAK / self.peak).max(1.0));
            *sample *= self.gain;
        }
    }

    /// The voice's loudness, with this segment's.
    pub fn finish(self) -> Loudness {
        self.voice.with(self.given.amplitude, self.given.blocks)
    }

    fn end_block(&mut self) {
        const LANES: usize = 8;
        self.block.resize(self.block_len.next_multiple_of(LANES), 0.0);
        let (mut energies, mut peaks) = ([0.0; LANES], [self.peak; LANES]);
        for samples in self.block.as_chunks::<LANES>().0 {
            energies = std::array::from_fn(|lane| energies[lane] + samples[lane] * samples[lane]);
            peaks = std::array::from_fn(|lane| peaks[lane].max(samples[lane].abs()));
        }
        self.block.clear();
        self.peak = peaks.into_iter().fold(0.0, f32::max);
        let amplitude = (energies.iter().sum::<f32>() / self.block_len as f32).sqrt();
        if !(AUDIBLE..f32::MAX).contains(&amplitude) {
            return;
        }
        (self.heard, self.given) =
            (self.heard.with(amplitude, 1.0), self.given.with(amplitude * self.gain, 1.0));
        if self.voice.blocks >= TRUSTED_BLOCKS {
            let trust = self.heard.blocks / (self.heard.blocks + TRUSTED_BLOCKS);
            let lacking = trust * 20.0 * (self.voice.mean() / self.heard.mean()).log10();
            // Nothing is made up until the free difference, and the whole share from twice that.
            let raise = SHARE * lacking * (lacking.abs() / FREE_DB - 1.0).clamp(0.0, 1.0);
            let aim = 10_f32.powf(raise.clamp(-MOST_DB, MOST_DB) / 20.0);
            self.aim = aim.min((LOUDEST_MEAN / self.heard.mean()).max(1.0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four seconds of syllables. At 0 dB they are as loud as a plain take.
    fn speech(db: f32) -> Vec<f32> {
        let syllables =
            crate::tone(2.0, 8000, 32_000).into_iter().map(|x| x.abs() * 10_f32.powf((db - 6.0) / 20.0));
        crate::tone(200.0, 8000, 32_000).into_iter().zip(syllables).map(|(x, level)| x * level).collect()
    }

    fn level(mut samples: Vec<f32>, voice: Loudness, chunk: usize) -> (Vec<f32>, Loudness) {
        let mut leveller = Leveller::new(8000, voice);
        samples.chunks_mut(chunk).for_each(|chunk| leveller.apply(chunk));
        (samples, leveller.finish())
    }

    #[test]
    fn a_segment_that_strays_is_brought_partly_back_and_one_that_does_not_is_untouched() {
        let (first, voice) = level(speech(0.0), Loudness::default(), 100);
        assert!(first == speech(0.0) && level(speech(0.8), voice, 100).0 == speech(0.8));
        let energy = |samples: &[f32]| samples.iter().map(|x| x * x).sum::<f32>();
        for (db, wanted) in [(-12.0, -10.5..-10.0), (-3.0, -2.25..-1.5), (3.0, 1.5..2.25), (6.0, 4.0..4.5)] {
            let (samples, _) = level(speech(db), voice, 100);
            let left = 10.0 * (energy(&samples) / energy(&first)).log10();
            assert!(wanted.contains(&left), "{db}: {left}");
            assert!(level(speech(db), voice, 7).0 == samples);
        }
    }

    #[test]
    fn a_sudden_peak_is_not_raised_to_full_scale() {
        let voice = level(speech(0.0), Loudness::default(), 100).1;
        let (samples, _) = level([speech(-9.0), vec![0.9; 10]].concat(), voice, 100);
        assert!(samples.iter().all(|sample| sample.abs() < 0.96));
    }
}
