//! How a model is to be loaded.

use std::path::PathBuf;

use anyhow::Result;
use voxhall_engine::Limits;
use voxhall_engine::model::Placement;
use voxhall_nn::{Backend, Precision};

/// Piper, Kokoro and Whisper stay on the CPU, whatever the backend.
#[derive(Clone)]
#[non_exhaustive]
pub struct LoadOptions {
    pub backend: Backend,
    /// `None` for the fastest.
    pub precision: Option<Precision>,
    /// For a family whose codec is published apart: its repository, folder or file. `None` is the official one.
    pub codec: Option<String>,
    /// A `tokenizer.json`, for a GGUF file that holds no vocabulary.
    pub tokenizer: Option<PathBuf>,
    /// A folder of Kokoro's voice files. `None` is those that come with the model.
    pub kokoro_voices: Option<PathBuf>,
    /// How many streams to keep state for.
    pub max_streams: usize,
    /// The size of the KV pool in bytes, or `None` for one that suits the machine.
    pub kv_memory: Option<usize>,
    /// For measuring speed: needs no weights, and makes noise.
    pub random_weights: bool,
    /// For measuring speed: every segment has just this many frames.
    pub frames: Option<usize>,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self {
            backend: Backend::fastest(),
            precision: None,
            codec: None,
            tokenizer: None,
            kokoro_voices: None,
            max_streams: Limits::default().max_streams,
            kv_memory: None,
            random_weights: false,
            frames: None,
        }
    }
}

/// What each part of a model is kept in.
#[derive(Clone, Copy)]
pub(crate) struct Precisions {
    pub weights: Precision,
    pub kv: Precision,
    pub codec: Precision,
}

impl LoadOptions {
    pub(crate) fn precisions(&self) -> Result<Precisions> {
        let weights = self.backend.precision(self.precision)?;
        // Eight bits are too few for either.
        let others = weights.max(Precision::Bf16);
        Ok(Precisions { weights, kv: others, codec: others })
    }

    pub(crate) fn streams(&self) -> usize {
        self.max_streams.max(1)
    }

    /// See [`Backend::with_fallback`].
    pub(crate) fn with_fallback<T>(&self, load: impl Fn(&Self) -> Result<T>) -> Result<T> {
        self.backend.with_fallback(|backend| load(&Self { backend, ..self.clone() }))
    }
}

pub(crate) fn placement(backend: Backend) -> Placement {
    let fallback = backend.fault().filter(|_| backend.gpu().is_none());
    Placement::new(backend.device_name(), backend.name(), fallback.cloned())
}
