//! A voice to clone.

use std::sync::{Arc, OnceLock};

use sha2::{Digest, Sha256};
use voxhall_text::SpeakingTime;

use super::Error;
use super::request::check_length;

/// Far beyond what a speaker encoder gives, and far below where sums overflow.
const MAX_EMBEDDING_VALUE: f32 = 1e6;
/// For all of a voice's clips together.
const SHORTEST_SECONDS: f64 = 0.5;
/// How much of a clip may be silence that its transcript says nothing of.
const SILENCE_SECONDS: f64 = 10.0;
/// A clip ends in silence if its last so many seconds stay under this share of its peak.
const QUIET_END_SECONDS: f64 = 0.25;
const QUIET_SHARE: f32 = 0.02;
/// Any other is faded out, so as not to click, and given this much.
const FADE_SECONDS: f64 = 0.004;
const CLOSING_SECONDS: f64 = 0.5;

/// A recording of the speaker.
#[derive(Clone)]
#[non_exhaustive]
pub struct Clip {
    /// Mono.
    pub samples: Vec<f32>,
    pub sample_rate: u32,
    /// What is said. With it, a model can copy the speaker's manner as well as their sound.
    pub transcript: Option<String>,
}

#[derive(Clone)]
pub enum Source {
    Clips(Vec<Clip>),
    /// From the speaker encoder of the model that will use it.
    Embedding(Vec<f32>),
}

/// Cheap to clone. Models cache what they derive from it by its content, so a changed voice is never
/// mistaken for the old one.
#[derive(Clone)]
pub struct Reference {
    id: [u8; 32],
    source: Arc<Source>,
    closing: Option<Arc<Closing>>,
}

/// The clips with silence at their ends. They are made only when asked for, since a model seldom needs more than the
/// id.
struct Closing {
    /// The seconds that the model takes.
    longest: f64,
    source: OnceLock<Source>,
}

impl Clip {
    pub fn new(samples: Vec<f32>, sample_rate: u32, transcript: Option<String>) -> Self {
        Self { samples, sample_rate, transcript }
    }

    pub fn seconds(&self) -> f64 {
        self.samples.len() as f64 / f64::from(self.sample_rate)
    }

    fn ends_in_silence(&self) -> bool {
        let peak = |samples: &[f32]| samples.iter().fold(0.0, |peak, sample| sample.abs().max(peak));
        let end = self.samples.len().saturating_sub(self.samples_in(QUIET_END_SECONDS));
        peak(&self.samples[end..]) <= QUIET_SHARE * peak(&self.samples)
    }

    fn add_silence(&mut self) {
        let fade = self.samples_in(FADE_SECONDS);
        for (left, sample) in self.samples.iter_mut().rev().take(fade).enumerate() {
            *sample *= left as f32 / fade as f32;
        }
        self.samples.resize(self.samples.len() + self.samples_in(CLOSING_SECONDS), 0.0);
    }

    fn samples_in(&self, seconds: f64) -> usize {
        (seconds * f64::from(self.sample_rate)) as usize
    }

    /// Words that are not in the clip would be spoken before the text.
    fn check_transcript(&self) -> Result<(), Error> {
        let Some(transcript) = &self.transcript else { return Ok(()) };
        check_length("ref_text", Some(transcript))?;
        let time = SpeakingTime::of(transcript);
        let seconds = self.seconds();
        let fault = match seconds {
            _ if seconds < time.shortest => "long",
            _ if seconds > time.longest + SILENCE_SECONDS => "short",
            _ => return Ok(()),
        };
        let message = format!(
            "the transcript is too {fault} for a clip of {seconds:.1} s; give just its words, or none"
        );
        Err(Error::invalid("ref_text", message))
    }
}

impl Source {
    /// Of its clips together.
    pub fn seconds(&self) -> f64 {
        match self {
            Self::Clips(clips) => clips.iter().map(Clip::seconds).sum(),
            Self::Embedding(_) => 0.0,
        }
    }

