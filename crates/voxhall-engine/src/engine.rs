//! The handle that callers share. What it can be asked to do is in `tts` and `tasks`.

use std::sync::Arc;

use crate::api::names::find;
use crate::api::{Error, Limits, ModelInfo, ModelKind, Occupancy, Stats};
use crate::executor::{Executors, Preprocessor, worker_count};
use crate::model::{Device, Model, Placement};
use crate::registry::{ModelHandle, Registry, SpeechModel};
use crate::sync::lock;

/// Preparing a text takes a few hundredths of the time that speaking it does.
const WORKERS_PER_TEXT_THREAD: usize = 8;

/// Dropping the engine stops its threads and fails the requests in progress.
pub struct Engine {
    pub(crate) registry: Arc<Registry>,
    pub(crate) executors: Arc<Executors>,
    pub(crate) text_thread: Preprocessor,
}

impl Engine {
    /// Starts the threads. Call [`warm_up`](Self::warm_up) next if latency matters.
    pub fn start(models: Vec<Model>, limits: Limits) -> Result<Self, Error> {
        let engine = Self {
            registry: Arc::default(),
            executors: Executors::new(limits),
            text_thread: Preprocessor::new(worker_count().div_ceil(WORKERS_PER_TEXT_THREAD)),
        };
        engine.executors.start(&Device::CPU)?;
        models.into_iter().try_for_each(|model| engine.register(model))?;
        Ok(engine)
    }

    /// Adds a model, whose id must be new among those of its kind. The earliest speech model is the default, and
    /// the latest recogniser, aligner and chat model are those that are used.
    pub fn register(&self, model: Model) -> Result<(), Error> {
        self.start_executors(&model)?;
        self.registry.add(model, &self.executors)
    }

    /// Adds a model that only requests with its handle can use, so that its coming and going changes nothing for any
    /// other. It is freed with the last handle, once its requests have ended.
    pub fn register_private(&self, model: Model) -> Result<ModelHandle, Error> {
        self.start_executors(&model)?;
        self.registry.add_private(model, &self.executors)
    }

    fn start_executors(&self, model: &Model) -> Result<(), Error> {
        std::iter::once(model).chain(&model.replicas).try_for_each(|copy| self.executors.start(copy.device()))
    }

    /// Says whether there was such a model. It is freed once the requests that chose it have ended.
    pub fn remove(&self, kind: ModelKind, id: &str) -> bool {
        self.registry.remove(kind, id)
    }

    /// Those that speak, and are not private.
    pub fn models(&self) -> Vec<Arc<ModelInfo>> {
        self.registry.speech().iter().map(|model| model.info.clone()).collect()
    }

    /// The kind, id and place of every model and of each of its replicas, in the order that they were registered.
    pub fn placements(&self) -> Vec<(ModelKind, String, Placement)> {
        self.registry.placements()
    }

    /// The id of the speech model that has this id or alias, in any case.
    pub fn model_named(&self, name: &str) -> Result<String, Error> {
        let models = self.registry.speech();
        let name = name.trim();
        let ids = || models.iter().map(|model| &model.info.id);
        let has_alias =
            |model: &Arc<SpeechModel>| model.aliases.iter().any(|alias| alias.eq_ignore_ascii_case(name));
        let index = find(ids(), name).or_else(|| models.iter().position(has_alias));
        let index = index.ok_or_else(|| Error::unknown_model(name, "--model", ids().map(String::as_str)))?;
        Ok(models[index].info.id.clone())
    }

    pub fn limits(&self) -> &Limits {
        &self.executors.limits
    }

    pub fn occupancy(&self) -> Occupancy {
        self.executors.occupancy()
    }

    /// Of all speech models together, and of those that have been removed.
    pub fn stats(&self) -> Stats {
        let mut stats = lock(&self.registry.stats).clone();
        for pool in self.registry.all_speech().iter().map(SpeechModel::kv_use) {
            stats.kv.used += pool.used;
            stats.kv.total += pool.total;
        }
        stats
    }

    /// Each speech model's id and stats. A request counts for the model of its own voice.
    pub fn stats_by_model(&self) -> Vec<(String, Stats)> {
        let stats = |model: &Arc<SpeechModel>| Stats { kv: model.kv_use(), ..lock(&model.stats.own).clone() };
        self.registry.all_speech().iter().map(|model| (model.info.id.clone(), stats(model))).collect()
    }

    /// Whether a step has outlasted [`Limits::step_timeout`]. New requests are refused meanwhile.
    pub fn is_stuck(&self) -> bool {
        self.executors.is_stuck() || self.text_thread.is_stuck(self.limits().step_timeout)
    }

    pub(crate) fn ensure_running(&self) -> Result<(), Error> {
        if self.is_stuck() { Err(Error::Unavailable) } else { Ok(()) }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.executors.stop();
    }
}
