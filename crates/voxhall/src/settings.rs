//! The settings of `serve`. A flag beats its variable, which beats the YAML file, which beats
//! the defaults of `--compat`.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use merge::Merge;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use voxhall_engine::Limits;
use voxhall_server::{ChatServer, Compat, OnDemand, Options};

use crate::compat::{self, Foreign, Mode};
use crate::model_source::HubCache;
use crate::startup::{self, Loading, VoiceSources};
use crate::{access, keys, logging, settings_file};

const USUAL_UNLOAD_SECONDS: u32 = 300;
const KEY_VARIABLES: [&str; 4] =
    ["VOXHALL_API_KEY", "VOXHALL_ADMIN_KEY", "VOXHALL_API_KEY_FILE", "VOXHALL_KEY_STREAMS"];

#[derive(clap::Args, Debug, Default, Deserialize, Merge)]
#[serde(default, deny_unknown_fields)]
#[merge(strategy = merge::option::overwrite_none)]
pub struct Settings {
    /// A model's name, hub repository, folder or file; repeat to load several [default: en_US-ljspeech-medium]
    #[arg(long, short, env = "VOXHALL_MODEL", value_delimiter = ',')]
    #[serde(deserialize_with = "one_or_many")]
    #[merge(strategy = merge::vec::overwrite_empty)]
    pub model: Vec<String>,
    /// Whether a request may have any model loaded that is on disk [default: true]
    #[arg(long, env = "VOXHALL_ON_DEMAND", value_name = "BOOL")]
    pub on_demand: Option<bool>,
    /// How long a model that a request has loaded may be idle [default: 300]
    #[arg(long, env = "VOXHALL_UNLOAD_AFTER", value_name = "SECONDS")]
    pub unload_after: Option<u32>,
    /// A Llama, a Qwen or fish-agent, which answers in conversations: a hub repository, folder or GGUF file; or with --chat-url, that server's name for its model
    #[arg(long, env = "VOXHALL_CHAT_MODEL", value_name = "MODEL")]
    pub chat_model: Option<String>,
    /// An OpenAI-compatible server that answers instead, such as http://localhost:11434/v1
    #[arg(long, env = "VOXHALL_CHAT_URL", value_name = "URL", hide_env_values = true)]
    pub chat_url: Option<String>,
    /// That server's API key
    #[arg(long, env = "VOXHALL_CHAT_KEY", value_name = "KEY", hide_env_values = true)]
    pub chat_key: Option<String>,
    /// How long that server may say nothing [default: 60]
    #[arg(long, env = "VOXHALL_CHAT_TIMEOUT", value_name = "SECONDS")]
    pub chat_timeout: Option<NonZeroU32>,
    /// The most answers that one chat may ask for [default: 8]
    #[arg(long, env = "VOXHALL_MAX_SAMPLES", value_name = "N")]
    pub max_samples: Option<NonZeroUsize>,
    /// The address to listen on [default: 127.0.0.1]
    #[arg(long, env = "VOXHALL_HOST")]
    pub host: Option<String>,
    /// The port to listen on, or 0 for any free one [default: 8000]
    #[arg(long, short, env = "VOXHALL_PORT")]
    pub port: Option<u16>,
    /// Also serve Home Assistant's Wyoming protocol on this port, usually 10200
    #[arg(long, env = "VOXHALL_WYOMING_PORT", value_name = "PORT")]
    pub wyoming_port: Option<u16>,
    /// The server to behave like, where the APIs disagree [default: openai]
    #[arg(long, env = "VOXHALL_COMPAT")]
    pub compat: Option<Compat>,
    /// A key that requests must carry; repeat for several
    #[arg(long, env = "VOXHALL_API_KEY", value_name = "KEY", hide_env_values = true)]
    #[serde(deserialize_with = "one_or_many")]
    #[merge(strategy = merge::vec::overwrite_empty)]
    pub api_key: Vec<String>,
    /// The same, for a key that may also pull, load and unload models
    #[arg(long, env = "VOXHALL_ADMIN_KEY", value_name = "KEY", hide_env_values = true)]
    #[serde(deserialize_with = "one_or_many")]
    #[merge(strategy = merge::vec::overwrite_empty)]
    pub admin_key: Vec<String>,
    /// A file of lines such as `KEY name=NAME streams=N role=admin`
    #[arg(long, env = "VOXHALL_API_KEY_FILE", value_name = "FILE")]
    pub api_key_file: Option<PathBuf>,
    /// Requests that each key may have in progress [default: no limit]
    #[arg(long, env = "VOXHALL_KEY_STREAMS", value_name = "N")]
    pub key_streams: Option<NonZeroUsize>,
    /// Also serve /metrics, /livez and /readyz on this port, with no key
    #[arg(long, env = "VOXHALL_METRICS_PORT", value_name = "PORT")]
    pub metrics_port: Option<u16>,
    /// The form of the log [default: text]
    #[arg(long, env = "VOXHALL_LOG_FORMAT")]
    pub log_format: Option<logging::Format>,
    /// How long to go on taking requests after SIGTERM, while saying that it is not ready [default: 0]
    #[arg(long, env = "VOXHALL_DRAIN_DELAY", value_name = "SECONDS")]
    pub drain_delay: Option<u32>,
    /// How long replies in progress may take after that [default: 30]
    #[arg(long, env = "VOXHALL_DRAIN_TIMEOUT", value_name = "SECONDS")]
    pub drain_timeout: Option<u32>,
    /// How long a connection or socket may be idle [default: 120]
    #[arg(long, env = "VOXHALL_IDLE_TIMEOUT", value_name = "SECONDS")]
    pub idle_timeout: Option<NonZeroU32>,
    /// Connections open at once; more wait to be accepted [default: 4096]
    #[arg(long, env = "VOXHALL_MAX_CONNECTIONS", value_name = "N")]
    pub max_connections: Option<NonZeroUsize>,
    /// A web page that may use this server, such as https://example.org, or * for any; repeat for several
    #[arg(long, env = "VOXHALL_CORS_ORIGIN", value_name = "ORIGIN", value_delimiter = ',')]
    #[serde(deserialize_with = "one_or_many")]
    #[merge(strategy = merge::vec::overwrite_empty)]
    pub cors_origin: Vec<String>,
    /// A public name that this server answers to without a key, such as tts.example.org or *.example.org; repeat for several
    #[arg(long, env = "VOXHALL_ALLOWED_HOST", value_name = "NAME", value_delimiter = ',')]
    #[serde(deserialize_with = "one_or_many")]
    #[merge(strategy = merge::vec::overwrite_empty)]
    pub allowed_host: Vec<String>,
    /// The most that each API key's stored voices may take, or the shared ones with no keys; 0 is no limit [default: 512]
    #[arg(long, env = "VOXHALL_VOICE_QUOTA", value_name = "MIB")]
    pub voice_quota: Option<u32>,
    /// Requests worked on at once on each device; fewer are let in if more would stall listeners [default: 64]
    #[arg(long, env = "VOXHALL_MAX_STREAMS", value_name = "N")]
    pub max_streams: Option<NonZeroUsize>,
    /// Streams in one forward pass [default: --max-streams]
    #[arg(long, env = "VOXHALL_MAX_BATCH", value_name = "N")]
    pub max_batch: Option<NonZeroUsize>,
    /// Requests that may wait for room before more get status 429 [default: 256]
    #[arg(long, env = "VOXHALL_MAX_QUEUE", value_name = "N")]
    pub max_queue: Option<usize>,
    /// How long a request may wait for room [default: 25]
    #[arg(long, env = "VOXHALL_MAX_WAIT", value_name = "SECONDS")]
    pub max_wait: Option<u32>,
    /// The longest text in characters, or 0 for no limit [default: 200000]
    #[arg(long, env = "VOXHALL_MAX_TEXT_LENGTH", value_name = "N")]
    pub max_text_length: Option<usize>,
    /// The most frames in a sentence of a token-by-token model [default: by its text]
    #[arg(long, env = "VOXHALL_MAX_FRAMES", value_name = "N")]
    pub max_frames: Option<NonZeroUsize>,
    /// How many steps of a new stream go ahead of others' [default: those before its first audio]
    #[arg(long, env = "VOXHALL_PRIORITY_STEPS", value_name = "N")]
    pub priority_steps: Option<usize>,
    /// A file of lines such as `SQL = sequel`, for every request
    #[arg(long, env = "VOXHALL_PRONUNCIATIONS", value_name = "FILE")]
    pub pronunciations: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    #[merge(strategy = Merge::merge)]
    pub loading: Loading,
    #[command(flatten)]
    #[serde(flatten)]
    #[merge(strategy = Merge::merge)]
    pub sources: VoiceSources,
    /// A YAML file with any of these settings, such as `max_streams: 16`
    #[arg(long, env = "VOXHALL_CONFIG", value_name = "FILE")]
    #[serde(skip)]
    #[merge(skip)]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    #[serde(skip)]
    #[merge(skip)]
    pub foreign: Foreign,
}

