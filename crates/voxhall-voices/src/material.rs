//! What a voice is cloned from, as its owner gave it.

use voxhall_audio::{AudioError, Decoder};
use voxhall_engine::{Clip, Error, Reference, Source};

use crate::{Lease, Memory, Result, VoiceError, blocking};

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

#[derive(Clone)]
pub(crate) struct DecodedVoice {
    pub reference: Reference,
    /// Names a clip that has no speech. A new voice is refused for that, and one that is already stored is not.
    pub speech: Result<(), Error>,
}

impl Material {
    /// Decodes a voice that is already kept, and refuses what no model could take.
    pub async fn into_reference(self) -> Result<Reference> {
        Ok(self.decode(Decoder::stored_clip, false, &mut *Memory::default().lease()).await?.reference)
    }

    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Recordings(recordings) => recordings.iter().map(|recording| recording.bytes.len()).sum(),
            Self::Embedding(values) => size_of_val(&values[..]),
        }
    }

    /// Afterwards the lease covers this and the result.
    pub(crate) async fn decode(
        &self,
        open: fn(Vec<u8>) -> Decoder,
        ignores_transcripts: bool,
        lease: &mut dyn Lease,
    ) -> Result<DecodedVoice> {
        let mut speech = Ok(());
        let source = match self {
            Self::Embedding(values) if (1..=MAX_EMBEDDING).contains(&values.len()) => {
                Source::Embedding(values.clone())
            }
            Self::Embedding(values) => {
                return Err(VoiceError::invalid(
                    "speaker_embedding",
                    format!("no model takes an embedding of {} values", values.len()),
                ));
            }
            Self::Recordings(recordings) if (1..=MAX_RECORDINGS).contains(&recordings.len()) => {
                let count = recordings.len();
                let mut clips = Vec::<Clip>::new();
                let mut held = self.bytes();
                for (number, recording) in (1..).zip(recordings) {
                    let place =
                        if count > 1 { format!(" (number {number} of {count})") } else { String::new() };
                    let refusal = |cause: &str| Error::invalid("ref_audio", format!("{cause}{place}"));
                    lease.resize(held + recording.bytes.len())?;
                    let decoder = open(recording.bytes.clone());
                    let decoded = match decoder.run(|bytes| lease.resize(held + bytes).is_ok()).await {
                        Err(AudioError::NoMemory) => return Err(Error::Busy.into()),
                        decoded => decoded.map_err(|error| refusal(&error.to_string()))?,
                    };
                    if decoded.lacks_speech {
                        speech =
                            speech.and(Err(refusal("the clip has no speech, only noise or a steady sound")));
                    }
                    held += size_of_val(&decoded.samples[..]);
                    let transcript = recording.tidy_transcript().filter(|_| !ignores_transcripts);
                    clips.push(Clip::new(decoded.samples, decoded.rate, transcript));
                    // Once they are too long together, the rest are not worth their memory.
                    if clips.iter().map(Clip::seconds).sum::<f64>() > Reference::LONGEST_SECONDS {
                        break;
                    }
                }
                lease.resize(held)?;
                Source::Clips(clips)
            }
            Self::Recordings(recordings) => {
                return Err(VoiceError::invalid(
                    "ref_audio",
                    format!("a voice takes from 1 to {MAX_RECORDINGS} clips, not {}", recordings.len()),
                ));
            }
        };
        Ok(DecodedVoice { reference: checked_reference(source).await?, speech })
    }
}

impl Recording {
    /// The line breaks of a transcript's file mean nothing, and a model would take them for its own marks.
    fn tidy_transcript(&self) -> Option<String> {
        let mut tidy = String::new();
        let words = self.transcript.as_deref()?.split(|c: char| c.is_whitespace() || c.is_control());
        for word in words.filter(|word| !word.is_empty()) {
            tidy.extend([word, " "]);
        }
        tidy.pop().map(|_| tidy)
    }
}

/// Hashing the samples takes long enough to need a thread that may block.
pub(crate) async fn checked_reference(source: Source) -> Result<Reference> {
    blocking(move || {
        let reference = Reference::new(source);
        reference.check()?;
        Ok(reference)
    })
    .await
}
