//! Joins separately made segments into one stream that starts at once and never clicks.

/// The level at which a sample counts as heard: -40 dB below full scale.
pub const AUDIBLE: f32 = 0.01;
/// Speech is taken to begin at this lower level, so that a soft first consonant is kept.
pub const ONSET: f32 = 0.004;
const PREROLL_SECONDS: f32 = 0.02;
const FADE_SECONDS: f32 = 0.004;

/// Trims the silence before the first sound, and fades both ends of every segment.
pub struct Splicer {
    preroll: usize,
    fade: usize,
    has_sounded: bool,
    /// Samples of the current segment that have been faded in, or have passed the fade.
    position: usize,
    /// The preroll before the first sound; afterwards, the samples that the segment's end would fade.
    held: Vec<f32>,
}

impl Splicer {
    pub fn new(sample_rate: u32) -> Self {
        let samples = |seconds: f32| (seconds * sample_rate as f32) as usize;
        let (preroll, fade) = (samples(PREROLL_SECONDS), samples(FADE_SECONDS));
        Self { preroll, fade, has_sounded: false, position: 0, held: Vec::new() }
    }

    pub fn has_sounded(&self) -> bool {
        self.has_sounded
    }

    /// The samples that have been pushed and not yet given out, once there has been a sound.
    pub fn held(&self) -> usize {
        self.held.len()
    }

    /// The seconds of audio kept back in case the segment ends there.
    pub fn latency(&self) -> f64 {
        FADE_SECONDS.into()
    }

    /// Adds samples to the current segment, and appends those that are final to `output`.
    pub fn push(&mut self, samples: &[f32], output: &mut Vec<f32>) {
        let mut unfaded = self.held.len();
        self.held.extend_from_slice(samples);
        if !self.has_sounded {
            let onset = self.held.iter().position(|sample| sample.abs() >= ONSET);
            self.held.drain(..onset.unwrap_or(self.held.len()).saturating_sub(self.preroll));
            if onset.is_none() {
                return;
            }
            (self.has_sounded, unfaded) = (true, 0);
        }
        for (sample, position) in self.held[unfaded..].iter_mut().zip(self.position..self.fade) {
            *sample *= position as f32 / self.fade as f32;
        }
        self.position += self.held.len() - unfaded;
        output.extend(self.held.drain(..self.held.len().saturating_sub(self.fade)));
    }

    pub fn end_segment(&mut self, output: &mut Vec<f32>) {
        if self.has_sounded {
            let remaining = (0..self.held.len()).rev();
            output
                .extend(self.held.iter().zip(remaining).map(|(x, left)| x * left as f32 / self.fade as f32));
        }
        self.held.clear();
        self.position = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn splice(segments: &[Vec<f32>], chunk: usize) -> Vec<f32> {
        let (mut splicer, mut output) = (Splicer::new(10_000), Vec::new());
        for segment in segments {
            segment.chunks(chunk).for_each(|chunk| splicer.push(chunk, &mut output));
            splicer.end_segment(&mut output);
        }
        output
    }

    #[test]
    fn only_the_first_silence_is_trimmed_whatever_the_chunks() {
        let segment = [vec![0.001; 1000], vec![0.5; 500]].concat();
        let whole = splice(&[segment.clone(), segment.clone()], usize::MAX);
        assert_eq!(whole.len(), 200 + 500 + 1500);
        for chunk in [1, 7, 199, 1000] {
            assert_eq!(splice(&[segment.clone(), segment.clone()], chunk), whole);
        }
    }

    #[test]
    fn segments_that_start_and_end_loud_meet_without_a_jump() {
        let joined = [vec![0.0], splice(&[vec![0.8; 300], vec![-0.8; 300]], 64), vec![0.0]].concat();
        assert!(joined.windows(2).all(|pair| (pair[0] - pair[1]).abs() < 0.021));
        assert_eq!((joined[150], joined[450]), (0.8, -0.8));
    }
}