impl Settings {
    /// Fills what the flags left open from every other source.
    pub fn complete(mut self) -> Result<Self> {
        check_variables()?;
        (self.api_key, self.admin_key) = (keys::split(&self.api_key)?, keys::split(&self.admin_key)?);
        // A replaced server's flag is a flag, and so beats Voxhall's own variable.
        let given = self.foreign.settings()?;
        compat::check_conflicts(&given, &self)?;
        let file = settings_file::read(self.config.clone(), self.compat)?;
        let dialect = self.compat.or(file.compat).unwrap_or_default();
        self.foreign.report_unused();
        let mode = self.foreign.mode;
        let defaults = self.foreign.defaults(dialect);
        let mut settings = given.or(self).or(compat::from_variables()?).or(file).or(defaults);
        if settings.model.is_empty() && mode == Mode::Tts {
            settings.model.push(voxhall_models::DEFAULT_MODEL.to_owned());
        }
        // The replaced servers' scripts ask for a GPU as a matter of course.
        if let (true, Err(error)) = (dialect != Compat::OpenAi, settings.loading.backends()) {
            tracing::warn!("{error:#}; the CPU is used");
            settings.loading.device = Some("cpu".to_owned());
        }
        ensure!(
            settings.api_key.iter().chain(&settings.admin_key).all(|key| !key.trim().is_empty()),
            "an API key is empty"
        );
        Ok(settings)
    }

