//! Builds both transformers and the codec, once their files are known to be whole and to fit.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use voxhall_engine::{ModelInfo, Tags, model};
use voxhall_nn::Precision;
use voxhall_nn::kv::PAGE;
use voxhall_nn::weights::{Checkpoint, Gguf, Listing, Manifest};

use super::config::{Config, EMBEDDINGS};
use super::files::{self, GGUF_CODEC};
use super::network::Fish;
use super::prompt::{Framing, Generation};
use crate::autoregressive::{Backbone, BackboneParts, ChatDriver, SpeechDriver, TextTable, kv_pages};
use crate::codec::Codec;
use crate::codec::fish::{Dac, Design, Encoder, FRAME, Firefly, RATE};
use crate::llm::llama::Vocabulary;
use crate::memory::{Needs, TOKEN_GRAPH_BYTES};
use crate::options::LoadOptions;
use crate::source::files::{Files, Location, read_json};
use crate::tokenizer::Tokenizer;

/// The default pool holds this many sentences of 20 words, each after a voice of 20 seconds.
const USUAL_STREAMS: usize = 32;
const USUAL_POSITIONS: usize = 1280;
/// With few streams it still has room for a long voice or conversation.
const LEAST_POSITIONS: usize = 10_240;
/// An encoded voice is only its rows: about 50 kB for each minute.
const VOICES: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// A voice's clips may fill this share of the model's context.
const VOICE_SHARE: f64 = 0.5;

pub(super) struct Loaded {
    id: String,
    pub backbone: Backbone<Fish>,
    pub codec: Arc<Codec<Encoder>>,
}

/// What is known before any weights are read.
struct Parts {
    config: Config,
    framing: Framing,
    design: Design,
    /// The model's and the codec's.
    checkpoints: [Checkpoint; 2],
}

pub(super) fn load_speech(name: &str, options: &LoadOptions) -> Result<SpeechDriver<Fish>> {
    let Loaded { id, backbone, codec } = load(name, options, false)?;
    let mut info = info_of(id, Some(backbone.network.context));
    if backbone.network.framing.generation == Generation::S2 {
        info.tags = Tags::Bracketed;
    }
    SpeechDriver::new(info, backbone, codec, VOICES, options)
}

pub(super) fn describe(name: &str) -> Result<ModelInfo> {
    let location = files::locate(name).context("it is no longer there")?;
    // A GGUF file's header is slow to read.
    let config = location.gguf.is_none().then(|| files::settings(&location)).transpose()?;
    Ok(info_of(location.name(), config.map(|config| config.context)))
}

fn info_of(id: String, context: Option<usize>) -> ModelInfo {
    let mut info = ModelInfo::new(id, RATE, FRAME);
    info.voices.clear();
    info.clones = true;
    info.needs_transcripts = true;
    info.takes_chunks = true;
    info.usual_languages = &["en", "zh", "ja", "de", "fr", "es", "ko", "ar", "ru", "nl", "it", "pl", "pt"];
    let seconds = |context| (VOICE_SHARE * (context * FRAME) as f64 / f64::from(RATE)).floor();
    info.longest_reference = context.map_or(info.longest_reference, seconds);
    info
}

pub(crate) fn load_agent(name: &str, options: &LoadOptions) -> Result<(ChatDriver<Fish>, model::Codec)> {
    let Loaded { backbone, codec, .. } = load(name, options, true)?;
    Ok((ChatDriver(backbone), codec.into_worker()))
}

pub(super) fn load(name: &str, options: &LoadOptions, is_for_chat: bool) -> Result<Loaded> {
    let location = files::locate(name).context("it is no longer there")?;
    let Parts { config, framing, design, checkpoints } = match &location.files {
        Files::Hub(_) if options.random_weights => imagine(&location)?,
        _ => open(&location, options, is_for_chat)?,
    };
    let codebooks = design.codebooks();
    let codes = if config.is_s2 { config.codes } else { codebooks[0] };
    let is_matched = codebooks.len() == config.codebooks && codebooks.iter().all(|&len| len <= codes);
    ensure!(
        is_matched && codes + framing.shift() as usize <= config.codes,
        "its codec does not belong with it"
    );

    let frame_work = config.slow.weight_count() + config.codebooks * config.fast.weight_count();
    let options = &options.in_real_time(frame_work as f64 * f64::from(RATE) / FRAME as f64);
    let precisions = options.precisions()?;
    let streams = options.streams();
    let head = if is_for_chat { config.tokens } else { codes } * config.slow.width;
    let text_bytes = if is_for_chat { TextTable::resident_bytes(head, precisions.weights) } else { 0 };
    let fast_state = streams.saturating_mul(config.fast.kv_shape().page_bytes(precisions.kv));
    let positions = (streams.min(USUAL_STREAMS) * USUAL_POSITIONS).max(LEAST_POSITIONS);
    let [model, codec] = checkpoints;
    let weights = &model.root(options.backend, precisions.weights);
    let needs = Needs {
        weights: weight_bytes(&config.manifest(), &design.manifest(), precisions.weights)
            - (config.slow.weight_count() + config.fast.weight_count()) * precisions.weights.bytes()
            + config.slow.layer_bytes(weights)
            + config.fast.layer_bytes(&weights.starting("fast_"))
            + head * precisions.weights.bytes()
            + text_bytes,
        state: design
            .state_bytes(streams, precisions.codec)
            .saturating_add(fast_state)
            // The agent's head is whole in f32 while it is being packed.
            .saturating_add(options.backend.if_on_host(head * size_of::<f32>())),
        graphs: TOKEN_GRAPH_BYTES,
        usual_kv: positions / PAGE * config.slow.kv_shape().page_bytes(precisions.kv),
        kv: options.kv_memory,
    };
    let pages = kv_pages(options, &config.slow, needs)?;

    let licence = if config.is_s2 { "the Fish Audio Research License" } else { "CC-BY-NC-SA-4.0" };
    tracing::warn!("the weights of {} are for non-commercial use only, under {licence}", location.name());
    let mut codec = design.load(codec, options)?;
    // People choose such a file to save memory, and the encoder would add a fifth to it.
    if location.gguf.is_some() && options.backend.accelerator().is_none() {
        codec.encoder.stop_keeping();
    }
    let network = Fish::load(weights, &config, framing, (codes, codebooks), options)?;
    let table = weights.entry(EMBEDDINGS)?;
    let fast_passes = config.codebooks - usize::from(!is_for_chat);
    let parts = BackboneParts {
        weights,
        config: &config.slow,
        text: if is_for_chat {
            TextTable::resident(weights, table, config.tokens)?
        } else {
            TextTable::Disk(table.clone())
        },
        pages,
        context: config.context,
        head_work: head + fast_passes * (config.fast.weight_count() + codes * config.fast.width),
    };
    Ok(Loaded {
        id: location.name(),
        backbone: Backbone::load(network, parts, options)?,
        codec: codec.into(),
    })
}

