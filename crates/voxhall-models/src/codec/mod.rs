//! Codecs: speech as frames of codes, and back.

pub(crate) mod fish;
pub(crate) mod snac;
mod worker;

use std::sync::Arc;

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
    loaded: Mutex<Option<Arc<T>>>,
}

impl<T> OnDemand<T> {
    pub fn new(load: impl Fn() -> Result<T> + Send + Sync + 'static) -> Self {
        Self { load: Box::new(load), loaded: Mutex::default() }
    }

    pub fn loaded(weights: T) -> Self {
        Self { load: Box::new(|| anyhow::bail!("it is loaded already")), loaded: Some(weights.into()).into() }
    }

    pub fn get(&self) -> Result<Arc<T>> {
        let mut loaded = self.loaded.lock();
        let weights = loaded.take().map_or_else(|| (self.load)().map(Arc::new), Ok)?;
        Ok(loaded.insert(weights).clone())
    }
}
