//! Lays the parts of a recording out in time: chapters one after another, and subtitles at their cues.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use voxhall_audio::{ONSET, stretch};
use voxhall_engine::Word;

use super::recorder::Recorder;
use super::volume::Volume;

/// In seconds. Some of it follows the mark, so that a player that lands a little late clips no word.
const PAUSE_BEFORE_MARK: f64 = 1.25;
const PAUSE_AFTER_MARK: f64 = 0.25;
/// Faster speech is hard to follow, so a longer subtitle runs over.
const MOST_HASTE: f64 = 2.0;
/// In seconds. Less is not noticed.
const TOLERATED_OVERRUN: f64 = 0.1;

pub struct Timeline {
    recorder: Recorder,
    lead_in: f64,
    /// The open part, and the characters before it.
    part: usize,
    offset: usize,
    has_begun_part: bool,
    /// All of a subtitle's speech is needed to know its pace.
    held: (Vec<f32>, Vec<Word>),
    /// When each subtitle that ran over was due.
    overruns: Vec<f64>,
}

impl Timeline {
    pub fn new(mut recorder: Recorder, lead_in: Duration) -> Result<Self> {
        let lead_in = lead_in.as_secs_f64();
        recorder.pause(lead_in)?;
        let (held, overruns) = Default::default();
        Ok(Self { recorder, lead_in, part: 0, offset: 0, has_begun_part: false, held, overruns })
    }

    pub fn seconds(&self) -> f64 {
        self.recorder.seconds()
    }

    /// The characters of the parts that are complete.
    pub fn characters(&self) -> usize {
        self.offset
    }

    pub fn is_complete(&self, volume: &Volume) -> bool {
        self.part == volume.parts.len()
    }

    /// Adds to the open part. The words are timed from the start of these samples.
    pub fn add(&mut self, volume: &Volume, samples: &[f32], words: Vec<Word>, ends_part: bool) -> Result<()> {
        let part = &volume.parts[self.part];
        if let Some(time) = &part.time {
            let start = self.recorder.seconds_of(self.held.0.len());
            self.held.0.extend_from_slice(samples);
            self.held.1.extend(moved(words, self.offset, |time| start + time));
            if ends_part {
                self.dub(self.lead_in + time.start..self.lead_in + time.end)?;
            }
        } else {
            if !self.has_begun_part && self.part > 0 {
                self.recorder.pause(PAUSE_BEFORE_MARK)?;
                self.recorder.mark_chapter(self.part);
                self.recorder.pause(PAUSE_AFTER_MARK)?;
            }
            let start = self.seconds();
            self.recorder.words.extend(moved(words, self.offset, |time| start + time));
            self.recorder.push(samples)?;
        }
        self.has_begun_part = !ends_part;
        if ends_part {
            (self.part, self.offset) = (self.part + 1, self.offset + part.text.chars().count());
        }
        Ok(())
    }

    /// Speech is hastened to fit, and never slowed. After an overrun it makes up the time where it can.
    fn dub(&mut self, time: Range<f64>) -> Result<()> {
        let (mut samples, words) = std::mem::take(&mut self.held);
        samples.truncate(samples.iter().rposition(|sample| sample.abs() > ONSET).map_or(0, |last| last + 1));
        self.recorder.pause(time.start - self.seconds())?;
        let (start, length) = (self.seconds(), self.recorder.seconds_of(samples.len()));
        let haste = (length / (time.end - start).max(f64::MIN_POSITIVE)).clamp(1.0, MOST_HASTE);
        if haste > 1.0 {
            samples = stretch(&samples, self.recorder.sample_rate, haste as f32)?;
        }
        self.recorder.words.extend(moved(words, 0, |time| start + time.min(length) / haste));
        self.recorder.push(&samples)?;
        self.overruns.extend((self.seconds() > time.end + TOLERATED_OVERRUN).then_some(time.start));
        self.recorder.pause(time.end - self.seconds())
    }

    pub fn finish(self, volume: &Volume) -> Result<()> {
        if let Some(&first) = self.overruns.first() {
            tracing::warn!(
                "{} of the subtitles run over even at {MOST_HASTE} times the pace, the first at {}",
                self.overruns.len(),
                indicatif::FormattedDuration(Duration::from_secs_f64(first))
            );
        }
        self.recorder.finish(&volume.text(), volume.subtitles.as_deref())
    }
}

fn moved(words: Vec<Word>, characters: usize, place: impl Fn(f64) -> f64) -> impl Iterator<Item = Word> {
    words.into_iter().map(move |Word { text, span, time }| Word {
        text,
        span: characters + span.start..characters + span.end,
        time: place(time.start)..place(time.end),
    })
}
