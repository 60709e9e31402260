//! Ends a take that has said its text and gone quiet, when the model misses its stop token.
//!
//! Only what comes next tells a pause from an end. So quiet audio is held back while the model goes on for a
//! while, and is then played if speech follows, or else dropped.

use voxhall_audio::Endpointer;

use super::script::Passage;
use crate::api::ModelInfo;
use crate::model::{End, Progress};

/// In seconds, as are the rest: the quiet that is played after speech. Qwen3-TTS ends its takes with about as much.
const TAIL: f64 = 0.6;
/// A take that ends with more quiet than this keeps only its tail.
const LONGEST_TAIL: f64 = 1.0;
/// The quiet that ends a take. The longest pause in 28 takes by Qwen3-TTS, some sad or afraid, is 1.2 s.
const PATIENCE: f64 = 3.0;
/// The same where a pause may have been asked for, or the text cannot have been said yet.
const LONG_PATIENCE: f64 = 6.0;

/// Positions and lengths are in samples.
pub(super) struct Ending {
    endpointer: Endpointer,
    sample_rate: f64,
    frame: usize,
    heard: usize,
    /// In seconds: speech that is shorter has not said the text.
    brisk: f64,
    is_directed: bool,
}

impl Ending {
    pub fn new(model: &ModelInfo, passage: &Passage) -> Self {
        Self {
            endpointer: Endpointer::new(model.sample_rate),
            sample_rate: model.sample_rate.into(),
            frame: model.frame,
            heard: 0,
            brisk: passage.brisk,
            is_directed: passage.is_directed,
        }
    }

    pub fn push(&mut self, samples: &[f32]) {
        self.endpointer.push(samples);
        self.heard += samples.len();
    }

    /// How much of the take can be played, whatever follows.
    pub fn playable(&self) -> usize {
        self.heard - self.quiet().saturating_sub(self.samples(TAIL))
    }

    /// The take's length if it ends here.
    pub fn length(&self) -> usize {
        if self.quiet() > self.samples(LONGEST_TAIL) { self.playable() } else { self.heard }
    }

    /// The model's progress, with the end that its audio shows.
    pub fn judge(&self, progress: Progress) -> Progress {
        let has_given_up = self.patience_left() == Some(0);
        // A short text's budget runs out first. Babble is seldom cut off in the longest pause that it has had.
        let enough = self.samples(LONGEST_TAIL).min(self.endpointer.spoken());
        let ran_out_quietly = progress == Progress { ready: 0, end: Some(End::Runaway) }
            && self.quiet() > enough.max(self.endpointer.longest_pause() * 5 / 4);
        if !has_given_up && !ran_out_quietly {
            return progress;
        }
        Progress { ready: 0, end: Some(if self.may_have_said_it() { End::Stop } else { End::Runaway }) }
    }

    /// Whether its speech ended too soon, however long the quiet after it made the take.
    pub fn went_quiet_early(&self) -> bool {
        self.length() < self.heard && !self.may_have_said_it()
    }

    /// Whether a take of this length could have said its text and then been quiet for long enough.
    pub fn could_end_within(&self, length: usize) -> bool {
        length >= self.samples(self.brisk + PATIENCE)
    }

    /// What to schedule. Once the frames that could end the take are made, the model waits until they have been
    /// heard, and no more are rendered. So a take ends at the same frame under any load.
    pub fn limit(&self, progress: Progress) -> Progress {
        match self.patience_left().map(|left| left.next_multiple_of(self.frame)) {
            Some(ready) if ready <= progress.ready => Progress { ready, end: Some(End::Stop) },
            _ => progress,
        }
    }

    /// The silence before the first word does not count.
    fn quiet(&self) -> usize {
        self.endpointer.speech_end().map_or(0, |end| self.heard - end)
    }

    fn patience_left(&self) -> Option<usize> {
        let patience = if self.is_directed || !self.may_have_said_it() { LONG_PATIENCE } else { PATIENCE };
        self.endpointer.speech_end().map(|_| self.samples(patience).saturating_sub(self.quiet()))
    }

    fn may_have_said_it(&self) -> bool {
        self.endpointer.spoken() >= self.samples(self.brisk)
    }

    fn samples(&self, seconds: f64) -> usize {
        (seconds * self.sample_rate) as usize
    }
}
