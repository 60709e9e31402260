//! Builds the model from a checkpoint, once it is known to be whole and to fit.

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use voxhall_engine::{Clip, CodecInfo, Language, ModelInfo};
use voxhall_nn::weights::{Checkpoint, Manifest};
use voxhall_nn::{Backend, Precision};

use super::config::{CODEBOOKS, CodecConfig, Config, Variant};
use super::encoder::Encoder;
use super::files::{self, CODEC_WEIGHTS, WEIGHTS};
use super::prompt::Framing;
use super::speaker::{MEL, SpeakerEncoder, SpeakerEncoding};
use super::{Qwen3, decoder, manifest};
use crate::autoregressive::{Backbone, BackboneParts, SpeechDriver, TextTable, kv_pages, resampled};
use crate::codec::{Codec, OnDemand};
use crate::cost::{codec_cost, unshared, with_launches};
use crate::memory::{Needs, TOKEN_GRAPH_BYTES};
use crate::options::LoadOptions;
use crate::source::files::Files;
use crate::tokenizer::Tokenizer;

const TEXT_TABLE: &str = "talker.model.text_embedding.weight";
const VOICE_CACHE_BYTES: usize = 256 << 20;
/// The default KV pool holds about 20 sentences, and is smaller for a few streams.
const USUAL_KV_BYTES: usize = 1536 << 20;
const KV_BYTES_PER_STREAM: usize = 96 << 20;
const DEFAULT_SPEAKER: &str = "Ryan";
const LANGUAGE_CODES: [(&str, &str); 10] = [
    ("chinese", "zh"),
    ("english", "en"),
    ("french", "fr"),
    ("german", "de"),
    ("italian", "it"),
    ("japanese", "ja"),
    ("korean", "ko"),
    ("portuguese", "pt"),
    ("russian", "ru"),
    ("spanish", "es"),
];

const FRAMES_PER_SECOND: f64 = 12.5;

pub(super) fn load(files: &Files, options: &LoadOptions) -> Result<SpeechDriver<Qwen3>> {
    let is_imagined = options.random_weights && matches!(files, Files::Hub(_));
    let config = if is_imagined { files::official_sizes(&files.name())? } else { Config::read(files)? };
    let info = describe(files.name(), &config);
    let talker = &config.model.talker;
    let head_work = (CODEBOOKS - 1) * talker.predictor.shape.weight_count();
    let options = &options.in_real_time(FRAMES_PER_SECOND * (talker.shape.weight_count() + head_work) as f64);
    let precisions = options.precisions()?;
    let manifests = [manifest::model(&config), manifest::codec(&config)];

    let state_bytes = decoder::state_bytes(&config.codec.decoder, precisions.codec);
    // A stream may hold a snapshot of the decoder beside its own state.
    let stream_bytes = 2 * state_bytes + talker.predictor.shape.kv_shape().page_bytes(precisions.kv);
    let voice_bytes = if info.clones { VOICE_CACHE_BYTES } else { 0 };
    // Every row has a text token, so a GPU keeps their table, and a step sends it only the tokens.
    let keeps_text = options.backend.gpu().is_some();
    let text_values = if keeps_text { manifests[0].count(|name| name == TEXT_TABLE) } else { 0 };
    let needs = Needs {
        weights: weight_bytes(&manifests, precisions.weights, info.clones)
            .saturating_add(TextTable::resident_bytes(text_values, precisions.weights)),
        state: options.streams().saturating_mul(stream_bytes).saturating_add(voice_bytes),
        graphs: TOKEN_GRAPH_BYTES,
        usual_kv: options.streams().saturating_mul(KV_BYTES_PER_STREAM).min(USUAL_KV_BYTES),
        kv: options.kv_memory,
    };
    let pages = kv_pages(options, &talker.shape, needs)?;

    let tokenizer =
        if is_imagined { Tokenizer::ByLength } else { Tokenizer::qwen2(files, talker.text_vocab_size)? };
    let open = |file, manifest| match options.random_weights {
        true => Ok(Checkpoint::random_for(options.backend, manifest)),
        false => files.checkpoint(file, manifest),
    };
    let checkpoint = open(WEIGHTS, &manifests[0])?;
    let weights = checkpoint.root(options.backend, precisions.weights);
    let table = weights.entry(TEXT_TABLE)?;
    let parts = BackboneParts {
        weights: &weights.at("talker.model"),
        config: &talker.shape.clone(),
        text: match keeps_text {
            true => TextTable::resident(&weights, table, talker.text_vocab_size)?,
            false => TextTable::Disk(table.clone()),
        },
        pages,
        context: usize::MAX,
        head_work,
    };
    let codec = load_codec(open(CODEC_WEIGHTS, &manifests[1])?, config.codec, options)?;
    let network =
        Qwen3::load(&weights, Framing::new(tokenizer, config.model)?, config.sampling.samplers(), options)?;
    let voices = NonZeroUsize::new(VOICE_CACHE_BYTES / state_bytes.max(1 << 22)).unwrap_or(NonZeroUsize::MIN);
    SpeechDriver::new(info, Backbone::load(network, parts, options)?, codec.into(), voices, options)
}

