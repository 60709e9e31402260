mod mimi;
mod official;
mod parity;
mod streams;

use std::path::{Path, PathBuf};

use tempfile::TempDir;
use voxhall_engine::Request;
use voxhall_engine::model::{End, Family};
use voxhall_nn::{Backend, Noise, Precision};

use super::*;
use crate::autoregressive::{self, SpeechDriver};
use crate::options::LoadOptions;
use crate::source::files::Files;
use crate::testing::{clip, codes, decode, encoded, render_ready, speak};

type Model = SpeechDriver<Qwen3>;
type Stream = autoregressive::Stream<Qwen3>;
type Carry = autoregressive::Carry<Option<Arc<Voice>>>;

const CLIP_SAMPLES: usize = 243_861;

fn testdata(variant: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/qwen3").join(variant)
}

fn small_checkpoint(variant: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    testing::write_small_qwen3(&testdata(variant), folder.path()).unwrap();
    folder
}

fn settings(backend: Backend, precision: Precision) -> LoadOptions {
    LoadOptions {
        backend,
        precision: Some(precision),
        max_streams: 8,
        kv_memory: Some(32 << 20),
        ..LoadOptions::default()
    }
}

fn load(folder: &Path, options: &LoadOptions) -> Model {
    load::load(&Files::Folder(folder.to_owned()), options).unwrap()
}

fn options(model: &Model, request: &Request) -> Options {
    let voice = model.info.voices.iter().position(|name| Some(name) == request.voice.as_ref());
    let language =
        model.info.languages.iter().position(|language| Some(&language.name) == request.language.as_ref());
    request.options(voice.unwrap_or(0), language)
}

fn open(model: &Model, request: &Request, carry: Option<Carry>) -> Stream {
    let options = options(model, request);
    model.open(encoded(model, &request.text, &options).0, &options, carry).unwrap()
}
