//! Loads models and voices, for every command that needs them.

use std::env;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use merge::Merge;
use serde::{Deserialize, Deserializer};
use voxhall_engine::{Engine, Error, Limits, ModelKind, Pronunciations, Request};
use voxhall_models::{Backend, LoadOptions, is_qwen3_asr};
use voxhall_voices::{Cloning, Store, Voices};

/// How models are loaded.
#[derive(clap::Args, Clone, Debug, Default, Deserialize, Merge)]
#[merge(strategy = merge::option::overwrite_none)]
pub struct Loading {
    /// The Whisper or Qwen3-ASR that listens, loaded at start; or none [default: whisper-base, loaded on first use]
    #[arg(long, env = "VOXHALL_ASR_MODEL", value_name = "MODEL")]
    pub asr_model: Option<String>,
    /// What times the words of a model that cannot, such as qwen3-aligner; or none [default: the recogniser]
    #[arg(long, env = "VOXHALL_ALIGNER", value_name = "MODEL")]
    pub aligner: Option<String>,
    /// The codec of Orpheus or Fish Speech: a hub repository, folder or file [default: the official one]
    #[arg(long, env = "VOXHALL_CODEC")]
    pub codec: Option<String>,
    /// A tokenizer.json, for a GGUF file that holds no vocabulary
    #[arg(long, env = "VOXHALL_TOKENIZER", value_name = "FILE")]
    pub tokenizer: Option<PathBuf>,
    /// A folder of Kokoro's .bin voice files [default: those that come with the model]
    #[arg(long, env = "VOXHALL_KOKORO_VOICES", value_name = "FOLDER")]
    pub kokoro_voices: Option<PathBuf>,
    /// Where models run: cpu, cuda, cuda:N, metal, or a list such as cuda:0,cuda:1 [default: auto, a GPU if there is one]
    #[arg(long, env = "VOXHALL_DEVICE")]
    #[serde(default, deserialize_with = "joined")]
    pub device: Option<String>,
    /// The type of a language model's weights [default: auto, which is int8 on a CPU, and bf16 on a GPU that can hold it and keep up]
    #[arg(long, env = "VOXHALL_PRECISION")]
    pub precision: Option<Precision>,
    /// The KV pool of each language model [default: by the model, and less if memory is short]
    #[arg(long, env = "VOXHALL_KV_MEMORY", value_name = "MIB")]
    pub kv_memory: Option<NonZeroU32>,
}

/// The part of that which says where a model's files are, for commands that load nothing.
#[derive(clap::Args)]
pub struct ModelFiles {
    /// The codec of Orpheus or Fish Speech, in place of the official one
    #[arg(long, env = "VOXHALL_CODEC")]
    codec: Option<String>,
    /// A tokenizer.json that you have, so that none is fetched for a GGUF file
    #[arg(long, env = "VOXHALL_TOKENIZER", value_name = "FILE")]
    tokenizer: Option<PathBuf>,
    /// A folder of Kokoro's voice files that you have, so that none are fetched
    #[arg(long, env = "VOXHALL_KOKORO_VOICES", value_name = "FOLDER")]
    kokoro_voices: Option<PathBuf>,
}

impl ModelFiles {
    pub fn options(self) -> LoadOptions {
        Loading::from(self).sources()
    }
}

impl From<ModelFiles> for Loading {
    fn from(ModelFiles { codec, tokenizer, kokoro_voices }: ModelFiles) -> Self {
        Self { codec, tokenizer, kokoro_voices, ..Self::default() }
    }
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    Auto,
    F32,
    Bf16,
    Int8,
    Int4,
}

