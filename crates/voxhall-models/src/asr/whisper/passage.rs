//! A stretch of a recording that fits one window, as Whisper takes it: a spectrum with a frame every 10 ms.

use std::iter::repeat_n;
use std::ops::Range;

use anyhow::Result;

use super::config::POSITIONS;
use super::denoise::suppress_noise;
use crate::asr::spectrum::{TAPER, levelled, log_mel, mel_powers};
use crate::asr::speech::{FRAMES_PER_SECOND, Frame, HOP, divide, quietest};

pub(super) const WINDOW_FRAMES: usize = 2 * POSITIONS;
/// A frame this far below the loudest is a pause: 35 dB.
const PAUSE: f32 = 3e-4;
/// In frames.
const LONGEST_PHRASE: usize = 450;
const SHORTEST_PART: usize = 150;
/// More frames of voice than the first are not one token's. Its own lie within the second of an end of them.
const LONGEST_TOKEN: usize = 160;
const TOKEN_REACH: usize = 60;
/// A word that was cut close is often missed. A recording of fewer frames than the first gets so many of silence before it.
const CUT_CLOSE: usize = 60;
const LEAD_IN: usize = 20;

#[derive(Default)]
pub(super) struct Passage {
    /// Its first frame in the recording, which is below 0 if it was given a lead-in.
    start: isize,
    frames: Vec<Frame>,
    bands: usize,
    /// `[frames][bands]`, with the few that the last samples reach into.
    spectrum: Vec<f32>,
    /// What fills a window beyond the end.
    padding: f32,
}

impl Passage {
    /// `samples` and `frames` are the whole recording's.
    pub fn new(samples: &[f32], frames: &[Frame], span: Range<usize>, bands: usize) -> Result<Self> {
        let end = if span.end == frames.len() { samples.len() } else { span.end * HOP };
        let lead_in = if frames.len() < CUT_CLOSE { LEAD_IN } else { 0 };
        let mut samples: Vec<_> =
            repeat_n(0.0, lead_in * HOP).chain(levelled(&samples[span.start * HOP..end])).collect();
        samples.resize((samples.len() + 2 * TAPER).min(WINDOW_FRAMES * HOP), 0.0);

        let mut powers = mel_powers(&samples, bands)?;
        suppress_noise(&mut powers, bands);
        let (spectrum, padding) = log_mel(powers);
        let start = span.start as isize - lead_in as isize;
        let frames = repeat_n(Frame::default(), lead_in).chain(frames[span].iter().copied()).collect();
        Ok(Self { start, frames, bands, spectrum, padding })
    }

    /// The time in the recording of one of its frames.
    pub fn seconds_at(&self, frame: usize) -> f64 {
        frame.saturating_add_signed(self.start) as f64 / FRAMES_PER_SECOND
    }

    /// In frames.
    pub fn len(&self) -> usize {
        self.frames.len()
    }

    /// The encoder's positions that hold sound.
    pub fn positions(&self) -> usize {
        (self.len() / 2).max(1)
    }

    pub fn voiced_seconds(&self) -> f64 {
        voiced(&self.frames) as f64 / FRAMES_PER_SECOND
    }

    /// `[frames][bands]`, padded for so many of the encoder's positions.
    pub fn spectrum(&self, positions: usize) -> Vec<f32> {
        let mut values = self.spectrum.clone();
        values.resize(2 * positions * self.bands, self.padding);
        values
    }

    /// Its parts before and after the clearest pause near its middle, if it is long enough to have two. Only a few cuts
    /// are made, so one near an end would leave too much to read at once.
    pub fn halves(&self) -> Option<[Self; 2]> {
        let shortest = SHORTEST_PART.max(self.len() / 3);
        self.cut_within(shortest..self.len().checked_sub(shortest)?)
    }

    /// Its parts on each side of where its text skips some speech, if it does. `starts` are the first position of each
    /// token, and of the end.
    pub fn cut_at_omission(&self, starts: &[usize]) -> Option<[Self; 2]> {
        // The last token, often a full stop, and the end share whatever follows the text.
        let of_tokens = starts[..starts.len() - 1].iter().map(|start| self.len().min(2 * start));
        let edges: Vec<_> = of_tokens.chain([self.len()]).collect();
        let mut spans = edges.windows(2).map(|pair| pair[0]..pair[1]);
        let skipped = spans.find(|span| voiced(&self.frames[span.clone()]) > LONGEST_TOKEN)?;
        // The token itself is at the end of its span if it opens the text, and otherwise at the start.
        let choices = match skipped.start < TOKEN_REACH {
            true => skipped.end - TOKEN_REACH..skipped.end,
            false => skipped.start..skipped.start + TOKEN_REACH,
        };
        self.cut_within(choices.start..choices.end.min(self.len() - TOKEN_REACH / 2))
    }

    fn cut_within(&self, choices: Range<usize>) -> Option<[Self; 2]> {
        let cut = quietest(&self.frames, choices)?;
        Some([self.part(0..cut), self.part(cut..self.len())])
    }

    pub fn part(&self, frames: Range<usize>) -> Self {
        let end = if frames.end == self.len() { self.spectrum.len() } else { frames.end * self.bands };
        Self {
            start: self.start + frames.start as isize,
            spectrum: self.spectrum[frames.start * self.bands..end].to_vec(),
            frames: self.frames[frames].to_vec(),
            ..*self
        }
    }

    /// The first frame of each of its phrases, and then its end.
    pub fn phrase_edges(&self) -> Vec<usize> {
        let phrases = divide(&self.frames, 0..self.len(), LONGEST_PHRASE);
        phrases.into_iter().map(|phrase| phrase.start).chain([self.len()]).collect()
    }

    /// Narrows each span of its frames to leave out the pauses at its ends.
    pub fn trim_pauses(&self, spans: &mut [Range<usize>]) {
        let least = PAUSE * self.frames.iter().fold(0.0, |peak, frame| frame.power.max(peak));
        for span in spans {
            let mut loud =
                span.clone().filter(|&at| self.frames.get(at).is_some_and(|frame| frame.power > least));
            if let Some(first) = loud.next() {
                *span = first..loud.next_back().unwrap_or(first) + 1;
            }
        }
    }
}

fn voiced(frames: &[Frame]) -> usize {
    frames.iter().filter(|frame| frame.voice.is_speech).count()
}
