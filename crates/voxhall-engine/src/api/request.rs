//! What a caller asks for, whichever API they used.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use voxhall_text::{Pronunciations, Style, Tags};

use super::{Error, ModelInfo, Owner, Reference};
use crate::registry::ModelHandle;

/// For instructions, transcripts and prompts.
const MAX_PROMPT_CHARS: usize = 4096;
const CHUNK_LENGTHS: RangeInclusive<f32> = 100.0..=1000.0;
const LEAD_INS_MS: RangeInclusive<f32> = 0.0..=30_000.0;
/// In seconds. All the speech is held until its length is known.
const DURATIONS: RangeInclusive<f32> = 0.1..=120.0;
pub(crate) const SPEEDS: RangeInclusive<f32> = 0.25..=4.0;

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Request {
    pub text: String,
    /// A loaded model's id. Without one, the choice is left to the voice.
    pub model: Option<String>,
    /// Private models that it may use, after the engine's own.
    pub models: Vec<ModelHandle>,
    pub voice: Option<String>,
    /// Names that `voice` may have though no model has such a voice. The earliest get voices that differ.
    pub stock_voices: &'static [StockVoice],
    /// A voice to clone, in place of `voice`.
    pub reference: Option<Reference>,
    /// A name in English or an ISO code, in any case.
    pub language: Option<String>,
    pub instructions: Option<String>,
    /// From 0.25 to 4.
    pub speed: Option<f32>,
    pub seed: Option<u64>,
    pub sampling: Sampling,
    /// Whether a model that can take its text a token with each frame should read it all first.
    pub text_first: Option<bool>,
    pub delivery: Delivery,
    /// Asks for [`Event::Words`](crate::Event::Words).
    pub timestamps: bool,
    /// Has a recogniser check each segment before it is sent, and asks for
    /// [`Event::Verdict`](crate::Event::Verdict).
    pub verify: bool,
    /// Asks for [`Event::Codes`](crate::Event::Codes) in place of audio, from a model that has a codec.
    pub as_codes: bool,
    /// For a model that [takes chunks](ModelInfo::takes_chunks): the most bytes in a segment, from 100 to 1000.
    pub chunk_length: Option<usize>,
    /// Leaves Markdown, emoji, numbers and the like for the model to make of what it will.
    pub as_written: bool,
    /// Where two have an entry for the same words, the earlier wins.
    pub pronunciations: Vec<Arc<Pronunciations>>,
    /// What names in the text's `<voice>` tags stand for: the voice, reference, language and instructions of
    /// another request. Any other name is a model's own.
    pub cast: Vec<(String, Request)>,
    /// Silence before the speech, of up to 30 s.
    pub lead_in: Duration,
    /// The seconds, up to 120, that [`SpeechStream::stretch`](crate::SpeechStream::stretch) makes the speech last.
    pub duration: Option<f32>,
    pub owner: Option<Owner>,
}

/// Settings that reach the model as the caller gave them. `None` leaves the model's own default.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Sampling {
    /// From 0, which removes all randomness, to 2.
    pub temperature: Option<f32>,
    pub top_p: Option<f32>,
    pub top_k: Option<usize>,
    pub repetition_penalty: Option<f32>,
    /// The most frames in each segment. 0 sets no limit.
    pub max_tokens: Option<usize>,
}

/// How the audio will be used, which decides how urgent it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery {
    /// Played as it arrives.
    #[default]
    Live,
    /// Used only when complete, so it yields to live streams, and a segment that goes wrong can always
    /// be taken again.
    Whole,
}

/// A name that clients send whatever the model. It is given to one of the model's own voices.
#[derive(Clone, Copy, Debug)]
pub struct StockVoice {
    pub name: &'static str,
    /// A word, such as `Female`, that the voice's description should have.
    pub described_as: Option<&'static str>,
}

impl From<&str> for Request {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl Request {
    /// In one text's `<voice>` tags.
    pub const MOST_VOICES: usize = 32;

    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn is_stock_voice(&self, name: &str) -> bool {
        self.stock_voices.iter().any(|stock| stock.name.eq_ignore_ascii_case(name))
    }

    pub(crate) fn check(&self, max_text_length: usize) -> Result<(), Error> {
        check_text_length(self.text.chars().count(), max_text_length)?;
        check_length("instructions", self.instructions.as_deref())?;
        self.reference.iter().try_for_each(Reference::check)?;
        check_range("speed", self.speed, SPEEDS)?;
        check_range("lead_in_ms", Some(self.lead_in.as_secs_f32() * 1e3), LEAD_INS_MS)?;
        check_range("duration", self.duration, DURATIONS)?;
        if self.duration.is_some() && self.speed.is_some_and(|speed| speed != 1.0) {
            return Err(Error::invalid("duration", "duration sets the speed; give only one of them"));
        }
        let is_timed = self.speed.is_some() || self.duration.is_some() || !self.lead_in.is_zero();
        if self.as_codes && (self.timestamps || self.verify || is_timed) {
            return Err(Error::invalid(
                "as_codes",
                "speed, duration, lead_in_ms, timestamps and verify need audio, not codes",
            ));
        }
        self.sampling.check()
    }

