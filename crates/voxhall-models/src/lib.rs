//! Speech, recognition and language models, and how their files are found.

mod aliases;
mod asr;
mod autoregressive;
mod catalogue;
mod codec;
mod cost;
mod languages;
mod llm;
mod memory;
#[cfg(test)]
mod on_simulator;
mod options;
mod source;
#[cfg(test)]
mod testing;
mod tokenizer;
mod tts;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use voxhall_engine::model::{Device, Fault, Model, WorkerLoader};
use voxhall_engine::{Clip, Language, ModelInfo, ModelKind};

pub use aliases::{DEFAULT_ALIGNER, DEFAULT_MODEL, DEFAULT_RECOGNISER, recogniser_names};
use asr::qwen3::{self as qwen3_asr, Qwen3Asr};
use asr::whisper;
pub use catalogue::{kind_of, known_models, load_from_disk, model_to_pull, models_on_disk, remove};
use llm::chat;
pub use options::LoadOptions;
use source::Loader;
pub use source::hub::{Download, install_tls_provider};
pub use tts::piper::catalogue::{PublishedVoice, search_piper};
use tts::{fish, kokoro, orpheus, piper, qwen3};
pub use voxhall_nn::{Backend, Precision};
#[cfg(feature = "testing")]
pub use {
    asr::qwen3::testing::write_small_qwen3_asr,
    fish::testing::write_small_fish,
    orpheus::testing::write_small_orpheus,
    qwen3::testing::write_small_qwen3,
    voxhall_nn::testing::{Ratings, TimedCard, TimedStep, timed_backend},
};

const LOADERS: &[Loader] = &[fish::LOADER, qwen3::LOADER, orpheus::LOADER, kokoro::LOADER, piper::LOADER];

/// Makes sure that a model's files are on this machine, and returns where. `name` is a short name, a
/// repository of the hub, a folder or a file.
pub fn pull(name: &str, options: &LoadOptions) -> Result<PathBuf> {
    if let Some(files) = qwen3_asr::locate(name) {
        return qwen3_asr::fetch(&files, None).with_context(|| format!("cannot get {name}"));
    }
    if loader_of_path(name).is_none() && whisper::recognises(name) {
        return whisper::fetch(name);
    }
    (loader(name)?.fetch)(name, options)
}

/// The same, for a model that [`load_as`] takes.
pub fn pull_as(kind: ModelKind, name: &str, options: &LoadOptions) -> Result<PathBuf> {
    let path = match kind {
        ModelKind::Speech | ModelKind::Codec => return pull(name, options),
        ModelKind::Recogniser | ModelKind::Aligner => match qwen3_asr::locate(name) {
            Some(files) => qwen3_asr::fetch(&files, Some(kind)),
            None => whisper::fetch(name),
        },
        ModelKind::Chat if (fish::LOADER.recognises)(name) => (fish::LOADER.fetch)(name, options),
        ModelKind::Chat => chat::fetch(name),
    };
    path.with_context(|| format!("cannot get {name}"))
}

/// The same as [`pull_as`], for a caller that shows the progress.
pub fn pull_reporting(name: &str, options: &LoadOptions, report: Box<dyn Fn(Download)>) -> Result<PathBuf> {
    source::hub::reporting(report, || pull_as(kind_of(name), name, options))
}

/// The id, voices and languages of a model that speaks. At most its settings are downloaded.
pub fn describe(name: &str, options: &LoadOptions) -> Result<ModelInfo> {
    (loader(name)?.describe)(name, options)
}

/// Loads a model that speaks, downloading it first if need be.
pub fn load(name: &str, options: &LoadOptions) -> Result<Model> {
    load_as(ModelKind::Speech, name, options)
}

/// The same for any kind. A recogniser or aligner is a Whisper or a Qwen3, a chat model is a Llama, a Qwen or
/// fish-agent, and a codec is named by the model that speaks in it.
pub fn load_as(kind: ModelKind, name: &str, options: &LoadOptions) -> Result<Model> {
    let mut model = load_copy(kind, name, options)?;
    for options in replica_options(&model, options) {
        let replica = load_copy(kind, name, &options)?;
        // One that found no room on its card would only slow some of the requests.
        if *replica.device() != Device::CPU {
            model = model.with_replica(replica);
        }
    }
    Ok(model)
}

/// For each of the other cards, unless the model stays on the CPU.
fn replica_options(model: &Model, options: &LoadOptions) -> Vec<LoadOptions> {
    let backends = options.replicas.iter().filter(|_| *model.device() != Device::CPU);
    backends.map(|&backend| LoadOptions { backend, ..options.clone() }).collect()
}