    /// One line of the file. Read alone, a wrong value can be blamed on its key.
    pub fn from_key(key: &str, mut value: Value) -> Result<Self> {
        if let Value::String(text) = &mut value
            && (["compat", "precision", "log_format"].contains(&key)
                || key == "asr_model" && text.eq_ignore_ascii_case("none"))
        {
            *text = text.trim().to_lowercase().replace('_', "-");
        }
        Ok(serde_json::from_value(json!({key: value}))?)
    }

    /// Fills what this leaves open.
    pub fn or(mut self, other: Self) -> Self {
        self.merge(other);
        self
    }

    pub fn address(&self) -> (&str, u16) {
        (self.host.as_deref().unwrap_or("127.0.0.1"), self.port.unwrap_or(8000))
    }

    pub fn offers_disk(&self) -> bool {
        self.on_demand.unwrap_or(true)
    }

    /// The chat model, unless it is another server's.
    pub fn own_chat_model(&self) -> Option<&String> {
        self.chat_model.as_ref().filter(|_| self.chat_url.is_none())
    }

    fn chat_server(&self) -> Result<Option<ChatServer>> {
        let Some(url) = &self.chat_url else {
            ensure!(
                self.chat_key.is_none() && self.chat_timeout.is_none(),
                "--chat-key and --chat-timeout need a --chat-url"
            );
            return Ok(None);
        };
        let model = self
            .chat_model
            .as_deref()
            .context("--chat-url needs a --chat-model, which is that server's name for its model")?;
        let patience = Duration::from_secs(self.chat_timeout.map_or(60, |seconds| seconds.get().into()));
        let server = ChatServer::new(url, model, self.chat_key.as_deref(), patience);
        server.map(Some).map_err(anyhow::Error::msg).context("cannot use --chat-url")
    }

