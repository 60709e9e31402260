//! Speech models, the layers they share, and how their files are found.

mod hub;
mod nn;
mod noise;
mod onnx;
mod piper;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use voxhall_engine::Model;

pub use nn::Backend;

/// The model used when none is named.
pub const DEFAULT_MODEL: &str = "en_US-ljspeech-medium";

/// How one family recognises, fetches and loads its models.
struct Loader {
    recognises: fn(&str) -> bool,
    fetch: fn(&str) -> Result<PathBuf>,
    load: fn(&Path, Backend) -> Result<Model>,
}

const LOADERS: &[Loader] = &[piper::LOADER];

/// Makes sure that a model's files are on this machine, and returns where. `name` is a short name, a
/// folder or a file.
pub fn pull(name: &str) -> Result<PathBuf> {
    (loader(name)?.fetch)(name)
}

/// Loads a model, downloading it first if need be.
pub fn load(name: &str, backend: Backend) -> Result<Model> {
    let loader = loader(name)?;
    let path = (loader.fetch)(name)?;
    (loader.load)(&path, backend).with_context(|| format!("cannot load {}", path.display()))
}

fn loader(name: &str) -> Result<&'static Loader> {
    LOADERS.iter().find(|loader| (loader.recognises)(name)).with_context(|| {
        format!(
            "{name:?} is not a model; give the name of a Piper voice, such as {DEFAULT_MODEL}, \
             its .onnx file, or a folder that holds one"
        )
    })
}
