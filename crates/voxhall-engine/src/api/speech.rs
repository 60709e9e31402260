//! Speech, as it reaches its caller.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::fit::Fit;
use super::{Codes, Error, Reply, Verdict, Word};
use crate::sync::lock;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// Mono samples at [`SpeechStream::sample_rate`].
    Audio(Vec<f32>),
    /// The next frames, for a request that asked for them in place of audio.
    Codes(Codes),
    /// Only for dictated text: the sentence that the next audio speaks.
    Sentence(String),
    /// A segment's words, at about its first audio. Their times are those of the audio as it is played, from
    /// the start of the request.
    Words(Vec<Word>),
    /// Comes before the audio of a segment that has been verified.
    Verdict { text: String, retakes: u64, verdict: Verdict },
}

/// Where speech departs from its request.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Remarks {
    /// The fields that mean nothing to the chosen model.
    pub ignored: Vec<&'static str>,
    /// The scripts of stray words that were left out, since the voice cannot read them.
    pub unspoken: Vec<&'static str>,
}

/// All that came of a request.
#[derive(Default)]
#[non_exhaustive]
pub struct Spoken {
    pub samples: Vec<f32>,
    pub words: Vec<Word>,
    /// The text of each segment that was verified, its retakes and its verdict.
    pub verdicts: Vec<(String, u64, Verdict)>,
    /// [`Error::Truncated`] or [`Error::StoppedEarly`], if the model went wrong however often it tried.
    pub flaw: Option<Error>,
}

/// The scripts of the words that have been left out of a dictated text.
pub(crate) type Strays = Arc<Mutex<Vec<&'static str>>>;

/// A request in progress. Dropping it cancels the request.
pub struct SpeechStream {
    pub(crate) events: Reply<Event>,
    pub(crate) sample_rate: u32,
    /// The reader's own delay, in seconds.
    pub(crate) holdback: Arc<Mutex<f64>>,
    pub(crate) seed: u64,
    pub(crate) stretch: f32,
    pub(crate) remarks: Remarks,
    pub(crate) strays: Strays,
    /// While there is one, it takes the events, which are then given out from `fitted`.
    pub(crate) fit: Option<Fit>,
    pub(crate) fitted: VecDeque<Event>,
}

impl SpeechStream {
    pub(crate) fn new(events: Reply<Event>, sample_rate: u32, seed: u64, stretch: f32) -> Self {
        Self {
            events,
            sample_rate,
            holdback: Arc::default(),
            seed,
            stretch,
            remarks: Remarks::default(),
            strays: Strays::default(),
            fit: None,
            fitted: VecDeque::new(),
        }
    }

    pub fn sample_rate(&self) -> u32 {
        self.sample_rate
    }

    /// How much faster than they come the samples must be played, at the same pitch, to give the speed
    /// that was asked for. `voxhall_audio::Encoding::speed` does that. With a duration, this is known only
    /// once the first event has come.
    pub fn stretch(&self) -> f32 {
        self.stretch
    }

    /// The seed that repeats this take.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    pub fn remarks(&self) -> &Remarks {
        &self.remarks
    }

    /// For dictated text: the scripts of the stray words that have been left out so far.
    pub fn strays(&self) -> Vec<&'static str> {
        lock(&self.strays).clone()
    }

    /// Declares how much audio the reader keeps from the listener, as an encoder does, so that the
    /// engine stays that much further ahead.
    pub fn set_holdback(&self, holdback: Duration) {
        *lock(&self.holdback) = holdback.as_secs_f64();
    }

    /// The next event, or `None` once the whole text has been spoken.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        loop {
            let next = self.events.next().await;
            if let Some(outcome) = self.received(next) {
                return outcome;
            }
        }
    }

    /// Like [`next`](Self::next), for threads outside an async runtime.
    pub fn blocking_next(&mut self) -> Result<Option<Event>, Error> {
        loop {
            let next = self.events.blocking_next();
            if let Some(outcome) = self.received(next) {
                return outcome;
            }
        }
    }

    /// Waits for the rest of it, outside an async runtime.
    pub fn blocking_collect(&mut self) -> Result<Spoken, Error> {
        let mut spoken = Spoken::default();
        loop {
            match self.blocking_next() {
                Ok(Some(Event::Audio(samples))) => spoken.samples.extend(samples),
                Ok(Some(Event::Words(words))) => spoken.words.extend(words),
                Ok(Some(Event::Verdict { text, retakes, verdict })) => {
                    spoken.verdicts.push((text, retakes, verdict))
                }
                Ok(Some(_)) => {}
                Ok(None) => return Ok(spoken),
                Err(flaw @ (Error::Truncated | Error::StoppedEarly)) => {
                    return Ok(Spoken { flaw: Some(flaw), ..spoken });
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// `None` if the event is held back.
    fn received(&mut self, next: Result<Option<Event>, Error>) -> Option<Result<Option<Event>, Error>> {
        match (next, &mut self.fit) {
            (Ok(Some(event)), Some(fit)) => fit.add(event).err().map(Err),
            (Ok(None), _) => Some(self.after_last()),
            (next, _) => Some(next),
        }
    }

    fn after_last(&mut self) -> Result<Option<Event>, Error> {
        if let Some(fit) = self.fit.take() {
            (self.fitted, self.stretch) = fit.finish()?;
        }
        Ok(self.fitted.pop_front())
    }
}
