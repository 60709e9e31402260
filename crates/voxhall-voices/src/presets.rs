//! The voices file: names for a speaker together with a language, a style and a length limit.

use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;
use voxhall_engine::Request;

use crate::{Result, VoiceError};

#[derive(Deserialize)]
pub(crate) struct Preset {
    speaker: Option<String>,
    language: Option<String>,
    instruct: Option<String>,
    max_new_tokens: Option<usize>,
}

impl Preset {
    /// In the file's order.
    pub fn read_file(path: &Path) -> Result<IndexMap<String, Self>> {
        let text =
            std::fs::read_to_string(path).map_err(|error| VoiceError::in_file(path.display(), error))?;
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| VoiceError::in_file(path.display(), error))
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
