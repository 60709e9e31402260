//! The loaded models, and how a request's names pick one.

use std::sync::Arc;

use crate::pipeline::{Order, SpeechJob};
use crate::schedule::Job;
use crate::{Error, Family, ModelInfo, Request};

/// Stock clients send these whatever the server offers, so they always mean the default voice.
const OPENAI_VOICES: [&str; 13] = [
    "alloy", "ash", "ballad", "cedar", "coral", "echo", "fable", "marin", "nova", "onyx", "sage", "shimmer",
    "verse",
];
const VOICES_SUGGESTED: usize = 5;
/// How much of a caller's name an error repeats.
const ECHOED_CHARS: usize = 64;

/// A loaded model of any family.
pub struct Model {
    info: ModelInfo,
    make_job: Box<dyn Fn(Order) -> Box<dyn Job> + Send + Sync>,
}

impl Model {
    pub fn new(family: impl Family) -> Self {
        let (info, family) = (family.info().clone(), Arc::new(family));
        Self { info, make_job: Box::new(move |order| Box::new(SpeechJob::new(family.clone(), order))) }
    }

    pub fn info(&self) -> &ModelInfo {
        &self.info
    }

    pub(crate) fn job(&self, order: Order) -> Box<dyn Job> {
        (self.make_job)(order)
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Choice {
    pub model: usize,
    pub voice: usize,
    pub language: Option<usize>,
}

pub(crate) fn choose(models: &[&ModelInfo], request: &Request) -> Result<Choice, Error> {
    let language = given(&request.language).filter(|language| !language.eq_ignore_ascii_case("auto"));
    let mut candidates: Vec<_> = models.iter().copied().enumerate().collect();
    if let Some(named) = given(&request.model).and_then(|name| find(models.iter().map(|m| &m.id), name)) {
        candidates = vec![candidates[named]];
    }
    if let Some(language) = language {
        candidates.sort_by_key(|(_, model)| find_language(model, language).is_err());
    }

    let voices = || candidates.iter().flat_map(|(_, model)| &model.voices);
    let default_of = |(index, model): (usize, &ModelInfo)| (index, model.default_voice);
    let (model, voice) = match given(&request.voice) {
        None => default_of(candidates[0]),
        Some(name) => {
            let mut places =
                candidates.iter().flat_map(|(m, model)| (0..model.voices.len()).map(move |v| (*m, v)));
            let by_model_id = || find(candidates.iter().map(|(_, model)| &model.id), name);
            let by_alias = || OPENAI_VOICES.iter().any(|alias| alias.eq_ignore_ascii_case(name)).then_some(0);
            find(voices(), name)
                .and_then(|position| places.nth(position))
                .or_else(|| by_model_id().or_else(by_alias).map(|index| default_of(candidates[index])))
                .ok_or_else(|| unknown_voice(name, voices().collect()))?
        }
    };
    let language = language.map(|name| find_language(models[model], name)).transpose()?.flatten();
    Ok(Choice { model, voice, language })
}

fn given(name: &Option<String>) -> Option<&str> {
    name.as_deref().map(str::trim).filter(|name| !name.is_empty())
}

/// Matches exactly, and then ignoring case.
fn find<'a>(mut names: impl Iterator<Item = &'a String> + Clone, wanted: &str) -> Option<usize> {
    names.clone().position(|name| name == wanted).or_else(|| {
        let wanted = wanted.to_lowercase();
        names.position(|name| name.to_lowercase() == wanted)
    })
}

fn find_language(model: &ModelInfo, wanted: &str) -> Result<Option<usize>, Error> {
    let code = wanted.split(['-', '_']).next().unwrap_or(wanted);
    let found = model.languages.iter().position(|language| {
        language.code.eq_ignore_ascii_case(code) || language.name.eq_ignore_ascii_case(wanted)
    });
    if found.is_some() || model.languages.is_empty() {
        return Ok(found);
    }
    let spoken: Vec<_> = model.languages.iter().map(|l| format!("{} ({})", l.name, l.code)).collect();
    let message = format!("{} does not speak {:?}; it speaks {}", model.id, echo(wanted), spoken.join(", "));
    Err(Error::invalid("language", message))
}

fn unknown_voice(name: &str, mut voices: Vec<&String>) -> Error {
    let name = echo(name);
    voices.sort_by_cached_key(|voice| strsim::levenshtein(voice, &name));
    let nearest: Vec<_> = voices.iter().take(VOICES_SUGGESTED).map(|voice| voice.as_str()).collect();
    Error::invalid("voice", format!("there is no voice named {name:?}; try {}", nearest.join(", ")))
}

fn echo(name: &str) -> String {
    name.chars().take(ECHOED_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Language;

    fn pick(model: &str, voice: &str, language: &str) -> Result<(usize, usize), String> {
        let mut english = ModelInfo::new("amy", 22_050, 256);
        english.languages = vec![Language { code: "en".into(), name: "English".into() }];
        let mut german = ModelInfo::new("chor", 22_050, 256);
        german.languages = vec![Language { code: "de".into(), name: "German".into() }];
        (german.voices, german.default_voice) = (["Eva", "eva", "Jörg", "nova"].map(Into::into).into(), 2);

        let mut request = Request::new("x");
        [request.model, request.voice, request.language] =
            [model, voice, language].map(|name| Some(name.into()));
        let choice = choose(&[&english, &german], &request).map_err(|error| error.to_string())?;
        Ok((choice.model, choice.voice))
    }

    #[test]
    fn the_model_decides_then_the_voice_then_the_language() {
        assert_eq!(pick("tts-1", "", "Auto"), Ok((0, 0)));
        assert_eq!(pick("CHOR", "alloy", ""), Ok((1, 2)));
        assert_eq!(pick("tts-1", "chor", ""), Ok((1, 2)));
        assert_eq!(pick("tts-1", "alloy", "de_AT"), Ok((1, 2)));
        assert_eq!(pick("", "", "german"), Ok((1, 2)));
    }

    #[test]
    fn an_exact_name_beats_another_case_and_an_alias() {
        assert_eq!(["eva", "EVA", "JÖRG", "nova"].map(|voice| pick("", voice, "").unwrap().1), [1, 0, 2, 3]);
    }

    #[test]
    fn a_mismatch_is_refused_with_what_would_work() {
        assert!(pick("", "Jorg", "").unwrap_err().contains("try Jörg, "));
        assert!(pick("amy", "Eva", "").unwrap_err().ends_with("try amy"));
        assert!(pick("", "amy", "de").unwrap_err().ends_with("it speaks English (en)"));
    }
}
