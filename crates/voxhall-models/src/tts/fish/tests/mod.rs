mod gguf;
mod official;
mod parity;
mod streams;

use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;
use voxhall_engine::Request;
use voxhall_engine::model::Family;
use voxhall_nn::{Backend, Precision};

use super::network::Fish;
use super::speech::Opening;
use super::*;
use crate::autoregressive::{self, ChatDriver, NONE, SpeechDriver};
use crate::options::LoadOptions;
use crate::testing::encoded;

type Model = SpeechDriver<Fish>;
type Stream = autoregressive::Stream<Fish>;
type Carry = autoregressive::Carry<Opening>;

fn testdata(variant: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/fish").join(variant)
}

fn small_checkpoint(variant: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    testing::write_small_fish(&testdata(variant), folder.path()).unwrap();
    folder
}

fn settings(backend: Backend, precision: Precision) -> LoadOptions {
    let kv_memory = Some(64 << 20);
    LoadOptions { backend, precision: Some(precision), max_streams: 8, kv_memory, ..LoadOptions::default() }
}

fn try_load(path: &Path, options: &LoadOptions) -> Result<Model> {
    load::load_speech(path.to_str().unwrap(), options)
}

fn load(path: &Path, options: &LoadOptions) -> Model {
    try_load(path, options).unwrap()
}

fn open(model: &Model, request: &Request, carry: Option<Carry>) -> Stream {
    let options = request.options(0, None);
    model.open(encoded(model, &request.text, &options).0, &options, carry).unwrap()
}