fn open(location: &Location, options: &LoadOptions, is_for_chat: bool) -> Result<Parts> {
    let read_framing = |config: &Config| {
        let path = files::vocabulary(location, config.is_s2, options)?;
        let framing = framing(&path, config).with_context(|| format!("cannot use {}", path.display()))?;
        match (framing.generation == Generation::Agent, is_for_chat) {
            (true, false) => {
                bail!("it is fish-agent, which is a --chat-model, or else older than Fish Speech 1.5")
            }
            (false, true) => {
                bail!("it only speaks, so it is a --model; the Fish model that chats is fish-agent")
            }
            _ => Ok(framing),
        }
    };
    let (config, framing, model, inner_codec) = match &location.gguf {
        Some(file) => {
            let file = Gguf::open(&location.files.get(file)?)?;
            let model = file.list(|name| (!name.starts_with(GGUF_CODEC)).then(|| name.to_owned()))?;
            let codec = file.list(|name| files::codec_name(name).filter(|_| name.starts_with(GGUF_CODEC)))?;
            let config = Config::from_gguf(&file, &model)?;
            (config.clone(), read_framing(&config)?, model, Some(codec))
        }
        None => {
            let config = files::settings(location)?;
            let framing = read_framing(&config)?;
            (
                config.clone(),
                framing,
                Listing::of_files(&files::weights(location, &config)?, files::model_name)?,
                None,
            )
        }
    };
    let codec = match inner_codec.filter(|codec| !codec.is_empty() && options.codec.is_none()) {
        Some(codec) => codec,
        None => files::list_codec(&files::codec(location, config.is_s2, is_for_chat, options)?)?,
    };
    let design = Design::of(&codec, config.is_s2)?;
    let manifest =
        if codec.has_weight_norms() { design.manifest() } else { design.manifest().with_norms_folded() };
    let checkpoints = match options.random_weights {
        true => [config.manifest(), manifest].each_ref().map(Checkpoint::random),
        false => [model.check(&config.manifest())?, codec.check(&manifest)?],
    };
    Ok(Parts { config, framing, design, checkpoints })
}

pub(super) fn framing(path: &Path, config: &Config) -> Result<Framing> {
    match path.ends_with(files::RANKS) {
        true => Framing::from_ranks(path, config),
        false => Framing::new(Vocabulary::from_json(read_json(path)?)?, config),
    }
}

pub(super) fn official(is_s2: bool) -> Result<(Config, Design)> {
    let (settings, design) = match is_s2 {
        true => (include_str!("official/s2.json"), Design::Dac(Dac::official())),
        false => (include_str!("official/1.5.json"), Design::Firefly(Firefly::OFFICIAL)),
    };
    Ok((Config::from_json(&serde_json::from_str(settings)?)?, design))
}

/// An official checkpoint's sizes, for measuring speed with nothing downloaded.
fn imagine(location: &Location) -> Result<Parts> {
    let is_s2 = location.name() == files::S2 || location.gguf.is_some();
    ensure!(is_s2 || location.name() == files::ONE_FIVE, "its sizes are unknown; give its folder");
    let (config, design) = official(is_s2)?;
    let framing = Framing::with_markers_from(1 << 16, Tokenizer::ByLength, &config)?;
    let checkpoints = [config.manifest(), design.manifest()].each_ref().map(Checkpoint::random);
    Ok(Parts { config, framing, design, checkpoints })
}

/// Without the slow head, and erring a little high.
fn weight_bytes(model: &Manifest, codec: &Manifest, precision: Precision) -> usize {
    let is_table = |name: &str| name.ends_with("_embeddings.weight");
    let packed = model.count(|name| !is_table(name) && ![EMBEDDINGS, "output.weight"].contains(&name));
    // Winograd's method stores more weights than it is given.
    let parts = [
        (packed, precision.bytes()),
        (model.count(is_table), precision.bytes().max(3)),
        (codec.count(|_| true), 5),
    ];
    parts.into_iter().map(|(count, bytes)| count.saturating_mul(bytes)).fold(0, usize::saturating_add)
}
