//! Fish Speech 1.5, S2-pro and fish-agent: a slow transformer along time, and a fast one along each frame.

mod agent;
mod cloning;
mod codec;
mod config;
mod files;
mod load;
mod prompt;
mod sample;
mod speech;
mod take;
mod talker;
#[cfg(test)]
mod tests;

use anyhow::Result;
use voxhall_engine::model::{Codec, Model, Worker};
use voxhall_engine::{Answer, Chat};

use crate::{LoadOptions, coder};
use agent::Agent;
pub use sample::write_small_checkpoint;
use speech::Fish;

pub(crate) const LOADER: crate::Loader = crate::Loader {
    recognises: |name| files::locate(name).is_some(),
    fetch: files::fetch,
    load: |name, options| {
        let fish = Fish::new(load::load(name, options, false)?, options)?;
        let codec = coder::codec(fish.codec.clone());
        Ok(Model::new(fish).with_codec(codec))
    },
    embed: None,
};

pub(crate) fn load_agent(
    name: &str,
    options: &LoadOptions,
) -> Result<(impl Worker<Input = Chat, Output = Answer>, Codec)> {
    let load::Loaded { talker, codec, context, .. } = load::load(name, options, true)?;
    Ok((Agent { talker, context }, coder::codec(codec)))
}