    pub(crate) fn check_for(&self, model: &ModelInfo) -> Result<(), Error> {
        check_range("chunk_length", self.chunk_for(model).map(|bytes| bytes as f32), CHUNK_LENGTHS)
    }

    pub(crate) fn chunk_for(&self, model: &ModelInfo) -> Option<usize> {
        self.chunk_length.filter(|_| model.takes_chunks)
    }

    pub(crate) fn refuse_duration(&self) -> Result<(), Error> {
        let refusal = Error::invalid("duration", "duration needs a short text that is sent whole");
        self.duration.map_or(Ok(()), |_| Err(refusal))
    }

    /// Small enough to survive a JSON parser that reads every number as a float.
    pub(crate) fn seed_or_any(&self) -> u64 {
        self.seed.unwrap_or_else(|| fastrand::u32(..).into())
    }

    /// How its text is read, for a model with these tags that names no language of its own.
    pub fn style(&self, tags: Tags) -> Style {
        let mut style = Style::default();
        let name = self.language.as_deref().unwrap_or_default().trim().to_lowercase();
        style.language = match name.split(['-', '_']).next() {
            None | Some("" | "auto") => None,
            Some("english") => Some("en".to_owned()),
            Some(code) => Some(code.to_owned()),
        };
        style.set_region(self.region().unwrap_or_default());
        (style.as_written, style.tags) = (self.as_written, tags);
        style.pronunciations.clone_from(&self.pronunciations);
        style
    }

    /// The `GB` of `en-GB`.
    pub(crate) fn region(&self) -> Option<&str> {
        self.language.as_deref()?.trim().split(['-', '_']).nth(1)
    }

    /// The fields that were set but mean nothing to this model.
    pub(crate) fn ignored_by(&self, model: &ModelInfo) -> Vec<&'static str> {
        let fields = [
            ("instructions", self.instructions.is_some() && !model.follows_instructions),
            ("top_p", self.sampling.top_p.is_some() && !model.samples_tokens),
            ("top_k", self.sampling.top_k.is_some() && !model.samples_tokens),
            ("repetition_penalty", self.sampling.repetition_penalty.is_some() && !model.samples_tokens),
            ("max_new_tokens", self.sampling.max_tokens.is_some() && !model.samples_tokens),
            ("non_streaming_mode", self.text_first.is_some() && !model.samples_tokens),
            ("chunk_length", self.chunk_length.is_some() && !model.takes_chunks),
        ];
        fields.into_iter().filter_map(|(name, is_ignored)| is_ignored.then_some(name)).collect()
    }
}

impl Sampling {
    pub fn check(&self) -> Result<(), Error> {
        check_range("temperature", self.temperature, 0.0..=2.0)?;
        check_range("top_p", self.top_p, 0.0..=1.0)?;
        check_range("repetition_penalty", self.repetition_penalty, 0.0..=10.0)
    }
}

fn check_range(field: &'static str, value: Option<f32>, range: RangeInclusive<f32>) -> Result<(), Error> {
    match value {
        Some(value) if !range.contains(&value) => {
            let (low, high) = range.into_inner();
            Err(Error::invalid(field, format!("{field} must be from {low} to {high}, not {value}")))
        }
        _ => Ok(()),
    }
}

pub(crate) fn check_length(field: &'static str, text: Option<&str>) -> Result<(), Error> {
    match text.map(|text| text.chars().count()) {
        Some(length) if length > MAX_PROMPT_CHARS => Err(Error::invalid(
            field,
            format!("{field} has {length} characters, and the limit is {MAX_PROMPT_CHARS}"),
        )),
        _ => Ok(()),
    }
}

pub(crate) fn check_text_length(length: usize, limit: usize) -> Result<(), Error> {
    if limit > 0 && length > limit {
        return Err(Error::invalid(
            "input",
            format!("the text has {length} characters, and the limit is {limit}"),
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunk_length_is_checked_and_heeded_only_for_a_model_that_takes_chunks() {
        let outcome = |takes_chunks, bytes| {
            let mut model = ModelInfo::new("model", 1, 1);
            let mut request = Request::new("One. Two. Six.");
            (model.takes_chunks, request.chunk_length) = (takes_chunks, Some(bytes));
            request.check_for(&model).ok()?;
            Some((request.chunk_for(&model), request.ignored_by(&model)))
        };
        assert_eq!(outcome(true, 100), Some((Some(100), vec![])));
        assert_eq!([99, 1001].map(|bytes| outcome(true, bytes)), [None, None]);
        assert_eq!(outcome(false, 99), Some((None, vec!["chunk_length"])));
    }
}
