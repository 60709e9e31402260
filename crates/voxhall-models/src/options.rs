//! How a model is to be loaded.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use anyhow::Result;
use voxhall_engine::Limits;
use voxhall_engine::model::{NoRoom, Placement};
use voxhall_nn::backend::Card;
use voxhall_nn::{Backend, Precision};

/// The most of a card's rated bandwidth that one stream may need. No kernel reaches the rating, and attention, the
/// codec and the gaps between launches take their share of a frame too.
const REAL_TIME_SHARE: f64 = 0.6;
/// In bytes a second, for a card that shares the host's memory and does not give its bandwidth. Few have more.
const INTEGRATED_BANDWIDTH: f64 = 200e9;

/// Piper stays on the CPU, whatever the backend. So do Kokoro and Whisper on Metal.
#[derive(Clone)]
#[non_exhaustive]
pub struct LoadOptions {
    pub backend: Backend,
    /// More cards, each of which gets a replica of any model that runs on a GPU.
    pub replicas: Vec<Backend>,
    /// `None` is int8 on a CPU. On a GPU it is bf16, or int8 where that would not fit or keep up with real time.
    pub precision: Option<Precision>,
    /// For a family whose codec is published apart: its repository, folder or file. `None` is the official one.
    pub codec: Option<String>,
    /// The Qwen3-ForcedAligner that times the words of Qwen3-ASR.
    pub aligner: Option<String>,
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
    /// For measuring speed: every segment opens with one of these silences, chosen by its seed, as real speech does.
    pub opening_silences: Vec<Duration>,
    /// Whether a model that a GPU cannot hold may take int8 or the CPU.
    pub(crate) may_make_do: bool,
    /// The most memory that a load has reckoned on, on any one device.
    pub(crate) claimed_bytes: Arc<AtomicUsize>,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self {
            backend: Backend::fastest(),
            replicas: Vec::new(),
            precision: None,
            codec: None,
            aligner: None,
            tokenizer: None,
            kokoro_voices: None,
            max_streams: Limits::default().max_streams,
            kv_memory: None,
            random_weights: false,
            frames: None,
            opening_silences: Vec::new(),
            may_make_do: true,
            claimed_bytes: Arc::default(),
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

    /// For Whisper and Kokoro, which a device speeds up only through graphs.
    pub(crate) fn graphs_or_host(&self) -> Backend {
        let is_portable = self.backend.accelerator().is_some() && self.backend.gpu().is_none();
        if is_portable { self.backend.host() } else { self.backend }
    }

    pub(crate) fn streams(&self) -> usize {
        self.max_streams.max(1)
    }

    /// Settles the default precision of a model that reads so many weights for each second of one stream's speech.
    pub(crate) fn in_real_time(&self, weights_per_second: f64) -> Self {
        let card = self.backend.gpu().map(|gpu| gpu.card());
        let is_slow =
            self.precision.is_none() && card.is_some_and(|card| !keeps_up_in_bf16(card, weights_per_second));
        if !is_slow {
            return self.clone();
        }
        tracing::info!(
            "bf16 would be too slow for real time on {}, so int8 is used",
            self.backend.device_name()
        );
        Self { precision: Some(Precision::Int8), ..self.clone() }
    }

    /// For a model that is quick enough on a CPU, where it runs if even a card that the user named has no room for it.
    pub(crate) fn or_on_cpu<T>(&self, load: impl Fn(&Self) -> Result<T>) -> Result<T> {
        Self { backend: self.backend.optional(), ..self.clone() }.with_fallback(load)
    }

    /// See [`Backend::with_fallback`]. A model that a GPU cannot hold is tried in int8, and then on the CPU, as far as
    /// the user has left those choices open.
    pub(crate) fn with_fallback<T>(&self, load: impl Fn(&Self) -> Result<T>) -> Result<T> {
        let attempt = |backend: Backend, precision| {
            backend.with_fallback(precision, |backend| load(&Self { backend, precision, ..self.clone() }))
        };
        let is_too_large =
            |error: &anyhow::Error| self.may_make_do && error.is::<NoRoom>() && self.backend.gpu().is_some();
        let mut loaded = attempt(self.backend, self.precision);
        if self.precision.is_none() && loaded.as_ref().is_err_and(is_too_large) {
            loaded = attempt(self.backend, Some(Precision::Int8)).inspect(|_| {
                tracing::warn!("bf16 does not fit on {}, so int8 is used", self.backend.device_name())
            });
        }
        match loaded {
            Err(error) if is_too_large(&error) => attempt(self.backend.or_host(error)?, self.precision),
            loaded => loaded,
        }
    }
}

fn keeps_up_in_bf16(card: &Card, weights_per_second: f64) -> bool {
    let bandwidth = card.bandwidth.or(card.is_integrated.then_some(INTEGRATED_BANDWIDTH));
    let needed = weights_per_second * Precision::Bf16.bytes() as f64;
    bandwidth.is_none_or(|bandwidth| needed <= REAL_TIME_SHARE * bandwidth)
}

/// Ask once the model has been loaded, since that can show a fault.
pub(crate) fn placement(backend: Backend) -> Placement {
    Placement::new(backend.device_name(), backend.name(), backend.fallback())
}

#[cfg(test)]
mod tests {
    use anyhow::ensure;
    use voxhall_nn::testing::simulator;

    use super::*;

    #[test]
    fn a_model_that_does_not_fit_takes_int8_and_then_the_cpu_unless_the_user_chose() {
        let load = |backend, precision, finest_that_fits: Option<Precision>| {
            let loaded =
                LoadOptions { backend, precision, ..LoadOptions::default() }.with_fallback(|options| {
                    let weights = options.precisions()?.weights;
                    ensure!(
                        options.backend.gpu().is_none() || Some(weights) <= finest_that_fits,
                        NoRoom { figures: "full".into(), lacking_bytes: 1, is_on_card: true }
                    );
                    Ok((options.backend.device_name(), weights, options.backend.fallback()))
                });
            loaded.ok()
        };
        let [int8, bf16] = [Precision::Int8, Precision::Bf16];
        assert_eq!(load(simulator(), None, Some(bf16)), Some(("simulator", bf16, None)));
        assert_eq!(load(simulator(), None, Some(int8)), Some(("simulator", int8, None)));
        assert_eq!(load(simulator(), Some(bf16), Some(int8)), None);
        assert_eq!(load(simulator(), None, None), None);
        assert_eq!(load(simulator().optional(), None, None), Some(("cpu", int8, Some("full".to_owned()))));
    }
}
