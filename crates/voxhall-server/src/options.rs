//! What the operator decides.

use std::sync::Arc;

use voxhall_text::Pronunciations;

/// Whose behaviour wins where the replaced servers disagree and no answer suits them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compat {
    #[default]
    OpenAi,
    Orpheus,
    Qwen3Speaker,
    Qwen3CustomVoice,
    Fish,
    FishCpp,
}

#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    pub compat: Compat,
    /// With any, a request needs one of them.
    pub api_keys: Vec<String>,
    /// The web pages that may use this server, or `*` for all.
    pub cors_origins: Vec<String>,
    /// The most frames in a sentence, whatever a request asks for.
    pub max_frames: Option<usize>,
    /// The most answers that one chat may ask for. `None` is 8.
    pub max_samples: Option<usize>,
    /// For every request, after its own.
    pub pronunciations: Option<Arc<Pronunciations>>,
}

impl Compat {
    /// These two servers had `/v1/audio/speech` too, with WAV by default, 422 and no unknown voices.
    pub(crate) fn has_own_speech_route(self) -> bool {
        matches!(self, Self::Orpheus | Self::Qwen3CustomVoice)
    }

    pub(crate) fn allows_any_origin(self) -> bool {
        matches!(self, Self::Fish | Self::Qwen3CustomVoice)
    }
}
