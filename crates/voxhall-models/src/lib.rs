//! Speech models, the layers they share, and how their files are found.

mod aliases;
mod autoregressive;
mod chat;
mod checkpoint;
mod coder;
mod device;
mod files;
mod fish;
mod hub;
mod kokoro;
mod languages;
mod lessons;
mod lines;
mod llama;
mod memory;
mod nn;
mod noise;
mod onnx;
mod orpheus;
mod piper;
mod qwen3;
mod self_check;
mod snac;
#[cfg(test)]
mod testing;
mod tokenizer;
mod whisper;
mod words;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use voxhall_engine::model::{Device, Fault, Model, WorkerLoader};
use voxhall_engine::{Clip, Limits, ModelKind};

pub use aliases::recogniser_names;
pub use nn::{Backend, Precision};
#[doc(hidden)]
pub use {
    fish::write_small_checkpoint as write_small_fish, orpheus::write_small_checkpoint as write_small_orpheus,
    qwen3::write_small_checkpoint as write_small_qwen3,
};

/// The model used when none is named.
pub const DEFAULT_MODEL: &str = "en_US-ljspeech-medium";
pub const DEFAULT_RECOGNISER: &str = "whisper-base";

/// Piper, Kokoro and Whisper stay on the CPU, whatever the backend.
#[derive(Clone)]
#[non_exhaustive]
pub struct LoadOptions {
    pub backend: Backend,
    /// `None` for the fastest.
    pub precision: Option<Precision>,
    /// For a family whose codec is published apart: its repository, folder or file. `None` is the official one.
    pub codec: Option<String>,
    /// A `tokenizer.json`, for a GGUF file that holds no vocabulary.
    pub tokenizer: Option<PathBuf>,
    /// A folder of Kokoro's voice files. `None` is those that come with the model.
    pub kokoro_voices: Option<PathBuf>,
    /// How many streams to keep state for.
    pub max_streams: usize,
    /// The size of the KV pool in bytes, or `None` for one that suits the machine.
    pub kv_memory: Option<usize>,
    /// For measuring speed: needs no weights, and makes noise.
    pub random_weights: bool,
    /// For measuring speed: every segment has just this many frames.
    pub frames: Option<usize>,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self {
            backend: Backend::fastest(),
            precision: None,
            codec: None,
            tokenizer: None,
            kokoro_voices: None,
            max_streams: Limits::default().max_streams,
            kv_memory: None,
            random_weights: false,
            frames: None,
        }
    }
}

type Embed = fn(&str, Backend, &[Clip]) -> Result<Vec<f32>>;

/// How one family recognises, fetches and loads its models, each by the name that the user gave.
struct Loader {
    recognises: fn(&str) -> bool,
    fetch: fn(&str, &LoadOptions) -> Result<PathBuf>,
    load: fn(&str, &LoadOptions) -> Result<Model>,
    embed: Option<Embed>,
}

const LOADERS: &[Loader] = &[fish::LOADER, qwen3::LOADER, orpheus::LOADER, kokoro::LOADER, piper::LOADER];

/// Makes sure that a model's files are on this machine, and returns where. `name` is a short name, a
/// repository of the hub, a folder or a file.
pub fn pull(name: &str, options: &LoadOptions) -> Result<PathBuf> {
    if loader_of_path(name).is_none() && whisper::recognises(name) {
        return whisper::fetch(name);
    }
    (loader(name)?.fetch)(name, options)
}

/// The same, for a model that [`load_as`] takes.
pub fn pull_as(kind: ModelKind, name: &str, options: &LoadOptions) -> Result<PathBuf> {
    let path = match kind {
        ModelKind::Speech | ModelKind::Codec => return pull(name, options),
        ModelKind::Recogniser | ModelKind::Aligner => whisper::fetch(name),
        ModelKind::Chat if (fish::LOADER.recognises)(name) => (fish::LOADER.fetch)(name, options),
        ModelKind::Chat => chat::fetch(name),
    };
    path.with_context(|| format!("cannot get {name}"))
}