fn load_copy(kind: ModelKind, name: &str, options: &LoadOptions) -> Result<Model> {
    let model = match kind {
        ModelKind::Speech => {
            let load = loader(name)?.load;
            options.with_fallback(|options| load(name, options))
        }
        ModelKind::Recogniser if let Some(files) = qwen3_asr::locate(name) => options
            .or_on_cpu(|options| Qwen3Asr::recogniser(&files, options))
            .map(|it| Model::recogniser(name, it.placement.clone(), it)),
        ModelKind::Aligner if let Some(files) = qwen3_asr::locate(name) => options
            .or_on_cpu(|options| Qwen3Asr::aligner(&files, options))
            .map(|it| Model::aligner(name, it.placement.clone(), it)),
        ModelKind::Recogniser => {
            load_whisper(name, options).map(|it| Model::recogniser(name, it.placement.clone(), it))
        }
        ModelKind::Aligner => {
            load_whisper(name, options).map(|it| Model::aligner(name, it.placement.clone(), it))
        }
        ModelKind::Chat => options.with_fallback(|options| load_chat_model(name, options)),
        ModelKind::Codec => {
            load_copy(ModelKind::Speech, name, options)?.into_codec().context("it has no codec")
        }
    };
    let model = model.with_context(|| format!("cannot load {name}"))?;
    let aliases = aliases::of_model(name, model.id());
    Ok(model.with_aliases(aliases))
}

/// [`DEFAULT_RECOGNISER`], loaded when it is first needed. `report` says what a failure means to that request.
pub fn recogniser_on_demand(options: LoadOptions, report: fn(anyhow::Error) -> Fault) -> Model {
    let name = DEFAULT_RECOGNISER;
    let copy = |options: LoadOptions| {
        let placement = options::placement(options.graphs_or_host());
        let load = move || {
            load_whisper(name, &options).with_context(|| format!("cannot load {name}")).map_err(report)
        };
        Model::recogniser(name, placement, WorkerLoader::on_demand(load))
    };
    let model = copy(options.clone());
    replica_options(&model, &options).into_iter().map(copy).fold(model, Model::with_replica)
}

/// The ISO codes of those that the recogniser of this name is expected to know, without loading it.
pub fn recogniser_languages(name: &str) -> Vec<String> {
    match qwen3_asr::locate(name) {
        Some(_) => languages::of_qwen3_asr().map(|language| language.code).collect(),
        None => languages::of_whisper(name),
    }
}

/// With its English name, if that is known.
pub fn language_of_code(code: &str) -> Language {
    languages::of_code(code)
}

/// Whether a recogniser or an aligner is a Qwen3. Such a recogniser loads such an aligner as a part of itself, from
/// [`LoadOptions::aligner`].
pub fn is_qwen3_asr(name: &str) -> bool {
    qwen3_asr::locate(name).is_some()
}

/// Whether [`DEFAULT_ALIGNER`] can be loaded with no download.
pub fn has_default_aligner() -> bool {
    qwen3_asr::locate(DEFAULT_ALIGNER).is_some_and(|files| qwen3_asr::is_on_disk(&files))
}

fn load_whisper(name: &str, options: &LoadOptions) -> Result<whisper::Whisper> {
    options.or_on_cpu(|options| whisper::Whisper::load(name, options))
}

fn load_chat_model(name: &str, options: &LoadOptions) -> Result<Model> {
    // Loading may give up graphs, so this is asked afterwards.
    let placement = || options::placement(options.backend);
    if (fish::LOADER.recognises)(name) {
        let (agent, codec) = fish::load_agent(name, options)?;
        return Ok(Model::chat(name, placement(), agent).with_codec(codec));
    }
    let chat = chat::load(name, options)?;
    Ok(Model::chat(name, placement(), chat))
}

/// Whether a model that speaks has no use for a GPU.
pub fn stays_on_cpu(name: &str) -> bool {
    loader(name).is_ok_and(|loader| !loader.runs_on_gpu)
}

/// The vector by which a model knows the speaker in some clips. Only its speaker encoder is loaded.
pub fn speaker_embedding(name: &str, backend: Backend, clips: &[Clip]) -> Result<Vec<f32>> {
    let embed = loader(name)?.embed.with_context(|| format!("{name} has no speaker encoder"))?;
    embed(name, backend.host(), clips).with_context(|| format!("cannot make a speaker embedding with {name}"))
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