/// Where the user's own voices are.
#[derive(clap::Args, Clone, Debug, Default, Deserialize, Merge)]
#[merge(strategy = merge::option::overwrite_none)]
pub struct VoiceSources {
    /// Where voices are stored [default: voxhall in the user's data folder]
    #[arg(long, env = "VOXHALL_DATA_DIR", value_name = "FOLDER")]
    pub data_dir: Option<PathBuf>,
    /// A bucket to store voices in instead, as s3://BUCKET/PREFIX
    #[arg(long, env = "VOXHALL_VOICE_STORE", value_name = "URL")]
    pub voice_store: Option<String>,
    /// A JSON file of presets, each with a speaker, language, instruct and max_new_tokens
    #[arg(long, env = "VOXHALL_VOICES", value_name = "FILE")]
    pub voices: Option<PathBuf>,
    /// A folder of .safetensors speaker profiles
    #[arg(long, env = "VOXHALL_PROFILES_DIR", value_name = "FOLDER")]
    pub profiles_dir: Option<PathBuf>,
    /// Fish Speech's references folder, which is only read
    #[arg(long, env = "VOXHALL_REFERENCES_DIR", value_name = "FOLDER")]
    pub references_dir: Option<PathBuf>,
}

impl Loading {
    /// An engine with these models, a recogniser and any aligner.
    pub fn engine(&self, models: &[String], limits: Limits) -> Result<Engine> {
        let engine = self.engine_of_named(models, limits)?;
        if self.asr_model.is_none() {
            engine.register(voxhall_models::recogniser_on_demand(self.options(&limits)?, |error| {
                tracing::error!("{error:#}");
                Error::Unsupported("the speech recogniser could not be loaded; the log has the cause").into()
            }))?;
        }
        Ok(engine)
    }

    /// The same without the default recogniser.
    pub fn engine_of_named(&self, models: &[String], limits: Limits) -> Result<Engine> {
        let options = self.options(&limits)?;
        let engine = voxhall::load_engine(models, &options, limits)?;
        let recogniser = self.asr_model.as_deref();
        if let Some(name) = &options.aligner
            && !(recogniser.is_some_and(is_qwen3_asr) && is_qwen3_asr(name))
        {
            let aligner = voxhall_models::load_as(ModelKind::Aligner, name, &options);
            engine.register(aligner.context("the aligner failed, and --aligner none goes without")?)?;
        }
        if let Some(name) = recogniser.filter(|name| *name != "none") {
            engine.register(voxhall_models::load_as(ModelKind::Recogniser, name, &options)?)?;
        }
        Ok(engine)
    }

    /// One for each device that is named, and so at least one.
    pub fn backends(&self) -> Result<Vec<Backend>> {
        let names = self.device.as_deref().filter(|device| !device.is_empty()).unwrap_or("auto");
        let host = host_backend()?;
        let backends = names.split(',').map(|name| host.on(name)).collect::<Result<Vec<_>>>()?;
        for (index, backend) in backends.iter().enumerate() {
            let name = backend.device_name();
            ensure!(
                backends.len() == 1 || name != "cpu",
                "a list in --device takes only GPUs, as in cuda:0,cuda:1"
            );
            ensure!(
                backends[..index].iter().all(|other| other.device_name() != name),
                "--device names {name} twice"
            );
        }
        Ok(backends)
    }

    /// Only the options that say where files come from.
    pub fn sources(&self) -> LoadOptions {
        let mut options = LoadOptions::default();
        options.aligner = self.aligner.clone().filter(|name| !name.eq_ignore_ascii_case("none"));
        options.codec.clone_from(&self.codec);
        options.kokoro_voices.clone_from(&self.kokoro_voices);
        options.tokenizer.clone_from(&self.tokenizer);
        options
    }

    pub fn options(&self, limits: &Limits) -> Result<LoadOptions> {
        for (flag, path) in [("--tokenizer", &self.tokenizer), ("--kokoro-voices", &self.kokoro_voices)] {
            if let Some(path) = path {
                path.metadata().with_context(|| format!("cannot use {flag} {}", path.display()))?;
            }
        }
        let mut options = self.sources();
        options.replicas = self.backends()?;
        (options.backend, options.max_streams) = (options.replicas.remove(0), limits.max_streams);
        options.kv_memory =
            self.kv_memory.map(|mebibytes| (mebibytes.get() as usize).saturating_mul(1 << 20));
        options.precision = match self.precision {
            None | Some(Precision::Auto) => None,
            Some(Precision::F32) => Some(voxhall_models::Precision::F32),
            Some(Precision::Bf16) => Some(voxhall_models::Precision::Bf16),
            Some(Precision::Int4) => Some(voxhall_models::Precision::Int4),
            Some(Precision::Int8) => Some(voxhall_models::Precision::Int8),
        };
        Ok(options)
    }
}