/// Loads a model that speaks, downloading it first if need be.
pub fn load(name: &str, options: &LoadOptions) -> Result<Model> {
    load_as(ModelKind::Speech, name, options)
}

/// The same for any kind. A recogniser or aligner is a Whisper, a chat model is a Llama, a Qwen or fish-agent, and a
/// codec is named by the model that speaks in it.
pub fn load_as(kind: ModelKind, name: &str, options: &LoadOptions) -> Result<Model> {
    let model = match kind {
        ModelKind::Speech => {
            let load = loader(name)?.load;
            device::with_fallback(options, |options| load(name, options))
        }
        ModelKind::Recogniser => {
            load_whisper(name, options).map(|it| Model::recogniser(name, Device::CPU, it))
        }
        ModelKind::Aligner => load_whisper(name, options).map(|it| Model::aligner(name, Device::CPU, it)),
        ModelKind::Chat => device::with_fallback(options, |options| load_chat_model(name, options)),
        ModelKind::Codec => load(name, options)?.into_codec().context("it has no codec"),
    };
    let model = model.with_context(|| format!("cannot load {name}"))?;
    let aliases = aliases::of_model(name, model.id());
    Ok(model.with_aliases(aliases))
}

/// [`DEFAULT_RECOGNISER`], loaded when it is first needed. `report` says what a failure means to that request.
pub fn recogniser_on_demand(options: LoadOptions, report: fn(anyhow::Error) -> Fault) -> Model {
    let name = DEFAULT_RECOGNISER;
    let load =
        move || load_whisper(name, &options).with_context(|| format!("cannot load {name}")).map_err(report);
    Model::recogniser(name, Device::CPU, WorkerLoader::on_demand(load))
}

fn load_whisper(name: &str, options: &LoadOptions) -> Result<whisper::Whisper> {
    whisper::Whisper::load(name, &LoadOptions { backend: options.backend.host(), ..options.clone() })
}

fn load_chat_model(name: &str, options: &LoadOptions) -> Result<Model> {
    let device = options.backend.placement().device;
    if (fish::LOADER.recognises)(name) {
        let (agent, codec) = fish::load_agent(name, options)?;
        return Ok(Model::chat(name, device, agent).with_codec(codec));
    }
    Ok(Model::chat(name, device, chat::Chatter::load(name, options)?))
}

/// The vector by which a model knows the speaker in some clips. Only its speaker encoder is loaded.
pub fn speaker_embedding(name: &str, backend: Backend, clips: &[Clip]) -> Result<Vec<f32>> {
    let embed = loader(name)?.embed.with_context(|| format!("{name} has no speaker encoder"))?;
    embed(name, backend.host(), clips).with_context(|| format!("cannot make a speaker embedding with {name}"))
}

/// Call it before making any HTTP client.
pub fn install_tls_provider() {
    // This fails only if the program has chosen a provider already.
    #[allow(deprecated, reason = "the other provider needs cmake")]
    drop(rustls::crypto::ring::default_provider().install_default());
}

/// A model on disk comes before any family's name for one on the hub.
fn loader_of_path(name: &str) -> Option<&'static Loader> {
    let path = Path::new(".").join(name);
    LOADERS
        .iter()
        .find(|loader| path.to_str().is_some_and(loader.recognises))
        .filter(|_| !piper::lacks_settings(&path))
}

fn loader(name: &str) -> Result<&'static Loader> {
    let by_name = || LOADERS.iter().find(|loader| (loader.recognises)(name));
    loader_of_path(name).or_else(by_name).with_context(|| {
        format!(
            "{name:?} is not a model; give a Piper voice such as {DEFAULT_MODEL}, a checkpoint such as \
             kokoro, qwen3-tts, orpheus or fish-speech, or a model's folder or file; a model that chats is a --chat-model"
        )
    })
}
