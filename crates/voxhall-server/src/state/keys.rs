//! API keys, and what belongs to each.

use std::sync::Arc;

use axum::http::StatusCode;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use voxhall_engine::Owner;
use voxhall_voices::Voices;

use crate::error::{ApiError, Result};
use crate::options::ApiKey;
use crate::state::Server;

/// A voice agent keeps its socket open while it listens.
const SOCKETS_PER_STREAM: usize = 8;

pub(crate) struct Key {
    /// Digests are all as long, so comparing them tells nothing of a key's length.
    digest: [u8; 32],
    pub name: String,
    pub is_admin: bool,
    voices: Arc<Voices>,
    streams: Quota,
    sockets: Quota,
}

struct Quota {
    what: &'static str,
    most: usize,
    free: Arc<Semaphore>,
}

impl Quota {
    fn new(what: &'static str, most: usize) -> Self {
        Self { what, most, free: Semaphore::new(most.min(Semaphore::MAX_PERMITS)).into() }
    }

    fn take(&self) -> Result<OwnedSemaphorePermit> {
        self.free.clone().try_acquire_owned().map_err(|_| {
            let message = format!("this API key's {} are limited to {} at a time", self.what, self.most);
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, message).with_code("rate_limit_exceeded")
        })
    }
}

impl Key {
    pub fn new(key: &ApiKey, voices: &Voices) -> Self {
        let digest: [u8; 32] = Sha256::digest(key.secret.trim()).into();
        let by_digest =
            || digest[..8].iter().fold("key-".to_owned(), |name, byte| format!("{name}{byte:02x}"));
        let name = key.name.clone().unwrap_or_else(by_digest);
        let most = key.streams.unwrap_or(usize::MAX);
        let streams = Quota::new("streams", most);
        let sockets = Quota::new("sockets", most.saturating_mul(SOCKETS_PER_STREAM));
        Self { digest, voices: voices.of_owner(&name).into(), name, is_admin: key.is_admin, streams, sockets }
    }
}

impl Server {
    /// The server as the holder of this secret sees it, or `None` if they lack a key that they need.
    pub(crate) fn as_seen_by(&self, secret: Option<Vec<u8>>) -> Option<Self> {
        if self.keys.is_empty() {
            return Some(self.clone());
        }
        let digest = Sha256::digest(secret?);
        // Every key is compared, wherever the match is.
        let matching = self.keys.iter().filter(|key| key.digest.ct_eq(&digest).into());
        let key = matching.fold(None, |_, key| Some(key))?;
        let mut seen = Self { voices: key.voices.clone(), key: Some(key.clone()), ..self.clone() };
        // With only one name among the keys, there is nobody to leave room for.
        let is_namesake = |other: &Arc<Key>| other.name.eq_ignore_ascii_case(&key.name);
        if !self.keys.iter().all(is_namesake) {
            seen.budgets.owner = self.keys.iter().position(is_namesake).map(Owner);
        }
        Some(seen)
    }

    /// Whether the caller may see the user's own voices.
    pub(crate) fn is_trusted(&self) -> bool {
        self.keys.is_empty() || self.key.is_some()
    }

    /// One of the key's streams, if there is a key.
    pub(crate) fn take_stream(&self) -> Result<Option<OwnedSemaphorePermit>> {
        self.key.as_ref().map(|key| key.streams.take()).transpose()
    }

    pub(crate) fn take_socket(&self) -> Result<Option<OwnedSemaphorePermit>> {
        self.key.as_ref().map(|key| key.sockets.take()).transpose()
    }
}
