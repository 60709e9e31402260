//! What a voice is cloned from, as its owner gave it.

use voxhall_audio::{AudioError, decode_clip};
use voxhall_engine::{Clip, Reference, Source};

use crate::{Result, VoiceError, blocking};

pub(crate) const MAX_RECORDINGS: usize = 32;
const MAX_EMBEDDING: usize = 1 << 14;

#[derive(Clone)]
pub struct Recording {
    /// An audio file.
    pub bytes: Vec<u8>,
    pub transcript: Option<String>,
}

#[derive(Clone)]
pub enum Material {
    Recordings(Vec<Recording>),
    Embedding(Vec<f32>),
}

impl Material {
    /// Decodes and checks it, on a thread that may block.
    pub async fn into_reference(self) -> Result<Reference> {
        blocking(move || self.decode()).await
    }

    pub(crate) fn without_transcripts_if(mut self, are_ignored: bool) -> Self {
        if let (Self::Recordings(recordings), true) = (&mut self, are_ignored) {
            recordings.iter_mut().for_each(|recording| recording.transcript = None);
        }
        self
    }

    fn decode(self) -> Result<Reference> {
        let source = match self {
            Self::Embedding(values) if (1..=MAX_EMBEDDING).contains(&values.len()) => {
                Source::Embedding(values)
            }
            Self::Embedding(values) => {
                return Err(VoiceError::invalid(
                    "speaker_embedding",
                    format!("no model takes an embedding of {} values", values.len()),
                ));
            }
            Self::Recordings(recordings) if (1..=MAX_RECORDINGS).contains(&recordings.len()) => {
                let count = recordings.len();
                let decode = |(number, recording): (usize, Recording)| {
                    let place =
                        if count > 1 { format!(" (number {number} of {count})") } else { String::new() };
                    recording
                        .decode()
                        .map_err(|error| VoiceError::invalid("ref_audio", format!("{error}{place}")))
                };
                // Once they are too long together, the rest are not worth their memory.
                let so_far = |seconds: &mut f64, clip: Result<Clip>| {
                    let was_within = *seconds <= Reference::LONGEST_SECONDS;
                    *seconds += clip.as_ref().map_or(0.0, Clip::seconds);
                    was_within.then_some(clip)
                };
                Source::Clips((1..).zip(recordings).map(decode).scan(0.0, so_far).collect::<Result<_>>()?)
            }
            Self::Recordings(recordings) => {
                return Err(VoiceError::invalid(
                    "ref_audio",
                    format!("a voice takes from 1 to {MAX_RECORDINGS} clips, not {}", recordings.len()),
                ));
            }
        };
        let reference = Reference::new(source);
        reference.check()?;
        Ok(reference)
    }
}

impl Recording {
    fn decode(self) -> Result<Clip, AudioError> {
        let (samples, rate) = decode_clip(self.bytes)?;
        // The line breaks of a transcript's file mean nothing, and a model would take them for its own marks.
        let words = self
            .transcript
            .as_deref()
            .unwrap_or_default()
            .split(|c: char| c.is_whitespace() || c.is_control());
        let transcript = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        Ok(Clip::new(samples, rate, Some(transcript).filter(|text| !text.is_empty())))
    }
}
