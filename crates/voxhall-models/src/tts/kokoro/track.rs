//! A sentence's audio as it comes: any drafts of its start, and then the whole, without the silence at its ends.

use std::ops::Range;

use voxhall_audio::ONSET;

use super::FRAME;

/// The most silence that is kept before an utterance, in samples. The engine adds the pauses between sentences.
const LEAD: usize = FRAME;

/// Places are in samples, from the start of the untrimmed utterance.
#[derive(Default)]
pub(super) struct Track {
    samples: Vec<f32>,
    /// Later samples will be faded into what comes next.
    settled: usize,
    /// Known once something has been heard.
    start: Option<usize>,
    rendered: usize,
    is_whole: bool,
}

pub(super) fn is_loud(sample: &f32) -> bool {
    sample.abs() >= ONSET
}

impl Track {
    /// `audio` starts at the start of `kept`, and goes on past its end for the length of a crossfade.
    pub fn add_draft(&mut self, kept: Range<usize>, audio: &[f32]) {
        // Only silence comes before the first.
        self.samples.resize(self.samples.len().max(kept.start), 0.0);
        self.crossfade(kept.start, audio);
        self.settle(kept.end);
    }

    /// It is kept until its words have ended, and for `tail` samples after it falls silent.
    pub fn add_whole(&mut self, audio: &[f32], words_end: usize, tail: usize) {
        let end =
            audio.iter().rposition(is_loud).map_or(audio.len(), |last| (last + tail).next_multiple_of(FRAME));
        let end = end.max(words_end).min(audio.len()).max(self.samples.len());
        self.crossfade(self.settled, &audio[self.settled..end]);
        self.settle(end);
        (self.start, self.is_whole) = (self.start.or(Some(0)), true);
    }

    fn crossfade(&mut self, at: usize, audio: &[f32]) {
        let fading = &mut self.samples[at..];
        let len = fading.len();
        // Both are made from the same excitation, so they are in phase, and a straight fade keeps the level.
        for (index, (old, new)) in fading.iter_mut().zip(audio).enumerate() {
            *old += (new - *old) * (index as f32 + 0.5) / len as f32;
        }
        self.samples.extend(&audio[len..]);
    }

    fn settle(&mut self, end: usize) {
        self.settled = end;
        let onset = || self.samples[..end].iter().position(is_loud);
        self.start = self.start.or_else(|| Some(onset()?.saturating_sub(LEAD) / FRAME * FRAME));
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    pub fn ready(&self) -> usize {
        self.start.map_or(0, |start| self.settled - start - self.rendered)
    }

    /// Where a place is in the trimmed audio, once that is known.
    pub fn trimmed(&self, place: usize) -> Option<usize> {
        Some(place.saturating_sub(self.start?))
    }

    pub fn render(&mut self, samples: usize) -> Vec<f32> {
        let from = self.start.unwrap_or(0) + self.rendered;
        self.rendered += samples;
        self.samples[from..from + samples].iter().map(|sample| sample.clamp(-1.0, 1.0)).collect()
    }
}
