//! What the families' tests share.

use std::collections::BTreeSet;
use std::path::Path;

use voxhall_engine::{Clip, Reference, Source};

use crate::checkpoint::Manifest;
use crate::files::Files;
use crate::noise::Noise;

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
pub fn clip(len: usize, transcript: Option<&str>) -> Reference {
    let sample = |index: usize| {
        let at = index as f64;
        let tone = 0.5 * (at * 0.05 + 300.0 * (at * 0.0002).sin()).sin() * (at * 0.0007).sin();
        (tone + f64::from(0.1 * (Noise::new(1).uniform(index) - 0.5))) as f32
    };
    Reference::new(Source::Clips(vec![Clip::new(
        (0..len).map(sample).collect(),
        24_000,
        transcript.map(Into::into),
    )]))
}
