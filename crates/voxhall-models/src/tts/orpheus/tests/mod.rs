mod official;
mod parity;
mod real_data;
mod streams;

use std::path::{Path, PathBuf};

use tempfile::TempDir;
use voxhall_engine::Request;
use voxhall_engine::model::{End, Family};
use voxhall_nn::{Backend, Precision};

use super::prompt::Framing;
use super::*;
use crate::autoregressive::{self, SpeechDriver};
use crate::options::LoadOptions;
use crate::testing::{clip, codes, encoded, render_ready, speak};

type Model = SpeechDriver<Orpheus>;
type Stream = autoregressive::Stream<Orpheus>;
type Carry = autoregressive::Carry<Vec<u32>>;

const TRANSCRIPT: &str = "A few words were said here.";

fn testdata() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/orpheus")
}

fn small_checkpoint() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    testing::write_small_orpheus(&testdata(), folder.path()).unwrap();
    folder
}

/// `folder` is that of the checkpoint, which holds the codec's.
fn settings(folder: &Path, backend: Backend, precision: Precision) -> LoadOptions {
    let codec = folder.join("snac").to_str().map(str::to_owned);
    LoadOptions { backend, codec, precision: Some(precision), max_streams: 8, ..LoadOptions::default() }
}

fn load(path: &Path, options: &LoadOptions) -> Model {
    load::load(path.to_str().unwrap(), options).unwrap()
}

fn open(model: &Model, request: &Request, carry: Option<Carry>) -> Stream {
    let mut options = request.options(0, None);
    options.unlisted_voice.clone_from(&request.voice);
    model.open(encoded(model, &request.text, &options).0, &options, carry).unwrap()
}

fn framing(model: &Model) -> &Framing {
    &model.backbone.network.framing
}

/// The prompt, then what has been said.
fn tokens(model: &Model, stream: &Stream) -> Vec<u32> {
    stream.sequence.rows().map(|row| framing(model).token_of(row)).collect()
}
