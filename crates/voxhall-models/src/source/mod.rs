//! Where models come from: names, folders, the hub and ONNX files.

pub(crate) mod files;
pub(crate) mod hub;
pub(crate) mod onnx;

use std::path::PathBuf;

use anyhow::Result;
use voxhall_engine::model::Model;
use voxhall_engine::{Clip, ModelInfo};
use voxhall_nn::Backend;

use crate::options::LoadOptions;

type Embed = fn(&str, Backend, &[Clip]) -> Result<Vec<f32>>;

/// How one family recognises, fetches and loads its models, each by the name that the user gave.
pub(crate) struct Loader {
    pub recognises: fn(&str) -> bool,
    pub fetch: fn(&str, &LoadOptions) -> Result<PathBuf>,
    pub load: fn(&str, &LoadOptions) -> Result<Model>,
    /// Its id, voices, languages and what it can be asked for, without its weights.
    pub describe: fn(&str, &LoadOptions) -> Result<ModelInfo>,
    pub embed: Option<Embed>,
    pub runs_on_gpu: bool,
}
