//! What the families' tests share.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;
use voxhall_engine::{Clip, Due, Reference, Source, Worker};

use crate::checkpoint::Manifest;
use crate::files::Files;
use crate::noise::Noise;

pub const SMOLLM: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// What transformers answers, as recorded by `tools/smollm_goldens.py`.
#[derive(Deserialize)]
pub struct SmolLmGolden {
    pub prompt: String,
    pub answer: String,
    pub tokens: usize,
}

impl SmolLmGolden {
    pub fn all() -> Vec<Self> {
        serde_json::from_str(include_str!("../testdata/smollm2.json")).unwrap()
    }
}

/// Takes all the inputs to their ends, in batches as large as they can be.
pub fn work_through<W: Worker>(
    worker: &W,
    inputs: impl IntoIterator<Item = W::Input>,
) -> Vec<(W::Task, Vec<W::Output>)> {
    let mut tasks: Vec<_> =
        inputs.into_iter().map(|input| (worker.prepare(input).unwrap(), Vec::new())).collect();
    loop {
        let mut due = Vec::new();
        for (task, outputs) in &mut tasks {
            loop {
                match worker.poll(task).unwrap() {
                    Due::Output(output) => outputs.push(output),
                    Due::Step { kind, .. } => break due.push((kind, task)),
                    Due::Crowded | Due::Done => break,
                }
            }
        }
        let Some(lowest) = due.iter().map(|(kind, _)| *kind).min() else { return tasks };
        let mut batch: Vec<_> =
            due.into_iter().filter(|(kind, _)| *kind == lowest).map(|(_, task)| task).collect();
        worker.step(lowest, &mut batch).unwrap();
    }
}

/// The folder of facts about an official checkpoint.
pub fn official(name: &str) -> Option<Files> {
    let folder =
        std::env::var_os("VOXHALL_TEST_DATA").map(|data| Path::new(&data).join("checkpoints").join(name));
    folder.is_none().then(|| eprintln!("skipped: VOXHALL_TEST_DATA is not set"));
    folder.map(Files::Folder)
}

pub fn listed_tensors(official: &Files, file: &str) -> BTreeSet<String> {
    std::fs::read_to_string(official.get(file).unwrap()).unwrap().lines().skip(1).map(str::to_owned).collect()
}

pub fn tensor_rows(manifest: &Manifest) -> BTreeSet<String> {
    let row = |(name, shape): (&str, &[usize])| {
        let shape: Vec<_> = shape.iter().map(usize::to_string).collect();
        format!("{name}\t{:?}\t{}", manifest.dtype, shape.join("x"))
    };
    manifest.iter().map(row).collect()
}

/// The same as in `tools/noise.py`: a gliding tone in bursts, over noise.
pub fn glide(len: usize) -> Vec<f32> {
    let sample = |index: usize| {
        let at = index as f64;
        let tone = 0.5 * (at * 0.05 + 300.0 * (at * 0.0002).sin()).sin() * (at * 0.0007).sin();
        (tone + f64::from(0.1 * (Noise::new(1).uniform(index) - 0.5))) as f32
    };
    (0..len).map(sample).collect()
}

pub fn clip(len: usize, transcript: Option<&str>) -> Reference {
    Reference::new(Source::Clips(vec![Clip::new(glide(len), 24_000, transcript.map(Into::into))]))
}
