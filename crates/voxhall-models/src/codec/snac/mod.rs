//! SNAC, a codec with codes at three rates. It is not causal, so its audio trails its codes by a little.

mod config;
mod decoder;
mod encoder;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use voxhall_engine::CodecInfo;
use voxhall_engine::model::Cost;
use voxhall_nn::Precision;
use voxhall_nn::conv_stream::blocks::DILATIONS;
use voxhall_nn::layers::{Conv, Depthwise, Fused, Snake};
use voxhall_nn::weights::{Checkpoint, Weights};

use super::{Codec, OnDemand};
use crate::cost::{pass_cost, with_launches};
use crate::options::LoadOptions;
use crate::source::files::Files;
pub(crate) use config::Config;
pub(crate) use decoder::load_decoder;
pub(crate) use encoder::Encoder;

const OFFICIAL: &str = "hubertsiuzdak/snac_24khz";
pub(crate) const SETTINGS: &str = "config.json";
pub(crate) const SAFETENSORS: &str = "model.safetensors";
const PICKLE: &str = "pytorch_model.bin";

/// A frame is as long as one code of the first level, two of the second and four of the third.
pub(crate) const FRAME_CODES: usize = 7;
const FRAME_ROWS: usize = 4;
/// Where each level's codes are in a frame.
pub(crate) const LEVELS: [&[usize]; 3] = [&[0], &[1, 4], &[2, 3, 5, 6]];

/// The settings and the file of weights, from a repository, a folder or that file. `None` is the official one.
pub(crate) fn locate(name: Option<&str>) -> Result<(Config, PathBuf)> {
    let name = name.unwrap_or(OFFICIAL);
    let find = || {
        let path = Path::new(name);
        if path.is_file() {
            let beside = Files::Folder(path.with_file_name("."));
            // A lone file may lie beside the language model's settings.
            let is_ours = beside
                .json::<serde_json::Value>(SETTINGS)
                .is_ok_and(|settings| settings.get("vq_strides").is_some());
            return Ok((if is_ours { Config::read(&beside)? } else { Config::official() }, path.to_owned()));
        }
        let files =
            Files::locate(name, name, &[SETTINGS, PICKLE, SAFETENSORS]).context("it does not exist")?;
        let config = Config::read(&files)?;
        anyhow::Ok((config, files.any(&[PICKLE, SAFETENSORS])?))
    };
    find().with_context(|| format!("cannot get the codec {name}; --codec names another"))
}

/// Each of a frame's seven slots counts as a codebook.
pub(crate) fn load(checkpoint: Checkpoint, config: Config, options: &LoadOptions) -> Result<Codec<Encoder>> {
    let backend = options.backend;
    let decoder =
        load_decoder(&checkpoint.root(backend, options.precisions()?.codec), &config, options.streams())?;
    let frame_work = FRAME_ROWS * decoder.graph.multiply_adds();
    let shared = pass_cost(backend, decoder.graph.weight_count(), Precision::F32).shared;
    let codebooks = vec![config.codebook_size; FRAME_CODES];
    Ok(Codec {
        info: CodecInfo { sample_rate: config.sampling_rate, frame: config.frame(), codebooks },
        decode_cost: with_launches(
            Cost { shared, ..pass_cost(backend, frame_work, Precision::F32) },
            decoder.launches(),
        ),
        decoder,
        encode_cost: Cost {
            shared: 0.0,
            ..pass_cost(backend.host(), Encoder::STEP_FRAMES * frame_work, Precision::F32)
        },
        encoder: OnDemand::new(move || {
            Encoder::load(&checkpoint.root(backend.host(), Precision::F32), &config)
        }),
    })
}

/// Its result is added to its input.
struct ResidualUnit {
    filters: Depthwise,
    mix: Conv,
}

impl ResidualUnit {
    /// The three of a block, which has `skipped` layers before them.
    fn load_all(block: &Weights, skipped: usize) -> Result<Vec<Self>> {
        let load = |(index, dilation)| {
            let unit = block.at(index).at("block");
            let filters = Depthwise::new(unit.backend, unit.layer(1)?.dilated(dilation))?;
            Ok(Self {
                filters: filters.between(Snake::load(&unit.at(0))?, Snake::load(&unit.at(2))?)?,
                mix: Conv::vocoder(&unit, unit.layer(3)?, Fused::default())?,
            })
        };
        (skipped..).zip(DILATIONS).map(load).collect()
    }
}
