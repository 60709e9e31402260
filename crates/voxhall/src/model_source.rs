//! Gives the server the models in the hub's cache.

use voxhall_engine::ModelKind;
use voxhall_engine::model::{KnownModel, LoadError, Model};
use voxhall_models::{Download, LoadOptions};
use voxhall_server::{ModelSource, Report};

use crate::startup::Loading;

/// Beside a busy thread of the usual priority, this gets a tenth of a core.
#[cfg(target_os = "linux")]
const NICENESS: i32 = 10;
const SMALLEST_PURGE_KIB: std::ffi::c_long = 64;

pub struct HubCache {
    pub loading: Loading,
    pub limits: voxhall_engine::Limits,
}

impl ModelSource for HubCache {
    fn on_disk(&self) -> Vec<KnownModel> {
        voxhall_models::models_on_disk(&self.loading.sources())
    }

    fn to_pull(&self, kind: ModelKind, name: &str) -> Option<String> {
        voxhall_models::model_to_pull(kind, name)
    }

    fn pull(&self, name: &str, report: Box<Report>) -> Result<(), String> {
        let report = move |Download { file, bytes, total }: Download| report(file, bytes, total);
        let pulled = voxhall_models::pull_reporting(name, &self.loading.sources(), Box::new(report));
        pulled.map(drop).map_err(|error| format!("{error:#}"))
    }

    /// On threads of its own, which take the time that listeners leave.
    fn load(&self, name: &str, last_resort: bool) -> Result<(Model, usize), LoadError> {
        let failed = |error: anyhow::Error| LoadError::Failed(format!("{error:#}"));
        let options: LoadOptions = self.loading.options(&self.limits).map_err(failed)?;
        voxhall_text::start_espeak();
        let load = || {
            voxhall_models::load_from_disk(name, &options, last_resort)
                .inspect(|(model, _)| model.warm_up_text())
        };
        let run = |thread: rayon::ThreadBuilder| {
            lower_priority();
            thread.run();
        };
        let pool = rayon::ThreadPoolBuilder::new().thread_name(|index| format!("voxhall-load-{index}"));
        pool.build_scoped(run, |pool| pool.install(load)).map_err(|error| failed(error.into()))?
    }

    fn release_memory(&self) {
        // It usually gives back only whole huge pages, and a model leaves much in pieces.
        let option = mimalloc::sys::mi_option_arena_purge_min_size;
        mimalloc::option_set(option, SMALLEST_PURGE_KIB);
        mimalloc::collect(true);
        mimalloc::option_set(option, 0);
    }
}

/// Only on Linux does each thread have its own.
fn lower_priority() {
    #[cfg(target_os = "linux")]
    let _refused = rustix::process::nice(NICENESS);
}
