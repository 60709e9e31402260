//! What a model can do, and where it runs.

use std::borrow::Cow;

use super::names::find;
use super::{Error, Source, Tags};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModelKind {
    Speech,
    Recogniser,
    /// Finds the times of words that are known. Without one, the recogniser does.
    Aligner,
    Chat,
    Codec,
}

impl ModelKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Speech => "speech",
            Self::Recogniser => "recogniser",
            Self::Aligner => "aligner",
            Self::Chat => "chat",
            Self::Codec => "codec",
        }
    }
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ModelInfo {
    pub id: String,
    pub sample_rate: u32,
    /// Samples in the smallest piece that the model can render.
    pub frame: usize,
    /// The samples that become ready together, if that is more than a frame.
    pub ready_together: usize,
    /// Empty for a model that only clones.
    pub voices: Vec<String>,
    /// Empty, or a few words on each voice.
    pub descriptions: Vec<String>,
    pub default_voice: usize,
    /// Whether a name that is not in `voices` may mean something to it, as to a fine-tune.
    pub takes_any_voice: bool,
    /// Whether it can mix its voices. See [`Options::blend`](crate::model::Options::blend).
    pub blends_voices: bool,
    /// Whether it makes a segment all at once, with at most a draft of its start to play meanwhile. Its first
    /// sentence is not cut short for speed.
    pub speaks_whole_segments: bool,
    /// Empty if unknown, in which case any language is accepted.
    pub languages: Vec<Language>,
    /// If `languages` is empty: the codes of those that it is offered for.
    pub usual_languages: &'static [&'static str],
    /// Empty, or for each voice which of them it speaks unless it is asked for another.
    pub voice_languages: Vec<usize>,
    /// Empty, or for each voice the region of its accent, such as `GB`.
    pub voice_regions: Vec<String>,
    /// Whether `top_p`, `top_k`, `repetition_penalty` and `max_tokens` have any effect.
    pub samples_tokens: bool,
    /// Whether the model chooses when to stop, and so can do it too soon or not at all. The length of what it says
    /// is then checked, and a take that goes quiet is ended.
    pub may_stop_early: bool,
    /// Whether another seed gives another take.
    pub takes_vary: bool,
    pub follows_instructions: bool,
    /// If not, a caller's speed is left to [`SpeechStream::stretch`](crate::SpeechStream::stretch).
    pub changes_speed: bool,
    /// Whether it knows when it says each word. If not, a recogniser must find out.
    pub times_words: bool,
    /// Whether it can clone a voice from clips.
    pub clones: bool,
    /// Whether each of them must have a transcript.
    pub needs_transcripts: bool,
    /// The most seconds of them, for all of a voice's clips together. No voice has more than
    /// [`Reference::LONGEST_SECONDS`](crate::Reference::LONGEST_SECONDS). The silence that closes the last clip may
    /// add half a second.
    pub longest_reference: f64,
    /// Whether it can say several sentences at once, and so heeds
    /// [`Request::chunk_length`](crate::Request::chunk_length).
    pub takes_chunks: bool,
    /// The length of the speaker embeddings that it takes, if any.
    pub embedding_width: Option<usize>,
    /// The directions that it takes in a text.
    pub tags: Tags,
    pub placement: Placement,
}

/// Models on one device take turns on one executor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device(Cow<'static, str>);

impl Device {
    pub const CPU: Self = Self(Cow::Borrowed("cpu"));

    /// Such as `cpu` or `cuda:0`.
    pub fn named(name: &str) -> Self {
        Self(name.to_owned().into())
    }

    pub fn name(&self) -> &str {
        &self.0
    }
}

/// Where a model runs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    pub device: Device,
    /// Such as `avx512`, `cuda-graphs` or `portable`.
    pub kernels: &'static str,
    /// Why faster kernels were given up.
    pub fallback: Option<String>,
}

impl Placement {
    pub fn new(device: &str, kernels: &'static str, fallback: Option<String>) -> Self {
        Self { device: Device::named(device), kernels, fallback }
    }
}

