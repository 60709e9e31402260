//! What the operator decides.

use std::sync::Arc;
use std::time::Duration;

use voxhall_text::Pronunciations;

use crate::on_demand::OnDemand;
use crate::tasks::ChatServer;

/// Whose behaviour wins where the replaced servers disagree and no answer suits them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Compat {
    #[default]
    #[serde(rename = "openai")]
    #[value(name = "openai")]
    OpenAi,
    Orpheus,
    Qwen3Speaker,
    #[serde(rename = "qwen3-customvoice")]
    #[value(name = "qwen3-customvoice")]
    Qwen3CustomVoice,
    Fish,
    FishCpp,
}

#[derive(Clone, Default)]
#[non_exhaustive]
pub struct ApiKey {
    pub secret: String,
    /// Whose voices it adds, and what the log calls it. Without one, a name is made from its digest.
    pub name: Option<String>,
    /// The most requests that it may have in progress.
    pub streams: Option<usize>,
    /// Whether it may pull, load and unload models.
    pub is_admin: bool,
}

#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    pub compat: Compat,
    /// With any, a request needs one of them.
    pub api_keys: Vec<ApiKey>,
    /// The web pages that may use this server, or `*` for all.
    pub cors_origins: Vec<String>,
    /// The public names that it answers to if it has no keys, in lower case. Each may start with `*`.
    pub allowed_hosts: Vec<String>,
    /// The names by which a request may ask for the recogniser, the usual one first. With none, any will do.
    pub recogniser_names: Vec<String>,
    /// The ISO codes of its languages. Wyoming offers it only if it has some.
    pub recogniser_languages: Vec<String>,
    /// Without it, there are only the engine's own models.
    pub on_demand: Option<OnDemand>,
    /// The most memory that the process may use, of which the budgets take a part.
    pub memory_bytes: Option<u64>,
    /// What [`temporary_room`](crate::temporary_room) gave.
    pub temporary_bytes: Option<u64>,
    /// The most frames in a sentence, whatever a request asks for.
    pub max_frames: Option<usize>,
    /// The most answers that one chat may ask for. `None` is 8.
    pub max_samples: Option<usize>,
    /// The language model, in place of any that the engine has.
    pub chat_server: Option<ChatServer>,
    /// For every request, after its own.
    pub pronunciations: Option<Arc<Pronunciations>>,
    /// How long a connection may say nothing while nothing is being said to it. `None` is two minutes.
    pub idle_timeout: Option<Duration>,
    /// `None` is 4096.
    pub max_connections: Option<usize>,
    /// Whether each request gets a line in the log.
    pub logs_requests: bool,
    /// Says whether the device of this name has stopped working for good. It must answer at once.
    pub is_device_lost: Option<fn(&str) -> bool>,
}

impl Options {
    pub(crate) fn idle_timeout(&self) -> Duration {
        self.idle_timeout.unwrap_or(Duration::from_secs(120))
    }
}

impl Compat {
    /// These two servers had `/v1/audio/speech` too, with WAV by default, 422 and no unknown voices.
    pub(crate) fn has_own_speech_route(self) -> bool {
        matches!(self, Self::Orpheus | Self::Qwen3CustomVoice)
    }

    pub(crate) fn is_fish(self) -> bool {
        matches!(self, Self::Fish | Self::FishCpp)
    }
}
