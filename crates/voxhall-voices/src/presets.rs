//! The voices file: names for a speaker together with a language, a style and a length limit.

use std::fmt::Display;
use std::path::Path;

use indexmap::IndexMap;
use serde_json::{Map, Value, from_value};
use voxhall_engine::Request;

use crate::{Result, VoiceError};

#[derive(Default)]
pub(crate) struct Preset {
    speaker: Option<String>,
    language: Option<String>,
    instruct: Option<String>,
    max_new_tokens: Option<usize>,
}

impl Preset {
    /// In the file's order.
    pub fn read_file(path: &Path) -> Result<IndexMap<String, Self>> {
        let fault = |cause: &dyn Display| VoiceError::in_file(path.display(), cause);
        let text = voxhall_text::read_text(path).map_err(|error| fault(&error))?;
        let presets: IndexMap<String, Map<String, Value>> =
            serde_json::from_str(&text).map_err(|error| fault(&error))?;
        let read = |(name, keys): (String, _)| match Self::from_keys(&name, keys) {
            Ok(preset) => Ok((name, preset)),
            Err(cause) => Err(fault(&format!("in the voice {name:?}, {cause}"))),
        };
        presets.into_iter().map(read).collect()
    }

    fn from_keys(name: &str, keys: Map<String, Value>) -> Result<Self, String> {
        let mut preset = Self::default();
        for (key, value) in voxhall_text::snake_case_keys(keys).map_err(|error| error.to_string())? {
            let outcome = match key.as_str() {
                "speaker" => from_value(value).map(|speaker| preset.speaker = speaker),
                "language" => from_value(value).map(|language| preset.language = language),
                "instruct" => from_value(value).map(|instruct| preset.instruct = instruct),
                "max_new_tokens" => from_value(value).map(|most| preset.max_new_tokens = most),
                // Files written for another server may hold more, and must still load.
                _ => {
                    tracing::warn!(
                        "{key:?} in the voice {name:?} has no effect; the keys are speaker, language, instruct and max_new_tokens"
                    );
                    continue;
                }
            };
            outcome.map_err(|error| format!("{key} is wrong: {error}"))?;
        }
        Ok(preset)
    }

    /// Fills what the request leaves open, and returns the speaker. Empty instructions clear the preset's.
    pub fn apply(&self, name: &str, request: &mut Request) -> String {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.trim().is_empty());
        request.language = given(&request.language).or_else(|| self.language.clone());
        request.instructions = request.instructions.take().or_else(|| self.instruct.clone());
        request.sampling.max_tokens =
            request.sampling.max_tokens.filter(|&most| most > 0).or(self.max_new_tokens);
        self.speaker(name).to_owned()
    }

    /// Without one of its own, a preset's name is its speaker.
    pub fn speaker<'a>(&'a self, name: &'a str) -> &'a str {
        self.speaker.as_deref().filter(|speaker| !speaker.trim().is_empty()).unwrap_or(name)
    }
}