    pub fn options(&self) -> Result<Options> {
        let mut options = Options::default();
        options.compat = self.compat.unwrap_or_default();
        options.max_frames = self.max_frames.map(usize::from);
        options.max_samples = self.max_samples.map(usize::from);
        options.chat_server = self.chat_server()?;
        options.api_keys = keys::gather(
            &self.api_key,
            &self.admin_key,
            self.api_key_file.as_deref(),
            self.key_streams.map(usize::from),
        )?;
        options.idle_timeout = self.idle_timeout.map(|seconds| Duration::from_secs(seconds.get().into()));
        options.max_connections = self.max_connections.map(usize::from);
        ensure!(self.key_streams.is_none() || !options.api_keys.is_empty(), "--key-streams needs an API key");
        options.cors_origins =
            self.cors_origin.iter().map(|origin| access::origin(origin)).collect::<Result<_>>()?;
        options.allowed_hosts =
            self.allowed_host.iter().map(|host| access::host(host)).collect::<Result<_>>()?;
        // The operator chose the name that it listens on.
        options.allowed_hosts.extend(access::host(self.address().0));
        options.recogniser_names = match self.loading.asr_model.as_deref() {
            Some("none") => Vec::new(),
            name => voxhall_models::recogniser_names(name.unwrap_or(voxhall_models::DEFAULT_RECOGNISER)),
        };
        options.recogniser_languages = options
            .recogniser_names
            .first()
            .map(|name| voxhall_models::recogniser_languages(name))
            .unwrap_or_default();
        options.on_demand = Some(OnDemand {
            source: Arc::new(HubCache { loading: self.loading.clone(), limits: self.limits() }),
            unload_after: Duration::from_secs(self.unload_after.unwrap_or(USUAL_UNLOAD_SECONDS).into()),
            offers_disk: self.offers_disk(),
            recogniser: self
                .loading
                .asr_model
                .is_none()
                .then(|| voxhall_models::DEFAULT_RECOGNISER.to_owned()),
        });
        let folder = std::env::temp_dir();
        let unusable =
            || format!("cannot use the temporary folder {}; TMPDIR names another", folder.display());
        options.temporary_bytes = Some(voxhall_server::temporary_room().with_context(unusable)?);
        options.memory_bytes = Some(startup::memory_limit());
        options.logs_requests = true;
        options.is_device_lost = Some(|device| voxhall_models::Backend::loss_of(device).is_some());
        options.pronunciations = self.pronunciations.as_deref().map(startup::pronunciations).transpose()?;
        Ok(options)
    }

    pub fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.max_streams = self.max_streams.map_or(limits.max_streams, usize::from);
        limits.max_batch = self.max_batch.map_or(limits.max_streams, usize::from);
        limits.max_queue = self.max_queue.unwrap_or(limits.max_queue);
        limits.max_wait =
            self.max_wait.map_or(limits.max_wait, |seconds| Duration::from_secs(seconds.into()));
        limits.max_text_length = self.max_text_length.unwrap_or(limits.max_text_length);
        limits.priority_steps = self.priority_steps;
        limits
    }
}

/// A mistyped key must not leave the server open. Otherwise only near misses are refused, since Kubernetes and
/// people's scripts have variables of this prefix too.
fn check_variables() -> Result<()> {
    let known = settings_file::setting_names();
    for variable in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let is_key = variable.to_uppercase().strip_prefix("VOXHALL_").is_some_and(keys::may_be_credential);
        ensure!(
            !is_key || KEY_VARIABLES.contains(&variable.as_str()),
            "{variable} is not a setting; a key goes in VOXHALL_API_KEY"
        );
        let Some(name) = variable.strip_prefix("VOXHALL_").map(str::to_lowercase) else { continue };
        let nearest = known.iter().map(|known| (strsim::damerau_levenshtein(known, &name), known)).min();
        if let Some((1, meant)) = nearest {
            bail!("{variable} is not a setting; VOXHALL_{} is", meant.to_uppercase());
        }
    }
    Ok(())
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a text or a list of them")]
    enum Names {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Names::deserialize(deserializer)? {
        Names::One(name) => vec![name],
        Names::Many(names) => names,
    })
}
