//! Turns the spoken parts of a conversation into text.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;

use lru::LruCache;
use parking_lot::Mutex;
use voxhall_engine::{CodecHandle, Codes, Message, Part, Role, TranscriptionRequest};

use crate::error::{ApiError, Result};
use crate::state::Server;

/// Each has at most the words of five minutes.
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// The most speech in a conversation that is not yet known as text.
const LONGEST_SECONDS: f64 = 1800.0;

/// Clients send the whole history with each question, and every turn need be transcribed only once.
pub(crate) struct TranscriptCache {
    /// Its secret key keeps one caller from finding codes that pass for another's.
    hasher: RandomState,
    known: Mutex<LruCache<u64, String>>,
}

impl Default for TranscriptCache {
    fn default() -> Self {
        Self { hasher: RandomState::new(), known: Mutex::new(LruCache::sparse(REMEMBERED)) }
    }
}

impl TranscriptCache {
    fn key(&self, codec: &CodecHandle, codes: &Codes) -> u64 {
        self.hasher.hash_one((codec.model(), codes))
    }
}

impl Server {
    pub(super) async fn transcribe_messages(
        &self,
        codec: &CodecHandle,
        messages: &mut [Message],
        cache: &TranscriptCache,
    ) -> Result<()> {
        messages.iter_mut().for_each(drop_what_adds_no_words);
        let is_new = |codes: &&Codes| !cache.known.lock().contains(&cache.key(codec, codes));
        let new = messages.iter().flat_map(Message::codes).filter(is_new);
        if new.map(|codes| codec.info().seconds(codes)).sum::<f64>() > LONGEST_SECONDS {
            let message = format!("the messages hold more than {LONGEST_SECONDS} s of speech to transcribe");
            return Err(ApiError::invalid("messages", message));
        }
        for message in messages.iter_mut().filter(|message| message.codes().next().is_some()) {
            let mut texts = Vec::new();
            for part in std::mem::take(&mut message.parts) {
                texts.push(match part {
                    Part::Text(text) => text,
                    Part::Codes(codes) => self.transcribe_codes(codec, codes, cache).await?,
                });
            }
            message.push(Part::Text(texts.join(" ")));
        }
        Ok(())
    }

    async fn transcribe_codes(
        &self,
        codec: &CodecHandle,
        codes: Codes,
        cache: &TranscriptCache,
    ) -> Result<String> {
        let key = cache.key(codec, &codes);
        if let Some(text) = cache.known.lock().get(&key) {
            return Ok(text.clone());
        }
        let (mut clips, lease) =
            self.decode_codes("messages", codec, vec![codes], TranscriptionRequest::RATE).await?;
        // The recogniser's lease is the smaller, and must not be refused for the sake of this one.
        drop(lease);
        let request = TranscriptionRequest::new(clips.pop().unwrap_or_default(), TranscriptionRequest::RATE);
        let text = self.transcribe(request).await?.text.trim().to_owned();
        cache.known.lock().put(key, text.clone());
        Ok(text)
    }
}

/// An assistant's speech repeats its text, and the system's is a sample of a voice.
fn drop_what_adds_no_words(message: &mut Message) {
    if message.role == Role::System || message.role == Role::Assistant && !message.text().trim().is_empty() {
        message.parts.retain(|part| matches!(part, Part::Text(_)));
    }
}
