//! Loads models into an engine, for every command that needs one.

use anyhow::{Context, Result, ensure};
use voxhall_engine::{Engine, Limits, Model};
use voxhall_models::Backend;

pub fn backend() -> Result<Backend> {
    match std::env::var("VOXHALL_KERNELS") {
        Ok(name) if !name.is_empty() => Backend::named(&name).context("VOXHALL_KERNELS"),
        _ => Ok(Backend::fastest()),
    }
}

pub fn engine(names: &[String], limits: Limits) -> Result<Engine> {
    let (backend, mut models) = (backend()?, Vec::<Model>::new());
    for name in names {
        let model = voxhall_models::load(name, backend)?;
        let id = &model.info().id;
        ensure!(models.iter().all(|other| other.info().id != *id), "two of the models are named {id}");
        models.push(model);
    }
    Ok(Engine::start(models, limits)?)
}

/// The runtime under a server. Its blocking threads encode audio, so there are about as many as cores.
pub fn runtime() -> Result<tokio::runtime::Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    Ok(builder.worker_threads(cores.div_ceil(4)).max_blocking_threads(2 * cores).enable_all().build()?)
}
