//! Builds the model from its checkpoint and its codec, once they are known to be whole and to fit.

use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use voxhall_engine::ModelInfo;
use voxhall_nn::kv::PAGE;
use voxhall_nn::weights::Checkpoint;

use super::prompt::Framing;
use super::{Orpheus, files, variant};
use crate::autoregressive::{Backbone, BackboneParts, SpeechDriver, TextTable, kv_pages};
use crate::codec::snac;
use crate::llm::llama::{Config, EMBEDDINGS, LlamaFiles, Vocabulary};
use crate::memory::{Needs, TOKEN_GRAPH_BYTES};
use crate::options::LoadOptions;
use crate::source::files::Files;
use crate::tokenizer::Tokenizer;

/// The default pool holds this many sentences of 20 words, each with its longest plausible reading.
const USUAL_STREAMS: usize = 32;
const USUAL_POSITIONS: usize = 2304;
/// Seven for each 2,048 samples at 24 kHz.
const TOKENS_PER_SECOND: f64 = 82.0;
/// What the codec keeps of a stream between chunks.
const CODEC_STATE_BYTES: usize = 1 << 20;
/// An encoded voice is only its tokens: about 20 kB for each minute.
const VOICES: NonZeroUsize = NonZeroUsize::new(256).unwrap();

pub(super) fn load(name: &str, options: &LoadOptions) -> Result<SpeechDriver<Orpheus>> {
    let location = files::locate(name).context("it is no longer there")?;
    let id = location.name();
    let mut origins = vec![location.files.name()];
    let is_imagined = options.random_weights && matches!(location.files, Files::Hub(_));
    let files = (!is_imagined).then(|| files::open(location)).transpose()?;
    origins.extend(files.as_ref().and_then(LlamaFiles::origin));
    let config = files.as_ref().map_or_else(official_config, LlamaFiles::config)?;
    let (codec_config, codec_path) = match options.codec.as_deref() {
        None if options.random_weights => (snac::Config::official(), None),
        name => snac::locate(name).map(|(config, path)| (config, Some(path)))?,
    };
    let vocabulary =
        files.as_ref().map_or_else(|| Ok(official_controls()), |files| files.vocabulary(&config))?;
    let framing = Framing::new(vocabulary, codec_config.codebook_size, config.tokens)?;

    let shape = &config.shape;
    let options = &options.in_real_time(TOKENS_PER_SECOND * shape.weight_count() as f64);
    let precisions = options.precisions()?;
    let checkpoint = match files.filter(|_| !options.random_weights) {
        Some(files) => files.checkpoint(&config)?,
        None => Checkpoint::random_for(options.backend, &config.manifest()),
    };
    let weights = checkpoint.root(options.backend, precisions.weights);
    let custom_weights = framing.custom_tokens().len() * shape.width;
    let needs = Needs {
        weights: shape.layer_bytes(&weights.at("model"))
            + custom_weights * precisions.weights.bytes()
            + TextTable::resident_bytes(custom_weights, precisions.weights)
            + codec_config.manifest().count(|_| true) * size_of::<f32>(),
        state: options.streams().saturating_mul(CODEC_STATE_BYTES),
        graphs: TOKEN_GRAPH_BYTES,
        usual_kv: options.streams().min(USUAL_STREAMS)
            * (USUAL_POSITIONS / PAGE)
            * shape.kv_shape().page_bytes(precisions.kv),
        kv: options.kv_memory,
    };
    let pages = kv_pages(options, shape, needs)?;

    let codec_checkpoint = match codec_path {
        Some(path) => Checkpoint::from_files(&[path], &codec_config.manifest())?,
        None => Checkpoint::random_for(options.backend, &codec_config.manifest()),
    };
    let codec = snac::load(codec_checkpoint, codec_config, options)?;
    let parts = BackboneParts {
        weights: &weights.at("model"),
        config: shape,
        text: TextTable::Disk(weights.entry(EMBEDDINGS)?.clone()),
        pages,
        context: usize::MAX,
        head_work: framing.codes * shape.width,
    };
    let backbone = Backbone::load(Orpheus::load(&weights, framing, codec.info.sample_rate)?, parts, options)?;
    SpeechDriver::new(variant::describe(id, &origins), backbone, codec.into(), VOICES, options)
}

/// It goes by the name alone, since a GGUF file's header is slow to read. Loading also heeds what that says.
pub(super) fn describe(name: &str) -> Result<ModelInfo> {
    let location = files::locate(name).context("it is no longer there")?;
    Ok(variant::describe(location.name(), &[location.files.name()]))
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
