//! Loads the models that requests ask for, one at a time, and unloads them when they are idle.
//!
//! They are private in the engine, so what one caller has loaded never changes how another's request is understood.

mod residents;
mod source;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, Semaphore, oneshot};
use voxhall_engine::model::{KnownModel, LoadError, Model};
use voxhall_engine::{Engine, ModelHandle, ModelKind};

use crate::blocking::blocking;
use crate::error::Result;
use residents::{Resident, Residents, Stay};
pub use source::{ModelSource, OnDemand, Report};

const SWEEP_INTERVAL: Duration = Duration::from_millis(500);
/// The waits between tries at fetching the usual recogniser.
const FIRST_RETRY: Duration = Duration::from_secs(30);
const LAST_RETRY: Duration = Duration::from_secs(3600);
const MOST_PULLS: usize = 4;

type Load = Shared<BoxFuture<'static, Result<ModelHandle, LoadError>>>;

pub(crate) struct Loader {
    pub settings: OnDemand,
    pub pulls: Arc<Semaphore>,
    engine: Arc<OnceLock<Engine>>,
    state: Mutex<State>,
    /// Held through a load or an unload, so that each finds the memory as the last has left it.
    turn: tokio::sync::Mutex<()>,
    /// Held through a look at the disk, with the time at which the last began.
    scanning: tokio::sync::Mutex<Option<Instant>>,
    /// Held while the usual recogniser is being fetched.
    fetching: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct State {
    residents: Residents,
    /// By name.
    loads: HashMap<String, Load>,
    /// As it was last seen.
    on_disk: Vec<KnownModel>,
}

impl Loader {
    pub fn new(settings: OnDemand, engine: Arc<OnceLock<Engine>>) -> Self {
        let (state, turn, scanning, fetching) = Default::default();
        Self { settings, pulls: Semaphore::new(MOST_PULLS).into(), engine, state, turn, scanning, fetching }
    }

    /// What requests may ask for, as it was last seen: what an admin has loaded, and then what is on disk.
    pub fn offered(&self) -> Vec<KnownModel> {
        let state = self.state.lock();
        let kept = state.residents.iter().filter(|resident| resident.stay == Stay::UntilUnloaded);
        let mut all: Vec<_> = kept.map(|resident| resident.known.clone()).collect();
        for known in state.on_disk.iter().filter(|_| self.settings.offers_disk) {
            if all.iter().all(|other| other.id() != known.id()) {
                all.push(known.clone());
            }
        }
        all
    }

    /// Callers who come during one look share the next.
    pub async fn scan(&self) -> Result<()> {
        let (arrived, mut began) = (Instant::now(), self.scanning.lock().await);
        if began.is_none_or(|began| began < arrived) {
            let (now, source) = (Instant::now(), self.settings.source.clone());
            let on_disk = blocking(move || source.on_disk()).await?;
            (self.state.lock().on_disk, *began) = (on_disk, Some(now));
        }
        Ok(())
    }

    pub fn is_loaded(&self, known: &KnownModel) -> bool {
        self.state.lock().residents.iter().any(|resident| resident.known.name == known.name)
    }

    /// `None` unless it is loaded.
    pub fn lend(&self, known: &KnownModel) -> Option<ModelHandle> {
        self.state.lock().residents.lend(&known.name)
    }

    pub async fn await_recogniser(&self) {
        drop(self.fetching.lock().await);
    }

    /// Fetches the usual recogniser, so that no request has to.
    pub fn fetch_recogniser(&self) {
        let (Some(name), Ok(guard)) =
            (self.settings.recogniser.clone(), self.fetching.clone().try_lock_owned())
        else {
            return;
        };
        let (source, fetching) = (self.settings.source.clone(), self.fetching.clone());
        let pull = move |name: &str, _guard: OwnedMutexGuard<()>| source.pull(name, Box::new(|_, _, _| {}));
        drop(on_own_thread(move || {
            let Err(cause) = pull(&name, guard) else { return };
            tracing::warn!(
                "nothing can be transcribed until a later try or `voxhall pull {name}` works: {cause}"
            );
            // The network may have come up after the server.
            for wait in std::iter::successors(Some(FIRST_RETRY), |wait| Some(LAST_RETRY.min(*wait * 2))) {
                std::thread::sleep(wait);
                if pull(&name, fetching.clone().blocking_lock_owned()).is_ok() {
                    break;
                }
            }
        }));
    }

    pub fn is_fetching_recogniser(&self) -> bool {
        self.fetching.try_lock().is_err()
    }

    pub async fn keep_sweeping(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.sweep().await;
        }
    }

