//! A voice to clone.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::Error;
use crate::request::check_length;

/// Far beyond what a speaker encoder gives, and far below where sums overflow.
const MAX_EMBEDDING_VALUE: f32 = 1e6;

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
}

impl Clip {
    pub fn new(samples: Vec<f32>, sample_rate: u32, transcript: Option<String>) -> Self {
        Self { samples, sample_rate, transcript }
    }
}

impl Reference {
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
        Self { id: hash.finalize().into(), source: Arc::new(source) }
    }

    /// Refuses what no model could use.
    pub fn check(&self) -> Result<(), Error> {
        match self.source() {
            Source::Clips(clips) => {
                clips.iter().try_for_each(|clip| check_length("ref_text", clip.transcript.as_deref()))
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
        &self.source
    }
}

/// Leaves out the content, which is large and private.
impl std::fmt::Debug for Reference {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "Reference({:02x?})", &self.id[..4])
    }
}
