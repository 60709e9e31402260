mod gguf;
mod official;
mod parity;
mod streams;

use std::path::{Path, PathBuf};

use tempfile::TempDir;
use voxhall_engine::Request;
use voxhall_engine::model::Family;

use super::speech::{Carry, Stream};
use super::*;
use crate::nn::{Backend, Precision};

fn testdata(variant: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/fish").join(variant)
}

fn small_checkpoint(variant: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    write_small_checkpoint(&testdata(variant), folder.path()).unwrap();
    folder
}

fn settings(backend: Backend, precision: Precision) -> LoadOptions {
    let kv_memory = Some(64 << 20);
    LoadOptions { backend, precision: Some(precision), max_streams: 8, kv_memory, ..LoadOptions::default() }
}

fn try_load(path: &Path, options: &LoadOptions) -> Result<Fish> {
    Fish::new(load::load(path.to_str().unwrap(), options, false)?, options)
}

fn load(path: &Path, options: &LoadOptions) -> Fish {
    try_load(path, options).unwrap()
}

fn open(model: &Fish, request: &Request, carry: Option<Carry>) -> Stream {
    let options = request.options(0, None);
    model.open(model.prepare(&request.text, &options).unwrap().remove(0), &options, carry).unwrap()
}

fn speak(model: &Fish, stream: &mut Stream) -> Vec<f32> {
    while stream.end().is_none() {
        model.advance(&mut [stream]).unwrap();
    }
    let ready = model.progress(stream).ready;
    model.render(&mut [(stream, ready)]).unwrap().remove(0)
}
