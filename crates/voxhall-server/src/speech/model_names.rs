//! What a request's `model` means. No model answers in the place of another.

use voxhall_engine::Error;

use crate::Server;
use crate::error::ApiError;

/// Those that are listed. Stock clients send them whatever the server offers, so they mean the default.
pub(crate) const OPENAI_SPEECH_MODELS: [&str; 4] =
    ["tts-1", "tts-1-hd", "gpt-4o-mini-tts", "gpt-4o-mini-tts-2025-12-15"];
const OPENAI_RECOGNISERS: [&str; 5] = [
    "whisper-1",
    "gpt-transcribe",
    "gpt-4o-transcribe",
    "gpt-4o-mini-transcribe",
    "gpt-4o-transcribe-diarize",
];
pub(crate) const FISH_MODELS: [&str; 11] = [
    "speech-1.5",
    "speech-1.6",
    "s1",
    "s1-mini",
    "s2-pro",
    "s2.1-pro",
    "s2.1-pro-free",
    "s3-pro",
    "s3-pro-free",
    "drama-3",
    "agent-x0",
];

/// What a route does with a name that is no loaded model's.
#[derive(Clone, Copy, Default)]
pub(crate) struct ModelRule {
    /// Its own API's names for the default, besides OpenAI's.
    pub stock_names: &'static [&'static str],
    /// Whether the server that it replaces took any name.
    pub ignores_unknown: bool,
}

impl Server {
    /// The id of the model, or `None` for the default. A name that is ignored is noted.
    pub(crate) fn speech_model(
        &self,
        name: Option<&str>,
        rule: ModelRule,
        ignored: &mut Vec<&'static str>,
    ) -> Result<Option<String>, ApiError> {
        let Some(name) = given(name) else { return Ok(None) };
        match self.engine()?.model_named(name) {
            Ok(id) => Ok(Some(id)),
            Err(_) if is_one_of(name, &OPENAI_SPEECH_MODELS) || is_one_of(name, rule.stock_names) => Ok(None),
            Err(_) if rule.ignores_unknown => {
                ignored.push("model");
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }

    pub(crate) fn check_recogniser(&self, name: Option<&str>) -> Result<(), ApiError> {
        let own = &self.options.recogniser_names;
        let is_known = |name: &&str| {
            own.is_empty()
                || own.iter().any(|own| own.eq_ignore_ascii_case(name))
                || is_one_of(name, &OPENAI_RECOGNISERS)
        };
        match given(name).filter(|name| !is_known(name)) {
            Some(name) => {
                Err(Error::unknown_model(name, "--asr-model", own.iter().take(1).map(String::as_str)).into())
            }
            None => Ok(()),
        }
    }
}

fn given(name: Option<&str>) -> Option<&str> {
    name.map(str::trim).filter(|name| !name.is_empty())
}

/// A snapshot, such as `tts-1-1106`, is its model's name and a date.
fn is_one_of(name: &str, stock: &[&str]) -> bool {
    let name = name.to_ascii_lowercase();
    let is_date = |rest: &str| {
        rest.len() > 4 && rest.starts_with('-') && rest.chars().all(|c| c.is_ascii_digit() || c == '-')
    };
    stock.iter().filter_map(|stock| name.strip_prefix(stock)).any(|rest| rest.is_empty() || is_date(rest))
}
