//! Shares the pages at the start of a prompt between the streams that have it in common.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use sha2::{Digest, Sha256};

use super::{BlockTable, Lease, PAGE};

/// Names a page by everything from the start of its prompt to its own end. The hash is cryptographic, so
/// that no caller can arrange to be given another's voice.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct PrefixKey(pub [u8; 32]);

impl PrefixKey {
    /// One for each whole page of a prompt that follows this key. Each position has `width` numbers.
    pub fn chain(self, values: &[u32], width: usize) -> Vec<Self> {
        let name = |key: &mut Self, page: &[u32]| {
            key.0 =
                Sha256::new().chain_update(key.0).chain_update(bytemuck::cast_slice(page)).finalize().into();
            Some(*key)
        };
        values.chunks_exact(PAGE * width).scan(self, name).collect()
    }
}

pub struct PrefixCache(LruCache<PrefixKey, Arc<Lease>>);

impl PrefixCache {
    pub fn new(pages: NonZeroUsize) -> Self {
        Self(LruCache::sparse(pages))
    }

    /// The pages for as many of the first keys as are known.
    pub fn find(&mut self, keys: &[PrefixKey]) -> BlockTable {
        keys.iter().map_while(|key| self.0.get(key).cloned()).collect()
    }

    /// The pages must be full. The last go in first, since they are useless without those before.
    pub fn add(&mut self, keys: &[PrefixKey], pages: &BlockTable) {
        keys.iter().zip(pages).rev().for_each(|(key, page)| drop(self.0.put(*key, page.clone())));
    }
}
