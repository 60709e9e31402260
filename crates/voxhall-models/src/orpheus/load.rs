//! Builds the model from its checkpoint and its codec, once they are known to be whole and to fit.

use std::path::Path;

use anyhow::{Context, Result};
use voxhall_engine::model::Cost;

use super::cloning::{self, Cloner};
use super::prompt::Framing;
use super::talker::Talker;
use super::{Orpheus, files, variant};
use crate::autoregressive::{Paging, pass_cost};
use crate::checkpoint::{self, Checkpoint};
use crate::coder::OnDemand;
use crate::files::Files;
use crate::llama::{self, Config, LlamaFiles, Vocabulary};
use crate::memory::Needs;
use crate::nn::Precision;
use crate::nn::decoder::{KvPool, PAGE};
use crate::tokenizer::Tokenizer;
use crate::{LoadOptions, snac};

/// The default pool holds this many sentences of 20 words, each with its longest plausible reading.
const USUAL_STREAMS: usize = 32;
const USUAL_POSITIONS: usize = 2304;
/// What the codec keeps of a stream between chunks.
const CODEC_STATE_BYTES: usize = 1 << 20;

impl Orpheus {
    pub(super) fn load(name: &str, options: &LoadOptions) -> Result<Self> {
        let place = files::locate(name).context("it is no longer there")?;
        let id = place.name();
        let mut origins = vec![place.files.name()];
        let is_imagined = options.random_weights && matches!(place.files, Files::Hub(_));
        let files = (!is_imagined).then(|| place.open()).transpose()?;
        origins.extend(files.as_ref().and_then(LlamaFiles::origin));
        let mut info = variant::describe(id, &origins);
        let config = files.as_ref().map_or_else(official_config, LlamaFiles::config)?;
        let (codec_config, codec_path) = match options.codec.as_deref() {
            None if options.random_weights => (snac::Config::official(), None),
            name => snac::locate(name).map(|(config, path)| (config, Some(path)))?,
        };
        let vocabulary =
            files.as_ref().map_or_else(|| Ok(official_controls()), |files| files.vocabulary(&config))?;
        let framing = Framing::new(vocabulary, codec_config.codebook_size, config.tokens)?;

        let (backend, precision) = (options.backend, options.backend.precision(options.precision)?);
        let (shape, streams) = (&config.shape, options.max_streams.max(1));
        let custom_weights = framing.custom_tokens().len() * shape.width;
        let needs = Needs {
            weights: (shape.weight_count() + custom_weights) * precision.bytes()
                + custom_weights * precision.max(Precision::Bf16).bytes()
                + codec_config.manifest().count(|_| true) * size_of::<f32>(),
            state: streams
                .saturating_mul(CODEC_STATE_BYTES)
                .saturating_add(usize::from(info.clones) * cloning::CACHE_BYTES),
            usual_kv: streams.min(USUAL_STREAMS)
                * (USUAL_POSITIONS / PAGE)
                * KvPool::page_bytes(shape, precision),
            kv: options.kv_memory,
        };
        let paging = Paging::plan(backend, needs, shape, precision, streams)?;

        let codec_checkpoint = match codec_path {
            Some(path) => snac::open(&codec_config, &path)?,
            None => Checkpoint::random(&codec_config.manifest()),
        };
        let model = match files.filter(|_| !options.random_weights) {
            Some(files) => files.checkpoint(&config)?,
            None => Checkpoint::random(&config.manifest()),
        };
        let codec = snac::Decoder::load(&codec_checkpoint.root(backend, precision), &codec_config, streams)?;
        let (for_host, frame) = (codec_checkpoint.root(backend.host(), Precision::F32), codec_config.frame());
        let encoder = info.clones.then(|| snac::Encoder::load(&for_host, &codec_config)).transpose()?;
        let [for_sample, for_weights] =
            <[_; 2]>::from(codec.cost()).map(|count| pass_cost(backend, count, Precision::F32));
        let encoding_step =
            pass_cost(backend.host(), snac::Encoder::STEP_FRAMES * frame * codec.cost().0, Precision::F32);
        (info.sample_rate, info.frame) = (codec_config.sampling_rate, codec_config.hop());
        (info.may_stop_early, info.placement) = (options.frames.is_none(), backend.placement());
        Ok(Self {
            backend,
            talker: Talker::load(&model.root(backend, precision), &config, &framing, &paging)?,
            paging,
            codec,
            cloner: encoder.map(|encoder| Cloner::new(encoder, info.sample_rate)),
            frames_per_second: f64::from(info.sample_rate) / frame as f64,
            fixed_frames: options.frames,
            token_cost: pass_cost(backend, shape.weight_count() + framing.codes * shape.width, precision),
            sample_cost: Cost { shared: for_weights.shared, own: for_sample.own },
            listening_cost: Cost { shared: 0.0, ..encoding_step },
            framing,
            info,
            encoder: OnDemand::new(move || {
                snac::Encoder::load(&codec_checkpoint.root(backend.host(), Precision::F32), &codec_config)
            }),
        })
    }
}

/// For measuring speed with nothing downloaded.
pub(super) fn official_config() -> Result<Config> {
    Config::from_json(serde_json::from_str(include_str!("official.json"))?)
}

pub(super) fn official_controls() -> Vocabulary {
    let custom = (0..28_683).map(|number| (format!("<custom_token_{number}>"), 128_256 + number));
    let others = [("<|begin_of_text|>".to_owned(), 128_000), ("<|eot_id|>".to_owned(), 128_009)];
    Vocabulary { text: Tokenizer::ByLength, controls: custom.chain(others).collect() }
}

/// For tests: copies the settings of the small checkpoint in `testdata`, and adds random weights. The
/// codec goes in `snac`.
pub fn write_small_checkpoint(source: &Path, folder: &Path) -> Result<()> {
    let codec = folder.join("snac");
    std::fs::create_dir_all(&codec)?;
    for file in [llama::SETTINGS, llama::VOCABULARY, "snac/config.json"] {
        std::fs::copy(source.join(file), folder.join(file))?;
    }
    let config = LlamaFiles::Transformers(Files::Folder(folder.to_owned())).config()?;
    checkpoint::write_random(&config.manifest(), &folder.join(llama::WEIGHTS))?;
    checkpoint::write_random(
        &snac::Config::read(&Files::Folder(codec.clone()))?.manifest(),
        &codec.join(snac::SAFETENSORS),
    )
}
