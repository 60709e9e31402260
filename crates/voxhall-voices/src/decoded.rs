//! Keeps the voices that were used last as samples, so that each request need not decode its clips.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};

use lru::LruCache;
use parking_lot::Mutex;
use voxhall_audio::Decoder;
use voxhall_engine::Error;

use crate::material::DecodedVoice;
use crate::references::FolderVoice;
use crate::store::sha256;
use crate::{Cloning, Material, Result, Store, StoredVoice, VoiceError, blocking};

const MOST_VOICES: NonZeroUsize = NonZeroUsize::new(32).unwrap();
/// Enough for the longest voice at the highest rate.
const MOST_BYTES: usize = 128 << 20;
const MOST_REFUSALS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

pub(crate) enum Origin<'a> {
    Inline(Material),
    Stored(&'a Store, &'a StoredVoice),
    Folder(FolderVoice),
}

/// A hash of all that decides what a voice decodes to.
type Key = String;

pub(crate) struct Decoded {
    voices: Mutex<LruCache<Key, DecodedVoice>>,
    /// Bad voices are kept apart, so that they neither push good ones out nor are decoded again and again.
    refusals: Mutex<LruCache<Key, Error>>,
    /// Requests for one voice take turns, so that only the first decodes it.
    turns: Mutex<HashMap<Key, Weak<tokio::sync::Mutex<()>>>>,
}

impl Default for Decoded {
    fn default() -> Self {
        Self {
            voices: Mutex::new(LruCache::new(MOST_VOICES)),
            refusals: Mutex::new(LruCache::new(MOST_REFUSALS)),
            turns: Mutex::default(),
        }
    }
}

impl Decoded {
    pub async fn get(&self, origin: Origin<'_>, cloning: &Cloning) -> Result<DecodedVoice> {
        let (key, origin) = origin.with_key(cloning.ignores_transcripts).await?;
        let Some(key) = key else { return origin.decode(cloning).await };
        let _turn = self.turn(&key).lock_owned().await;
        if let Some(refusal) = self.refusals.lock().get(&key) {
            return Err(refusal.clone().into());
        }
        if let Some(voice) = self.voices.lock().get(&key) {
            return Ok(voice.clone());
        }
        let voice = origin.decode(cloning).await.inspect_err(|error| {
            if let VoiceError::Request(refusal @ Error::Invalid { .. }) = error {
                self.refusals.lock().put(key.clone(), refusal.clone());
            }
        })?;
        let mut voices = self.voices.lock();
        voices.put(key, voice.clone());
        while voices.iter().map(|(_, kept)| kept.reference.source().bytes()).sum::<usize>() > MOST_BYTES {
            voices.pop_lru();
        }
        Ok(voice)
    }

    fn turn(&self, key: &Key) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(key).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(key.clone(), Arc::downgrade(&turn));
        turn
    }
}

impl Origin<'_> {
    /// An embedding has none, since it needs no decoding.
    async fn with_key(self, ignores_transcripts: bool) -> Result<(Option<Key>, Self)> {
        let key = move |content: String| Some(sha256(format!("{ignores_transcripts} {content}").as_bytes()));
        let clip = |hash: &str, transcript: &Option<String>| {
            format!("{hash} {} ", sha256(transcript.as_deref().unwrap_or_default().as_bytes()))
        };
        Ok(match self {
            Self::Inline(Material::Recordings(recordings)) => {
                let hash = move || {
                    let clips = recordings.iter().map(|one| clip(&sha256(&one.bytes), &one.transcript));
                    Ok((key(clips.collect()), recordings))
                };
                let (key, recordings) = blocking(hash).await?;
                (key, Self::Inline(Material::Recordings(recordings)))
            }
            Self::Stored(_, voice) if voice.embedding.is_none() => {
                // Apart from the same bytes sent inline, which meet stricter limits.
                let clips = voice.clips.iter().map(|one| clip(&one.sha256, &one.transcript));
                (key(format!("stored {}", clips.collect::<String>())), self)
            }
            Self::Folder(voice) => {
                let (key, voice) = blocking(move || Ok((key(voice.stamp()), voice))).await?;
                (key, Self::Folder(voice))
            }
            embedding => (None, embedding),
        })
    }

    async fn decode(self, cloning: &Cloning) -> Result<DecodedVoice> {
        let lease = &mut *cloning.memory.lease();
        let open = if matches!(self, Self::Inline(_)) { Decoder::clip } else { Decoder::stored_clip };
        let material = match self {
            Self::Inline(material) => material,
            Self::Stored(store, voice) => store.material_within(voice, lease).await?,
            Self::Folder(voice) => {
                let (size, voice) = blocking(move || Ok((voice.size(), voice))).await?;
                lease.resize(size)?;
                blocking(move || voice.read()).await?
            }
        };
        material.decode(open, cloning.ignores_transcripts, lease).await
    }
}