impl From<Device> for Placement {
    fn from(device: Device) -> Self {
        Self { device, kernels: "unknown", fallback: None }
    }
}

impl Default for Placement {
    fn default() -> Self {
        Self::new("cpu", "portable", None)
    }
}

impl std::fmt::Display for Placement {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} with {}", self.device.name(), self.kernels)?;
        self.fallback.iter().try_for_each(|reason| write!(out, ", a fallback because {reason}"))
    }
}

impl ModelInfo {
    /// A model with one voice, which shares its name.
    pub fn new(id: impl Into<String>, sample_rate: u32, frame: usize) -> Self {
        let id = id.into();
        Self {
            voices: vec![id.clone()],
            id,
            sample_rate,
            frame,
            usual_languages: &["en"],
            takes_vary: true,
            changes_speed: true,
            longest_reference: 60.0,
            ..Self::default()
        }
    }

    /// Whether this model would take the name for a blend, and so can say what is wrong with it.
    pub fn takes_as_blend(&self, name: &str) -> bool {
        // Other models' voices have hyphens too.
        self.blends_voices && (name.contains(['+', '(']) || self.opens_blend(name))
    }

    fn opens_blend(&self, name: &str) -> bool {
        let first = name.split_once(['+', '-', '(']).map(|(first, _)| first.trim());
        self.blends_voices && first.is_some_and(|first| find(self.voices.iter(), first).is_some())
    }

    /// Whether the name is its id, one of its voices, or a blend that starts with one.
    pub fn has_voice(&self, name: &str) -> bool {
        find(self.voices.iter().chain([&self.id]), name.trim()).is_some() || self.opens_blend(name)
    }

    /// Names the cause if it cannot clone this voice. A missing transcript is the last thing that it looks for.
    pub fn check_reference(&self, source: &Source) -> Result<(), Error> {
        let id = &self.id;
        match source {
            _ if !self.clones => Err(Error::CannotClone),
            Source::Embedding(values) if self.embedding_width != Some(values.len()) => {
                let wanted = self.embedding_width.map_or("none".to_owned(), |width| width.to_string());
                let message =
                    format!("the speaker embedding has {} values, and {id} takes {wanted}", values.len());
                Err(Error::invalid("speaker_embedding", message))
            }
            Source::Clips(_) if source.seconds() > self.longest_reference => {
                let seconds = source.seconds();
                let most = self.longest_reference;
                let message = format!("the clips last {seconds:.1} s in all, and {id} takes up to {most} s");
                Err(Error::invalid("ref_audio", message))
            }
            Source::Clips(clips)
                if self.needs_transcripts && clips.iter().any(|clip| clip.transcript.is_none()) =>
            {
                Err(Error::invalid("ref_text", format!("{id} can clone a clip only with its transcript")))
            }
            _ => Ok(()),
        }
    }

    /// That of a voice which is meant for just one.
    pub fn language_of(&self, voice: &str) -> Option<&Language> {
        if let [language] = self.languages_of(voice) { Some(language) } else { None }
    }

    /// The languages that a voice is meant for.
    pub fn languages_of(&self, voice: &str) -> &[Language] {
        let own = self.voices.iter().zip(&self.voice_languages).find(|(name, _)| *name == voice);
        own.map_or(&self.languages, |(_, &language)| &self.languages[language..=language])
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Language {
    /// ISO 639, without a region.
    pub code: String,
    /// In English.
    pub name: String,
}

impl Language {
    /// By its name or its code, in any case and with any region.
    pub fn is_named(&self, wanted: &str) -> bool {
        let code = wanted.split(['-', '_']).next().unwrap_or(wanted);
        let is_alias = |(own, other): &(&str, &str)| self.code == *own && code.eq_ignore_ascii_case(other);
        [("no", "nb"), ("tl", "fil")].iter().any(is_alias)
            || self.code.eq_ignore_ascii_case(code)
            || self.name.eq_ignore_ascii_case(wanted)
    }
}
