//! Keeps the voices that were used last as samples, so that each request need not decode its clips.

use std::num::NonZeroUsize;

use lru::LruCache;
use parking_lot::Mutex;
use voxhall_engine::{Reference, Source};

use crate::references::FolderVoice;
use crate::store::sha256;
use crate::{Material, Result, blocking};

const MOST_VOICES: NonZeroUsize = NonZeroUsize::new(32).unwrap();
/// Twice the longest voice at the highest rate.
const MOST_BYTES: usize = 256 << 20;

#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Key {
    /// The hash and transcript of each clip.
    Clips(Vec<(String, Option<String>)>),
    Files {
        stamp: String,
        ignores_transcripts: bool,
    },
}

pub(crate) struct Decoded {
    voices: Mutex<LruCache<Key, Reference>>,
    /// Clips are decoded one at a time, which leaves threads for the streams that are playing.
    turn: tokio::sync::Mutex<()>,
}

impl Default for Decoded {
    fn default() -> Self {
        Self { voices: Mutex::new(LruCache::new(MOST_VOICES)), turn: Default::default() }
    }
}

impl Decoded {
    pub fn get(&self, key: &Key) -> Option<Reference> {
        self.voices.lock().get(key).cloned()
    }

    pub async fn of_material(&self, material: Material, ignores_transcripts: bool) -> Result<Reference> {
        let material = material.without_transcripts_if(ignores_transcripts);
        let Material::Recordings(recordings) = material else { return material.into_reference().await };
        let _turn = self.turn.lock().await;
        let hash = move || {
            let key =
                recordings.iter().map(|recording| (sha256(&recording.bytes), recording.transcript.clone()));
            Ok((Key::Clips(key.collect()), recordings))
        };
        let (key, recordings) = blocking(hash).await?;
        self.get_or_decode(key, || Ok(Material::Recordings(recordings))).await
    }

    pub async fn of_files(&self, voice: FolderVoice, ignores_transcripts: bool) -> Result<Reference> {
        let (key, voice) =
            blocking(move || Ok((Key::Files { stamp: voice.stamp(), ignores_transcripts }, voice))).await?;
        if let Some(reference) = self.get(&key) {
            return Ok(reference);
        }
        let _turn = self.turn.lock().await;
        self.get_or_decode(key, move || Ok(voice.read()?.without_transcripts_if(ignores_transcripts))).await
    }

    async fn get_or_decode(
        &self,
        key: Key,
        read: impl FnOnce() -> Result<Material> + Send + 'static,
    ) -> Result<Reference> {
        if let Some(reference) = self.get(&key) {
            return Ok(reference);
        }
        let reference = blocking(read).await?.into_reference().await?;
        let mut voices = self.voices.lock();
        voices.put(key, reference.clone());
        while voices.iter().map(|(_, reference)| bytes(reference)).sum::<usize>() > MOST_BYTES {
            voices.pop_lru();
        }
        Ok(reference)
    }
}

fn bytes(reference: &Reference) -> usize {
    match reference.source() {
        Source::Clips(clips) => clips.iter().map(|clip| size_of_val(&clip.samples[..])).sum(),
        Source::Embedding(values) => size_of_val(&values[..]),
    }
}
