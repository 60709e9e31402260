//! The voices that a model has learnt, and those that wait their turn.

use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};

use lru::LruCache;
use parking_lot::Mutex;

/// A hash of what a voice is cloned from.
type Id = [u8; 32];

pub(crate) struct Lessons<V> {
    learnt: Mutex<LruCache<Id, Arc<V>>>,
    /// In order of arrival. Only the first is studied, since a half-learnt voice takes tens of megabytes,
    /// and each is forgotten when its last caller leaves.
    waiting: Mutex<Vec<(Id, Weak<V>)>>,
}

impl<V> Lessons<V> {
    pub fn new(voices: NonZeroUsize) -> Self {
        Self { learnt: Mutex::new(LruCache::sparse(voices)), waiting: Mutex::default() }
    }

    pub fn find(&self, id: &Id) -> Option<Arc<V>> {
        // In this order, a voice that is learnt meanwhile is not missed.
        let waiting = self
            .waiting
            .lock()
            .iter()
            .filter(|(other, _)| other == id)
            .find_map(|(_, voice)| voice.upgrade());
        waiting.or_else(|| self.learnt.lock().get(id).cloned())
    }

    pub fn enrol(&self, id: Id, voice: V) -> Arc<V> {
        let (voice, mut waiting) = (Arc::new(voice), self.waiting.lock());
        waiting.retain(|(_, voice)| voice.strong_count() > 0);
        waiting.push((id, Arc::downgrade(&voice)));
        voice
    }

    /// Gives a step to the first voice in line, which may be ahead of `wanted`. The step tells whether the
    /// voice is now learnt. One that fails loses its place.
    pub fn study<E>(&self, wanted: &V, step: impl FnOnce(&V) -> Result<bool, E>) -> Result<(), E> {
        let first = self.waiting.lock().iter().find_map(|(id, voice)| Some((*id, voice.upgrade()?)));
        let Some((id, voice)) = first else { return step(wanted).map(drop) };
        let outcome = step(&voice);
        if matches!(outcome, Ok(true)) {
            self.learnt.lock().put(id, voice.clone());
        }
        if !matches!(outcome, Ok(false)) {
            self.waiting.lock().retain(|(_, other)| other.as_ptr() != Arc::as_ptr(&voice));
        }
        outcome.map(drop)
    }
}
