//! Holds a take back until a recogniser has checked it, or found the times of its words.

use std::ops::Range;
use std::sync::Arc;

use crate::service::{Desk, Urgency};
use crate::{Error, Heard, Listening, Reply, Transcript};

/// What a request wants done with each take.
#[derive(Clone)]
pub(crate) struct Reviewer {
    pub desk: Arc<Desk<Listening, Heard>>,
    pub language: Option<String>,
    pub sample_rate: u32,
    pub verifies: bool,
    pub aligns: bool,
}

pub(super) struct Review {
    /// Its flags are cleared as each thing is done.
    left: Reviewer,
    pub audio: Vec<f32>,
    reply: Option<Reply<Heard>>,
}

pub(super) enum Finding {
    Pending,
    /// Whether the take says its text.
    IsFaithful(bool),
    /// In samples, for each word.
    Times(Vec<Range<usize>>),
    Done,
}

impl Review {
    pub fn new(reviewer: &Reviewer) -> Self {
        Self { left: reviewer.clone(), audio: Vec::new(), reply: None }
    }

    /// Call once all the audio is here. While it is pending, the bell will ring.
    pub fn next(&mut self, text: &str) -> Result<Finding, Error> {
        if !self.left.verifies && !self.left.aligns {
            return Ok(Finding::Done);
        }
        let Some(Transcript { text: heard, words, .. }) = self.hear(text)? else {
            return Ok(Finding::Pending);
        };
        if std::mem::take(&mut self.left.verifies) {
            return Ok(Finding::IsFaithful(voxhall_text::is_faithful(text, &heard)));
        }
        self.left.aligns = false;
        let samples = |seconds: f64| (seconds * f64::from(self.left.sample_rate)) as usize;
        Ok(Finding::Times(
            words.iter().map(|word| samples(word.time.start)..samples(word.time.end)).collect(),
        ))
    }

    fn hear(&mut self, text: &str) -> Result<Option<Transcript>, Error> {
        let ask = || {
            let mut listening = Listening::new(self.audio.clone(), self.left.sample_rate);
            (listening.language, listening.is_urgent) = (self.left.language.clone(), true);
            listening.known_text = (!self.left.verifies).then(|| text.to_owned());
            self.left.desk.submit(listening, Urgency::Errand)
        };
        let mut reply = self.reply.take().map_or_else(ask, Ok)?;
        while let Some(heard) = reply.try_next() {
            if let Heard::All(transcript) = heard?.ok_or(Error::Unavailable)? {
                return Ok(Some(transcript));
            }
        }
        self.reply = Some(reply);
        Ok(None)
    }
}
