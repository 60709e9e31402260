//! Fish Speech 1.5, S2-pro and fish-agent: a slow transformer along time, and a fast one along each frame.

mod agent;
mod config;
mod files;
mod load;
mod network;
mod prompt;
mod speech;
#[cfg(feature = "testing")]
pub(crate) mod testing;
#[cfg(test)]
mod tests;

use crate::source::Loader;
pub(crate) use load::load_agent;

pub(crate) const LOADER: Loader = Loader {
    recognises: |name| files::locate(name).is_some(),
    fetch: files::fetch,
    load: |name, options| Ok(load::load_speech(name, options)?.into_model()),
    describe: |name, _| load::describe(name),
    embed: None,
    runs_on_gpu: true,
};
