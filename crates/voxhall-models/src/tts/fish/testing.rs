//! Small checkpoints of random weights, in the official layouts.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use voxhall_nn::testing::{write_random_pickle, write_random_renamed};

use super::config::{Config, S2_TYPE};
use super::files::{DAC, FIREFLY, PICKLE, RANKS, SETTINGS, VOCABULARY, WEIGHTS};
use crate::codec::fish::{Dac, Design, Firefly};
use crate::source::files::read_json;

/// Copies the settings of one of the small checkpoints in `testdata`, and adds random weights.
pub fn write_small_fish(source: &Path, folder: &Path) -> Result<()> {
    for file in [SETTINGS, RANKS, VOCABULARY].into_iter().filter(|file| source.join(file).exists()) {
        std::fs::copy(source.join(file), folder.join(file))?;
    }
    let settings = read_json(&folder.join(SETTINGS))?;
    let config = Config::from_json(&settings)?;
    write_random_pickle(
        &small_codec(config.is_s2).manifest(),
        &folder.join(if config.is_s2 { DAC } else { FIREFLY }),
    )?;
    let manifest = config.manifest();
    if settings["model_type"] != S2_TYPE {
        return write_random_pickle(&manifest, &folder.join(PICKLE));
    }
    let shard =
        |name: &str| format!("model-0000{}-of-00002.safetensors", 1 + u8::from(name.starts_with("audio")));
    for file in ["text", "audio"].map(shard) {
        write_random_renamed(&manifest, &folder.join(&file), |name| {
            Some(s2_name(name)).filter(|name| shard(name) == file)
        })?;
    }
    let places: BTreeMap<_, _> =
        manifest.iter().map(|(name, _)| (s2_name(name), shard(&s2_name(name)))).collect();
    Ok(std::fs::write(
        folder.join(format!("{WEIGHTS}.index.json")),
        json!({"weight_map": places}).to_string(),
    )?)
}

/// The same as in `tools/shared/weights/fish_checkpoint.py`.
pub(super) fn small_codec(is_s2: bool) -> Design {
    let codebooks = [vec![64], vec![16; 9]].concat();
    match is_s2 {
        true => Design::Dac(Dac {
            encoder_width: 8,
            decoder_width: 128,
            layers: [2, 2],
            codebooks,
            code_width: 8,
        }),
        false => Design::Firefly(Firefly { stages: [(16, 1), (24, 2), (32, 2), (64, 1)], channels: 128 }),
    }
}

/// What S2's files call a tensor of the manifest.
fn s2_name(name: &str) -> String {
    match name.strip_prefix("fast_").or(name.starts_with("codebook_").then_some(name)) {
        Some(rest) => format!("audio_decoder.{rest}"),
        None => format!("text_model.model.{name}"),
    }
}
