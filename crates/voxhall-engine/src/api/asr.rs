//! From speech to text.

use std::time::Duration;

use voxhall_text::Word;

use super::{Error, Language, Owner, Reply};
use crate::registry::ModelHandle;

#[derive(Clone, Default)]
#[non_exhaustive]
pub struct TranscriptionRequest {
    /// Mono.
    pub samples: Vec<f32>,
    pub sample_rate: u32,
    /// A private recogniser, in place of the engine's own.
    pub model: Option<ModelHandle>,
    /// An English name or ISO code. Without one, it is detected.
    pub language: Option<String>,
    /// That of the speech before this, which is kept unless this is clearly in another.
    pub earlier_language: Option<String>,
    /// Whether the text is to be in English, whatever is spoken.
    pub translates: bool,
    /// Text that might come before the speech, which guides its spelling.
    pub prompt: Option<String>,
    pub wants_words: bool,
    /// Whether the text alone will do, if the recogniser cannot time words.
    pub may_lack_words: bool,
    /// What is said, if that is known and only the times of its words are wanted.
    pub known_text: Option<String>,
    /// How soon someone who is waiting needs its text. It may then use the room that others leave free.
    pub deadline: Option<Duration>,
    pub owner: Option<Owner>,
}

#[non_exhaustive]
pub enum TranscriptionEvent {
    /// The next part of the text.
    Text(String),
    /// The seconds of the recording that have been heard so far.
    Progress(f64),
    /// The last of a recording, or of each of its pieces.
    All(Transcript),
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Transcript {
    /// Empty if nothing was said.
    pub text: String,
    /// `None` if it was neither given nor heard.
    pub language: Option<Language>,
    pub seconds: f64,
    /// Empty unless they were asked for.
    pub words: Vec<Word>,
    pub tokens: Vec<Token>,
}

/// A piece of a transcript, as the model wrote it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Token {
    pub id: u32,
    /// The characters of text before it.
    pub offset: usize,
    pub log_probability: f32,
    /// It is above 0 if the first reading was rejected.
    pub temperature: f32,
    /// Of the stretch of audio that it was heard in: its start in seconds, and the chance that it has no speech.
    pub window: f64,
    pub no_speech: f32,
}

impl TranscriptionRequest {
    /// The rate that recognisers work at, and that needs no resampling.
    pub const RATE: u32 = 16_000;

    pub fn new(samples: Vec<f32>, sample_rate: u32) -> Self {
        Self { samples, sample_rate, ..Self::default() }
    }
}

impl Reply<TranscriptionEvent> {
    pub async fn transcript(mut self) -> Result<Transcript, Error> {
        loop {
            if let TranscriptionEvent::All(transcript) = self.next().await?.ok_or(Error::Unavailable)? {
                return Ok(transcript);
            }
        }
    }

    /// For threads outside an async runtime.
    pub fn blocking_transcript(mut self) -> Result<Transcript, Error> {
        loop {
            if let TranscriptionEvent::All(transcript) = self.blocking_next()?.ok_or(Error::Unavailable)? {
                return Ok(transcript);
            }
        }
    }
}
