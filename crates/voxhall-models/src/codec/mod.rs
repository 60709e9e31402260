//! Codecs: speech as frames of codes, and back.

pub(crate) mod fish;
pub(crate) mod snac;
mod worker;

use std::sync::{Arc, OnceLock, Weak};

use anyhow::Result;
use parking_lot::Mutex;
use voxhall_engine::CodecInfo;
use voxhall_engine::model::Cost;
use voxhall_nn::conv_stream::CodecDecoder;

/// From samples to codes, on the CPU, in steps of about 25 ms. All codes are frame-major.
pub(crate) trait Encoder: Send + Sync + 'static {
    /// A clip that is partly encoded. Dropping it returns what it leased.
    type State: Send + 'static;

    /// It may be slow, and leases nothing. There is at least one sample.
    fn start(&self, samples: Vec<f32>) -> Result<Self::State>;

    /// Leases what a caller's clip needs, or gives false if it must wait. A voice's clip does not ask, so there must
    /// always be room for one more.
    fn admit(&self, _state: &mut Self::State) -> Result<bool> {
        Ok(true)
    }

    /// Takes a step of each clip, and gives all the codes of those that it has finished.
    fn step(&self, states: &mut [&mut Self::State]) -> Result<Vec<Option<Vec<u32>>>>;
}

pub(crate) struct Codec<E> {
    pub info: CodecInfo,
    pub decoder: CodecDecoder,
    pub encoder: OnDemand<E>,
    /// `own` is for each frame.
    pub decode_cost: Cost,
    /// For a step of one clip.
    pub encode_cost: Cost,
}

/// Weights that only some callers need, loaded for the first of them. A load that fails is tried again.
pub(crate) struct OnDemand<T> {
    load: Box<dyn Fn() -> Result<T> + Send + Sync>,
    in_use: Mutex<Weak<T>>,
    /// `None` if they go when their last user is done.
    kept: Option<OnceLock<Arc<T>>>,
}

impl<T> OnDemand<T> {
    pub fn new(load: impl Fn() -> Result<T> + Send + Sync + 'static) -> Self {
        Self { load: Box::new(load), in_use: Mutex::default(), kept: Some(OnceLock::new()) }
    }

    /// From now on they are in memory only while someone holds them.
    pub fn stop_keeping(&mut self) {
        self.kept = None;
    }

    /// Spares the first caller the wait, unless they would not be kept.
    pub fn preload(&self) -> Result<()> {
        self.kept.as_ref().map_or(Ok(()), |_| self.get().map(drop))
    }

    pub fn get(&self) -> Result<Arc<T>> {
        let mut in_use = self.in_use.lock();
        let weights = in_use.upgrade().map_or_else(|| (self.load)().map(Arc::new), Ok)?;
        *in_use = Arc::downgrade(&weights);
        if let Some(kept) = &self.kept {
            kept.get_or_init(|| weights.clone());
        }
        Ok(weights)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn weights_that_are_not_kept_are_shared_while_held_and_then_loaded_again() {
        let loads = AtomicUsize::new(0);
        let mut weights = OnDemand::new(move || Ok(loads.fetch_add(1, Ordering::Relaxed)));
        weights.preload().unwrap();
        assert_eq!(*weights.get().unwrap(), 0);
        weights.stop_keeping();
        weights.preload().unwrap();
        let held = weights.get().unwrap();
        assert_eq!([*held, *weights.get().unwrap()], [1, 1]);
        drop(held);
        assert_eq!(*weights.get().unwrap(), 2);
    }
}
