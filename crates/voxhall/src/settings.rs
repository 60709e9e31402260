//! The settings of `serve`. A flag beats its variable, which beats the YAML file.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Deserializer};
use voxhall_engine::Limits;

use crate::startup::{Memory, VoiceSources};

#[derive(clap::Args, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// A model's name, hub repository, folder or file; repeat to load several [default: en_US-ljspeech-medium]
    #[arg(long, short, env = "VOXHALL_MODEL", value_delimiter = ',')]
    #[serde(deserialize_with = "one_or_many")]
    model: Vec<String>,
    /// The address to listen on [default: 127.0.0.1]
    #[arg(long, env = "VOXHALL_HOST")]
    host: Option<String>,
    /// The port to listen on, or 0 for any free one [default: 8000]
    #[arg(long, short, env = "VOXHALL_PORT")]
    port: Option<u16>,
    /// Requests worked on at once; fewer are let in if more would stall listeners [default: 64]
    #[arg(long, env = "VOXHALL_MAX_STREAMS", value_name = "N")]
    max_streams: Option<NonZeroUsize>,
    /// Streams in one forward pass [default: --max-streams]
    #[arg(long, env = "VOXHALL_MAX_BATCH", value_name = "N")]
    max_batch: Option<NonZeroUsize>,
    /// Requests that may wait for room before more get status 429 [default: 256]
    #[arg(long, env = "VOXHALL_MAX_QUEUE", value_name = "N")]
    max_queue: Option<usize>,
    /// How long a request may wait for room [default: 25]
    #[arg(long, env = "VOXHALL_MAX_WAIT", value_name = "SECONDS")]
    max_wait: Option<u32>,
    /// The longest text in characters, or 0 for no limit [default: 200000]
    #[arg(long, env = "VOXHALL_MAX_TEXT_LENGTH", value_name = "N")]
    max_text_length: Option<usize>,
    #[command(flatten)]
    #[serde(flatten)]
    pub memory: Memory,
    #[command(flatten)]
    #[serde(flatten)]
    pub sources: VoiceSources,
    /// A YAML file with any of these settings, such as `max_streams: 16`
    #[arg(long, env = "VOXHALL_CONFIG", value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
}

impl Settings {
    /// Fills what flags and variables left open from the YAML file.
    pub fn with_file(self) -> Result<Self> {
        let Some(path) = &self.config else { return Ok(self) };
        let context = || format!("cannot read the settings in {}", path.display());
        let text = std::fs::read_to_string(path).with_context(context)?;
        let file = serde_saphyr::from_str::<Option<Self>>(&text).with_context(context)?.unwrap_or_default();
        Ok(Self {
            model: if self.model.is_empty() { file.model } else { self.model },
            host: self.host.or(file.host),
            port: self.port.or(file.port),
            max_streams: self.max_streams.or(file.max_streams),
            max_batch: self.max_batch.or(file.max_batch),
            max_queue: self.max_queue.or(file.max_queue),
            max_wait: self.max_wait.or(file.max_wait),
            max_text_length: self.max_text_length.or(file.max_text_length),
            memory: Memory {
                precision: self.memory.precision.or(file.memory.precision),
                kv_memory: self.memory.kv_memory.or(file.memory.kv_memory),
            },
            sources: VoiceSources {
                data_dir: self.sources.data_dir.or(file.sources.data_dir),
                voices: self.sources.voices.or(file.sources.voices),
                profiles_dir: self.sources.profiles_dir.or(file.sources.profiles_dir),
            },
            config: None,
        })
    }

    pub fn models(&self) -> Vec<String> {
        if self.model.is_empty() {
            vec![voxhall_models::DEFAULT_MODEL.to_owned()]
        } else {
            self.model.clone()
        }
    }

    pub fn address(&self) -> (&str, u16) {
        (self.host.as_deref().unwrap_or("127.0.0.1"), self.port.unwrap_or(8000))
    }

    pub fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.max_streams = self.max_streams.map_or(limits.max_streams, usize::from);
        limits.max_batch = self.max_batch.map_or(limits.max_streams, usize::from);
        limits.max_queue = self.max_queue.unwrap_or(limits.max_queue);
        limits.max_wait =
            self.max_wait.map_or(limits.max_wait, |seconds| Duration::from_secs(seconds.into()));
        limits.max_text_length = self.max_text_length.unwrap_or(limits.max_text_length);
        limits
    }
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a model name or a list of them")]
    enum Names {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Names::deserialize(deserializer)? {
        Names::One(name) => vec![name],
        Names::Many(names) => names,
    })
}