    async fn sweep(&self) {
        // A load may take minutes, through which use must still be noticed.
        let turn = self.turn.try_lock();
        let patience = if turn.is_ok() { self.settings.unload_after } else { Duration::MAX };
        let expired = self.state.lock().residents.take_expired(patience);
        if !expired.is_empty() {
            let source = self.settings.source.clone();
            on_own_thread(move || free(expired, &*source)).await;
        }
    }

    /// Says whether it has gone already, or gives `None` if it was not there.
    pub async fn unload(&self, name: &str) -> Option<bool> {
        self.state.lock().residents.find(|known| known.is_named(name))?.stay = Stay::Leaving;
        self.sweep().await;
        Some(self.state.lock().residents.find(|known| known.is_named(name)).is_none())
    }

    fn load_making_room(&self, name: &str) -> Result<(Model, usize), LoadError> {
        let source = &*self.settings.source;
        loop {
            let shortage = match source.load(name, false) {
                Err(LoadError::NoRoom(shortage)) => shortage,
                outcome => return outcome,
            };
            let idle = self.state.lock().residents.take_for(&shortage);
            match idle {
                Some(resident) => free(vec![resident], source),
                None if shortage.is_on_card => return source.load(name, true),
                None => return Err(LoadError::NoRoom(shortage)),
            }
        }
    }

    fn load_now(&self, mut known: KnownModel) -> Result<ModelHandle, LoadError> {
        let engine =
            self.engine.get().ok_or_else(|| LoadError::Failed("the server is starting".to_owned()))?;
        let started = Instant::now();
        let (model, bytes) = self.load_making_room(&known.name)?;
        if ![ModelKind::Speech, ModelKind::Recogniser].contains(&model.kind()) {
            return Err(LoadError::Failed(
                "only a model that speaks or listens can be loaded now".to_owned(),
            ));
        }
        let model = engine.register_private(model).map_err(|error| LoadError::Failed(error.to_string()))?;
        (known.kind, known.info) = (model.kind(), model.info());
        tracing::info!("loaded {} in {:.1} s", known.name, started.elapsed().as_secs_f64());
        self.state.lock().residents.add(known, model.clone(), bytes);
        Ok(model)
    }

    /// Callers share a load, which goes on if they all leave.
    pub async fn acquire(self: &Arc<Self>, known: KnownModel) -> Result<ModelHandle, LoadError> {
        let load = {
            let mut state = self.state.lock();
            if let Some(model) = state.residents.lend(&known.name) {
                return Ok(model);
            }
            let start = || {
                let task = tokio::spawn(self.clone().load(known.clone()));
                task.map(|joined| joined.unwrap_or_else(|_| Err(panicked()))).boxed().shared()
            };
            state.loads.entry(known.name.clone()).or_insert_with(start).clone()
        };
        load.await
    }

    async fn load(self: Arc<Self>, known: KnownModel) -> Result<ModelHandle, LoadError> {
        let (_turn, name, own) = (self.turn.lock().await, known.name.clone(), self.clone());
        let load = move || {
            let outcome = own.load_now(known);
            own.settings.source.release_memory();
            outcome
        };
        let outcome = on_own_thread(load).await.unwrap_or_else(|| Err(panicked()));
        self.state.lock().loads.remove(&name);
        outcome.inspect_err(|error| tracing::warn!("{name} was not loaded: {error}"))
    }

    /// For an admin, whose name may be a path. The model stays until it is unloaded. Gives its id.
    pub async fn load_to_keep(self: &Arc<Self>, name: &str) -> Result<Result<String, LoadError>> {
        self.scan().await?;
        let known = {
            let state = self.state.lock();
            let mut all = state.residents.iter().map(|resident| &resident.known).chain(&state.on_disk);
            all.find(|known| known.is_named(name)).cloned()
        };
        let known = known.unwrap_or_else(|| KnownModel::named(name, ModelKind::Speech));
        let name = known.name.clone();
        Ok(self.acquire(known).await.map(|model| {
            if let Some(resident) = self.state.lock().residents.find(|known| known.name == name) {
                resident.stay = Stay::UntilUnloaded;
            }
            model.id().to_owned()
        }))
    }
}

fn free(residents: Vec<Resident>, source: &dyn ModelSource) {
    let names: Vec<_> = residents.into_iter().map(|resident| resident.known.name).collect();
    source.release_memory();
    names.iter().for_each(|name| tracing::info!("unloaded {name}"));
}

fn panicked() -> LoadError {
    LoadError::Failed("it panicked".to_owned())
}

/// The runtime's blocking threads are few, and encode audio. `work` starts at once, and gives `None` if it panics.
pub(crate) fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Option<T>> {
    let (sender, result) = oneshot::channel();
    drop(std::thread::Builder::new().name("voxhall-models".to_owned()).spawn(|| sender.send(work()).is_ok()));
    result.map(Result::ok)
}
