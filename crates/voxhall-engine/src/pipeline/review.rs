//! Has a recogniser check a take that is held back, or find the times of its words.

use std::ops::Range;

use crate::cast::Reviewer;
use crate::service::Urgency;
use crate::{Error, Reply, Transcript, TranscriptionEvent, TranscriptionRequest, Verdict};

pub(super) struct Review {
    /// Its flags are cleared as each thing is done.
    left: Reviewer,
    reply: Option<Reply<TranscriptionEvent>>,
}

pub(super) enum Finding {
    Pending,
    Verdict(Verdict),
    /// In samples, for each word.
    Times(Vec<Range<usize>>),
    Done,
}

impl Review {
    pub fn new(reviewer: &Reviewer) -> Self {
        Self { left: reviewer.clone(), reply: None }
    }

    /// Call with all of the take's audio. While it is pending, the engine will be woken.
    pub fn next(&mut self, audio: &[f32], text: &str) -> Result<Finding, Error> {
        if !self.left.verifies && !self.left.aligns {
            return Ok(Finding::Done);
        }
        let Some(Transcript { text: heard, words, language, tokens, .. }) = self.hear(audio, text)? else {
            return Ok(Finding::Pending);
        };
        if std::mem::take(&mut self.left.verifies) {
            let language = language.map(|language| language.code).unwrap_or_default();
            let total: f32 = tokens.iter().map(|token| token.log_probability).sum();
            let mean = total / tokens.len().max(1) as f32;
            return Ok(Finding::Verdict(Verdict::of(text, &heard, &language, mean)));
        }
        self.left.aligns = false;
        let samples = |seconds: f64| (seconds * f64::from(self.left.sample_rate)) as usize;
        Ok(Finding::Times(
            words.iter().map(|word| samples(word.time.start)..samples(word.time.end)).collect(),
        ))
    }

    fn hear(&mut self, audio: &[f32], text: &str) -> Result<Option<Transcript>, Error> {
        let ask = || {
            let mut transcription = TranscriptionRequest::new(audio.to_vec(), self.left.sample_rate);
            (transcription.language, transcription.deadline) =
                (self.left.language.clone(), Some(std::time::Duration::from_millis(250)));
            transcription.known_text = (!self.left.verifies).then(|| text.to_owned());
            self.left.preprocessor.submit(transcription, Urgency::Subrequest)
        };
        let mut reply = self.reply.take().map_or_else(ask, Ok)?;
        while let Some(heard) = reply.try_next() {
            if let TranscriptionEvent::All(transcript) = heard?.ok_or(Error::Unavailable)? {
                return Ok(Some(transcript));
            }
        }
        self.reply = Some(reply);
        Ok(None)
    }
}