    /// The memory that its samples or values take.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Clips(clips) => clips.iter().map(|clip| size_of_val(&clip.samples[..])).sum(),
            Self::Embedding(values) => size_of_val(&values[..]),
        }
    }

    /// The model carries on from the last clip, so that is always closed. The others are while there is room.
    fn ending_in_silence(&self, longest: f64) -> Self {
        let Self::Clips(clips) = self else { return self.clone() };
        let mut clips = clips.clone();
        let mut room = longest - self.seconds();
        for (later, clip) in clips.iter_mut().rev().enumerate() {
            // Without a transcript, a clip gives only an embedding, which silence would dilute.
            let is_open = clip.transcript.is_some() && !clip.ends_in_silence();
            if is_open && (later == 0 || room >= CLOSING_SECONDS) {
                clip.add_silence();
                room -= CLOSING_SECONDS;
            }
        }
        Self::Clips(clips)
    }
}

impl Reference {
    /// For all of a voice's clips together. Each model has [its own limit](crate::ModelInfo::longest_reference).
    pub const LONGEST_SECONDS: f64 = 600.0;

    pub fn new(source: Source) -> Self {
        let mut hash = Sha256::new();
        let mut add = |tag: u32, bytes: &[u8]| {
            hash.update([u64::from(tag), bytes.len() as u64].map(u64::to_le_bytes).as_flattened());
            hash.update(bytes);
        };
        let bytes = |values: &[f32]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>();
        match &source {
            Source::Embedding(values) => add(0, &bytes(values)),
            Source::Clips(clips) => clips.iter().for_each(|clip| {
                add(clip.sample_rate, &bytes(&clip.samples));
                add(
                    clip.transcript.is_some().into(),
                    clip.transcript.as_deref().unwrap_or_default().as_bytes(),
                );
            }),
        }
        Self { id: hash.finalize().into(), source: Arc::new(source), closing: None }
    }

    /// The voice as it is given to a model that takes `longest` seconds. A model carries on from the end of a clip,
    /// so after one that ends on a phoneme it would start each sentence with the rest of that sound.
    pub(crate) fn ending_in_silence(&self, longest: f64) -> Self {
        Self {
            id: Sha256::new().chain_update(self.id).chain_update(longest.to_le_bytes()).finalize().into(),
            source: self.source.clone(),
            closing: Some(Arc::new(Closing { longest, source: OnceLock::new() })),
        }
    }

    /// Refuses what no model could use.
    pub fn check(&self) -> Result<(), Error> {
        match self.source() {
            Source::Clips(clips) => {
                let seconds = self.source.seconds();
                let least = SHORTEST_SECONDS;
                let most = Self::LONGEST_SECONDS;
                if !(least..=most).contains(&seconds) {
                    // Decoding stops at the limit, so their whole length is unknown.
                    let length =
                        if seconds > most { format!("over {most}") } else { format!("{seconds:.1}") };
                    let message =
                        format!("the clips last {length} s in all; they must last from {least} to {most} s");
                    return Err(Error::invalid("ref_audio", message));
                }
                clips.iter().try_for_each(Clip::check_transcript)
            }
            Source::Embedding(values) if values.iter().all(|value| value.abs() < MAX_EMBEDDING_VALUE) => {
                Ok(())
            }
            Source::Embedding(_) => {
                Err(Error::invalid("speaker_embedding", "the speaker embedding has values out of range"))
            }
        }
    }

    /// A hash of the content.
    pub fn id(&self) -> [u8; 32] {
        self.id
    }

    pub fn source(&self) -> &Source {
        match &self.closing {
            Some(closing) => closing.source.get_or_init(|| self.source.ending_in_silence(closing.longest)),
            None => &self.source,
        }
    }
}

/// Leaves out the content, which is large and private.
impl std::fmt::Debug for Reference {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "Reference({:02x?})", &self.id[..4])
    }
}
