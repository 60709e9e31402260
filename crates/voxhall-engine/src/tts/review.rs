//! Has a recogniser check a take that is held back, or an aligner find the times of its words.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::api::{
    Error, ModelInfo, Reply, Request, Transcript, TranscriptionEvent, TranscriptionRequest, Verdict,
};
use crate::executor::Terms;
use crate::registry::{Registry, Transcriber};

/// From one of its steps to the next.
const DEADLINE: Duration = Duration::from_millis(250);

/// What a request wants done with each take. In a review, each model is cleared once it has answered.
#[derive(Clone)]
pub(crate) struct Reviewer {
    verifier: Option<Arc<Transcriber>>,
    aligner: Option<Arc<Transcriber>>,
    language: Option<String>,
    sample_rate: u32,
}

pub(super) struct Review {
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

impl Reviewer {
    /// `None` if there is nothing to do.
    pub fn new(
        registry: &Registry,
        request: &Request,
        model: &ModelInfo,
        language: Option<String>,
    ) -> Result<Option<Self>, Error> {
        let transcriber = |knows_text| registry.transcriber(knows_text, &request.models);
        let verifier = request.verify.then(|| transcriber(false)).transpose()?;
        let aligner = (request.timestamps && !model.times_words).then(|| transcriber(true)).transpose()?;
        let is_needed = verifier.is_some() || aligner.is_some();
        Ok(is_needed.then_some(Self { verifier, aligner, language, sample_rate: model.sample_rate }))
    }
}

impl Review {
    pub fn new(reviewer: &Reviewer) -> Self {
        Self { left: reviewer.clone(), reply: None }
    }

    /// Call with all of the take's audio. While it is pending, the engine will be woken.
    pub fn next(&mut self, audio: &[f32], text: &str) -> Result<Finding, Error> {
        let Some(model) = self.left.verifier.clone().or(self.left.aligner.clone()) else {
            return Ok(Finding::Done);
        };
        let Some(Transcript { text: heard, words, language, tokens, .. }) =
            self.transcribe(&model, audio, text)?
        else {
            return Ok(Finding::Pending);
        };
        if self.left.verifier.take().is_some() {
            let language = language.map(|language| language.code).unwrap_or_default();
            let total: f32 = tokens.iter().map(|token| token.log_probability).sum();
            // A recogniser that gives no probabilities is never taken to be sure.
            let is_unknown = tokens.is_empty() && !heard.is_empty();
            let mean = if is_unknown { f32::NEG_INFINITY } else { total / tokens.len().max(1) as f32 };
            return Ok(Finding::Verdict(Verdict::of(text, &heard, &language, mean)));
        }
        self.left.aligner = None;
        let samples = |seconds: f64| (seconds * f64::from(self.left.sample_rate)) as usize;
        Ok(Finding::Times(
            words.iter().map(|word| samples(word.time.start)..samples(word.time.end)).collect(),
        ))
    }

    fn transcribe(
        &mut self,
        model: &Arc<Transcriber>,
        audio: &[f32],
        text: &str,
    ) -> Result<Option<Transcript>, Error> {
        let ask = || {
            let request = TranscriptionRequest {
                language: self.left.language.clone(),
                known_text: self.left.verifier.is_none().then(|| text.to_owned()),
                deadline: Some(DEADLINE),
                ..TranscriptionRequest::new(audio.to_vec(), self.left.sample_rate)
            };
            let terms = Terms { deadline: request.deadline, is_subrequest: true, ..Terms::default() };
            model.submit(request, terms)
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