fn load_codec(checkpoint: Checkpoint, config: CodecConfig, options: &LoadOptions) -> Result<Codec<Encoder>> {
    // A step of either encoder takes about as long as decoding this many frames on the CPU.
    const STEP_FRAMES: usize = 4;
    let backend = options.backend;
    let precision = options.precisions()?.codec;
    let decoder = decoder::load(
        &checkpoint.root(backend, precision).at("decoder"),
        &config.decoder,
        options.streams(),
    )?;
    let cost = |backend, frames| {
        codec_cost(backend, decoder.graph.weight_count(), frames * decoder.graph.multiply_adds(), precision)
    };
    let codebooks = vec![config.decoder.codebook_size; CODEBOOKS];
    Ok(Codec {
        info: CodecInfo { sample_rate: config.output_sample_rate, frame: decoder.graph.rate(), codebooks },
        decode_cost: with_launches(cost(backend, 1), decoder.launches()),
        encode_cost: unshared(cost(backend.host(), STEP_FRAMES)),
        decoder,
        encoder: OnDemand::new(move || {
            Encoder::load(&checkpoint.root(backend.host(), Precision::F32).at("encoder"), &config.encoder)
        }),
    })
}

/// The memory that the loaded weights take, erring a little high.
fn weight_bytes([model, codec]: &[Manifest; 2], precision: Precision, clones: bool) -> usize {
    let is_quantised = |name: &str| name.contains(".layers.") || name.contains("_head.");
    let quantised = model.count(is_quantised);
    let others = model.count(|name| !is_quantised(name) && name != TEXT_TABLE);
    let spiky = model.count(|name| {
        precision <= Precision::Int8 && name.contains("predictor") && name.contains("down_proj")
    });
    let codec = codec.count(|name| clones || name.starts_with("decoder."));
    // Winograd's method stores more weights than it is given.
    let codec_bytes = if precision == Precision::F32 { 5 } else { 4 };
    let parts = [(quantised, precision.bytes()), (others, 4), (spiky, 2), (codec, codec_bytes)];
    parts.into_iter().map(|(count, bytes)| count.saturating_mul(bytes)).fold(0, usize::saturating_add)
}

/// The settings do not say, and callers choose a voice by it.
fn description(speaker: &str) -> &'static str {
    match speaker.to_lowercase().as_str() {
        "aiden" | "dylan" | "eric" | "ryan" | "uncle_fu" => "Male voice",
        "ono_anna" | "serena" | "sohee" | "vivian" => "Female voice",
        _ => "",
    }
}

pub(super) fn describe(id: String, config: &Config) -> ModelInfo {
    let (model, talker) = (&config.model, &config.model.talker);
    let mut info = ModelInfo::new(id, config.codec.output_sample_rate, config.frame());
    let speakers: Vec<_> = talker.speakers().map(|(name, ..)| capitalised(name)).collect();
    if model.variant == Variant::Base || !speakers.is_empty() {
        info.default_voice = speakers.iter().position(|name| name == DEFAULT_SPEAKER).unwrap_or(0);
        info.descriptions = speakers.iter().map(|name| description(name).to_owned()).collect();
        info.voices = speakers;
    }
    // A dialect comes with its speaker, and cannot be asked for.
    for name in talker.codec_language_id.keys().filter(|name| !name.contains("dialect")) {
        let code =
            LANGUAGE_CODES.iter().find(|(known, _)| known == name).map_or(name.as_str(), |(_, code)| code);
        info.languages.push(Language { code: code.to_owned(), name: capitalised(name) });
    }
    info.follows_instructions = match model.variant {
        Variant::Base => false,
        Variant::CustomVoice => model.tts_model_size != "0b6",
        Variant::VoiceDesign => true,
    };
    info.clones = model.variant == Variant::Base;
    info.embedding_width = info.clones.then_some(talker.shape.width);
    info
}

/// From `uncle_fu` to `Uncle_Fu`.
fn capitalised(name: &str) -> String {
    let starts = [true].into_iter().chain(name.chars().map(|c| c == '_'));
    name.chars().zip(starts).map(|(c, is_first)| if is_first { c.to_ascii_uppercase() } else { c }).collect()
}

/// Loads the speaker encoder alone.
pub(super) fn embed(files: &Files, backend: Backend, clips: &[Clip]) -> Result<Vec<f32>> {
    let config = Config::read(files)?;
    ensure!(config.model.variant == Variant::Base, "only Qwen3-TTS Base has a speaker encoder");
    let checkpoint = files.checkpoint(WEIGHTS, &manifest::model(&config))?;
    let weights = checkpoint.root(backend, Precision::F32).at("speaker_encoder");
    let encoder = SpeakerEncoder::load(&weights, &config.model.speaker)?;
    let clip = resampled(clips, MEL.sample_rate)?.concat();
    let mut state = SpeakerEncoding::default();
    loop {
        if let Some(embedding) = encoder.step(&clip, &mut state)? {
            return Ok(embedding);
        }
    }
}