/// A file may give a list, where a flag has commas.
fn joined<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a text or a list of them")]
    enum Names {
        One(Option<String>),
        Many(Vec<String>),
    }
    Ok(match Names::deserialize(deserializer)? {
        Names::One(name) => name,
        Names::Many(names) => Some(names.join(",")),
    })
}

impl VoiceSources {
    pub fn open(&self) -> Result<Voices> {
        self.open_with_quota(0)
    }

    /// A quota of 0 is no limit.
    pub fn open_with_quota(&self, quota_mib: u32) -> Result<Voices> {
        let mut voices = Voices::default();
        // A service with no home folder can still speak in its models' own voices.
        if self.voice_store.is_some() || self.data_dir.is_some() || default_data_dir().is_some() {
            let store = store(self.voice_store.as_deref(), self.data_dir.as_deref())?;
            voices = voices.with_store(match quota_mib {
                0 => store,
                mebibytes => store.with_quota(u64::from(mebibytes) << 20),
            });
        }
        if let Some(file) = &self.voices {
            voices = voices.with_presets(file)?;
        }
        if let Some(folder) = &self.profiles_dir {
            voices = voices.with_profiles(folder)?;
        }
        if let Some(folder) = &self.references_dir {
            voices = voices.with_references(folder)?;
        }
        Ok(voices)
    }
}

/// Puts the user's own voices in the place of their names. Call it outside an async runtime.
pub fn resolve(voices: &Voices, request: &mut Request, engine: &Engine) -> Result<()> {
    Ok(runtime()?.block_on(voices.resolve(request, Cloning::default(), &engine.models()))?)
}

pub fn pronunciations(path: &Path) -> Result<Arc<Pronunciations>> {
    let read = || anyhow::Ok(Pronunciations::parse(&voxhall_text::read_text(path)?)?.into());
    read().with_context(|| format!("cannot read the pronunciations in {}", path.display()))
}

pub fn store(bucket: Option<&str>, data_dir: Option<&Path>) -> Result<Store> {
    if let Some(url) = bucket {
        return Ok(Store::in_bucket(url)?);
    }
    let folder = data_dir.map(Path::to_owned).or_else(default_data_dir);
    Ok(Store::in_folder(&folder.context("there is no home folder to keep voices in; give --data-dir")?)?)
}

fn default_data_dir() -> Option<PathBuf> {
    let named = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(".local/share")))?.join("voxhall"))
}

pub fn host_backend() -> Result<Backend> {
    match env::var("VOXHALL_KERNELS") {
        Ok(name) if !name.is_empty() => Backend::named(&name).context("VOXHALL_KERNELS"),
        _ => Ok(Backend::fastest()),
    }
}

/// The runtime under a server. Its blocking threads encode audio, so there are about as many as cores.
pub fn runtime() -> Result<tokio::runtime::Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.thread_name("voxhall-server");
    Ok(builder.worker_threads(cores.div_ceil(4)).max_blocking_threads(2 * cores).enable_all().build()?)
}

/// The least of the machine's memory, the container's and the process's own limits.
pub fn memory_limit() -> u64 {
    let Ok(mut system) = sysinfo::System::new() else { return u64::MAX };
    system.refresh_memory();
    let machine = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    #[cfg(unix)]
    let machine = [rlimit::Resource::AS, rlimit::Resource::DATA]
        .into_iter()
        .flat_map(rlimit::Resource::get_soft)
        .fold(machine, u64::min);
    machine
}
