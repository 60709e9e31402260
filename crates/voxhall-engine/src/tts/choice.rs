//! How a request's names pick a model, a voice and a language.

use voxhall_text::Literacy;

use super::{blend, stock_voices};
use crate::api::names::{ECHOED_CHARS, echo, find, given};
use crate::api::{Error, ModelInfo, Request, Source};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Choice {
    pub model: usize,
    pub voice: usize,
    pub unlisted_voice: Option<String>,
    pub blend: Vec<(usize, f32)>,
    pub language: Option<usize>,
}

pub(crate) fn choose(models: &[&ModelInfo], request: &Request) -> Result<Choice, Error> {
    if models.is_empty() {
        return Err(Error::Unsupported("no loaded model can speak"));
    }
    let language = asked_language(request);
    let mut candidates: Vec<_> = models.iter().copied().enumerate().collect();
    if let Some(named) = find_model(models, &request.model)? {
        candidates = vec![candidates[named]];
    }
    if let Some(language) = language {
        candidates.sort_by_key(|(_, model)| find_language(model, language).is_err());
    }

    if let Some(reference) = &request.reference {
        candidates = keep_cloners(candidates, models, reference.source())?;
    }

    let voices = || candidates.iter().flat_map(|(_, model)| &model.voices);
    let default_of = |(index, model): (usize, &ModelInfo)| (index, default_voice(model, language));
    let name = given(&request.voice).filter(|_| request.reference.is_none());
    let mut unlisted_voice = None;
    let mut blend = Vec::new();
    let blender = |name| {
        candidates.iter().find(|(_, model)| model.takes_as_blend(name) && find(voices(), name).is_none())
    };
    let (model, voice) = match (name, name.and_then(blender)) {
        (None, _) => default_of(candidates[0]),
        (Some(name), Some(&(index, model))) => {
            let unknown = |part: &str| Error::unknown_voice(part, model.voices.iter().map(String::as_str));
            blend = blend::parse(name, |part| find(model.voices.iter(), part).ok_or_else(|| unknown(part)))?;
            (index, blend[0].0)
        }
        (Some(name), None) => {
            let mut places =
                candidates.iter().flat_map(|(m, model)| (0..model.voices.len()).map(move |v| (*m, v)));
            let by_model_id = || find(candidates.iter().map(|(_, model)| &model.id), name);
            let by_stock_name = || {
                let (index, default) = default_of(candidates[0]);
                request.is_stock_voice(name).then(|| {
                    (index, stock_voices::voice_for(name, request.stock_voices, models[index], default))
                })
            };
            let mut by_any_name = || {
                let index =
                    candidates.iter().position(|(_, model)| model.takes_any_voice && is_plain_name(name))?;
                unlisted_voice = Some(name.to_owned());
                Some(index)
            };
            find(voices(), name)
                .and_then(|position| places.nth(position))
                .or_else(|| by_model_id().map(|index| default_of(candidates[index])))
                .or_else(by_stock_name)
                .or_else(|| by_any_name().map(|index| default_of(candidates[index])))
                .ok_or_else(|| Error::unknown_voice(name, voices().map(String::as_str)))?
        }
    };
    let language = language.map(|name| find_language(models[model], name)).transpose()?.flatten();
    Ok(Choice { model, voice, unlisted_voice, blend, language })
}

/// The model's own, unless another suits the language better.
fn default_voice(model: &ModelInfo, language: Option<&str>) -> usize {
    let suits = |&voice: &usize| {
        let own = model.voice_languages.get(voice).zip(language);
        own.is_some_and(|(&own, wanted)| model.languages[own].is_named(wanted))
    };
    [model.default_voice].into_iter().chain(0..model.voices.len()).find(suits).unwrap_or(model.default_voice)
}

/// `None` if no model is named.
fn find_model(models: &[&ModelInfo], name: &Option<String>) -> Result<Option<usize>, Error> {
    let ids = || models.iter().map(|model| &model.id);
    let unknown = |name| Error::unknown_model(name, "--model", ids().map(String::as_str));
    given(name).map(|name| find(ids(), name).ok_or_else(|| unknown(name))).transpose()
}

fn asked_language(request: &Request) -> Option<&str> {
    given(&request.language).filter(|language| !language.eq_ignore_ascii_case("auto"))
}

/// The language that a choice is read in, if that is settled.
pub(crate) fn language_of<'a>(model: &'a ModelInfo, choice: &Choice) -> Option<&'a str> {
    let own = model.voice_languages.get(choice.voice).copied().or((model.languages.len() == 1).then_some(0));
    Some(&model.languages[choice.language.or(own)?].code)
}

/// A model that reads tokens knows all its languages at once. One that reads phonemes knows one at a time.
pub(crate) fn literacy(model: &ModelInfo, choice: &Choice) -> Literacy {
    match language_of(model, choice).filter(|_| !model.samples_tokens) {
        Some(language) => Literacy::of([language]),
        None => Literacy::of(model.languages.iter().map(|language| language.code.as_str())),
    }
}

/// As [`choose`]. But if the request leaves the voice open, and the usual one cannot read its text, the choice is
/// one that can.
pub(crate) fn choose_for_text(models: &[&ModelInfo], request: &Request) -> Result<Choice, Error> {
    let usual = choose(models, request)?;
    let is_open = given(&request.voice).is_none_or(|name| request.is_stock_voice(name))
        && asked_language(request).is_none();
    let literacy_of = |choice: &Choice| literacy(models[choice.model], choice);
    if !is_open
        || literacy_of(&usual).unreadable(&request.text).amount == 0
        || voxhall_text::voices_named(&request.text).next().is_some()
    {
        return Ok(usual);
    }
    let words = voxhall_text::words_to_read(&request.text, &request.style(models[usual.model].tags));
    if !literacy_of(&usual).unreadable(&words).is_most {
        return Ok(usual);
    }
    let mut attempt = Request {
        voice: request.voice.clone(),
        stock_voices: request.stock_voices,
        reference: request.reference.clone(),
        ..Request::default()
    };
    let named = find_model(models, &request.model)?;
    let mut others = Vec::new();
    for (_, model) in models.iter().enumerate().filter(|(index, _)| named.is_none_or(|named| named == *index))
    {
        attempt.model = Some(model.id.clone());
        // A model that reads tokens tells the language for itself.
        let languages = model.languages.iter().filter(|_| !model.samples_tokens);
        for language in [None].into_iter().chain(languages.map(|language| Some(language.code.clone()))) {
            attempt.language = language;
            others.extend(choose(models, &attempt));
        }
    }
    let rank = |choice: &Choice| {
        let literacy = literacy_of(choice);
        (literacy.unreadable(&words).amount, literacy.breadth())
    };
    Ok([usual].into_iter().chain(others).min_by_key(rank).expect("there is the usual one"))
}

/// A name goes into the prompt, where anything more could pass for the text.
fn is_plain_name(name: &str) -> bool {
    name.chars().count() <= ECHOED_CHARS && !name.contains(|c: char| c.is_control() || c == ':')
}

fn keep_cloners<'a>(
    mut candidates: Vec<(usize, &'a ModelInfo)>,
    models: &[&ModelInfo],
    source: &Source,
) -> Result<Vec<(usize, &'a ModelInfo)>, Error> {
    let first = candidates[0].1;
    candidates.retain(|(_, model)| model.clones);
    if candidates.is_empty() {
        let other = models.iter().find(|model| model.clones).ok_or(Error::CannotClone)?;
        return Err(Error::invalid("model", format!("{} cannot clone a voice; {} can", first.id, other.id)));
    }
    let first = candidates[0].1;
    candidates.retain(|(_, model)| model.check_reference(source).is_ok());
    if candidates.is_empty() {
        first.check_reference(source)?;
    }
    Ok(candidates)
}

fn find_language(model: &ModelInfo, wanted: &str) -> Result<Option<usize>, Error> {
    let found = model.languages.iter().position(|language| language.is_named(wanted));
    if found.is_some() || model.languages.is_empty() {
        return Ok(found);
    }
    let spoken: Vec<_> = model.languages.iter().map(|l| format!("{} ({})", l.name, l.code)).collect();
    let message = format!("{} does not speak {:?}; it speaks {}", model.id, echo(wanted), spoken.join(", "));
    Err(Error::invalid("language", message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Language;

    fn request(text: &str) -> Request {
        Request { stock_voices: stock_voices::tests::NAMES, ..Request::new(text) }
    }

    fn pick(model: &str, voice: &str, language: &str) -> Result<(usize, usize), String> {
        let mut english = ModelInfo::new("amy", 22_050, 256);
        english.languages = vec![Language { code: "en".into(), name: "English".into() }];
        let mut german = ModelInfo::new("chor", 22_050, 256);
        german.languages = vec![Language { code: "de".into(), name: "German".into() }];
        (german.voices, german.default_voice) = (["Eva", "eva", "Jörg", "nova"].map(Into::into).into(), 2);

        let mut request = request("x");
        [request.model, request.voice, request.language] =
            [model, voice, language].map(|name| Some(name.into()));
        let choice = choose(&[&english, &german], &request).map_err(|error| error.to_string())?;
        Ok((choice.model, choice.voice))
    }

    #[test]
    fn the_model_decides_then_the_voice_then_the_language() {
        assert_eq!(pick("", "", "Auto"), Ok((0, 0)));
        assert_eq!(pick("CHOR", "alloy", ""), Ok((1, 2)));
        assert_eq!(pick("", "chor", ""), Ok((1, 2)));
        assert_eq!(pick("", "alloy", "de_AT"), Ok((1, 2)));
        assert_eq!(pick("", "", "german"), Ok((1, 2)));
    }

    #[test]
    fn a_language_with_no_voice_named_gets_one_of_its_own() {
        let mut model = ModelInfo::new("many", 24_000, 600);
        model.languages =
            ["en", "es", "fr"].map(|code| Language { code: code.into(), name: code.into() }).into();
        (model.voices, model.voice_languages) = (["al", "ann", "eva"].map(Into::into).into(), vec![0, 0, 1]);
        model.default_voice = 1;
        let voice = |(voice, language): (&str, &str)| {
            let request =
                Request { voice: Some(voice.into()), language: Some(language.into()), ..request("x") };
            choose(&[&model], &request).unwrap().voice
        };
        let asked = [("", "es-MX"), ("alloy", "es"), ("al", "es"), ("", "en"), ("", "fr"), ("", "")];
        assert_eq!(asked.map(voice), [2, 2, 0, 1, 1, 1]);
        assert!(matches!(model.languages_of("eva"), [only] if only.code == "es"));
        assert_eq!(model.languages_of("a preset").len(), 3);
    }

    #[test]
    fn a_text_goes_to_a_voice_that_can_read_it_unless_one_is_named() {
        let models = ["en", "ja", "ru", "zh"].map(|code| {
            let mut model = ModelInfo::new(code, 22_050, 256);
            model.languages = vec![Language { code: code.into(), name: code.into() }];
            model
        });
        let model = |(text, voice): (&str, &str)| {
            let request = Request { voice: Some(voice.into()), ..request(text) };
            choose_for_text(&models.each_ref(), &request).unwrap().model
        };
        let asked = [
            ("你好", ""),
            ("元気です", ""),
            ("Привет", "nova"),
            ("Привет", "en"),
            ("Say привет", ""),
            ("ᎣᏏᏲ", ""),
        ];
        assert_eq!(asked.map(model), [3, 1, 2, 0, 0, 0]);
    }

    #[test]
    fn an_exact_name_beats_another_case_and_an_alias() {
        assert_eq!(["eva", "EVA", "JÖRG", "nova"].map(|voice| pick("", voice, "").unwrap().1), [1, 0, 2, 3]);
    }

    #[test]
    fn a_blend_has_shares_that_add_up_to_one_and_is_refused_with_its_fault() {
        let mut model = ModelInfo::new("mixer", 24_000, 600);
        (model.voices, model.blends_voices) = (["ann", "bob", "c+d"].map(Into::into).into(), true);
        let blend = |voice: &str| {
            let request = Request { voice: Some(voice.into()), ..request("x") };
            choose(&[&model], &request)
                .map(|choice| (choice.voice, choice.blend))
                .map_err(|error| error.to_string())
        };
        assert_eq!(blend("ann + BOB( 3 )"), Ok((1, vec![(1, 0.75), (0, 0.25)])));
        assert_eq!(blend("c+d"), Ok((2, vec![])));
        assert_eq!(blend("ann(3)-bob"), Ok((0, vec![(0, 0.75), (1, -0.25)])));
        assert_eq!(blend("bob-ann"), Ok((1, vec![(1, 0.5), (0, -0.5)])));
        assert!(blend("en_US-amy-low").unwrap_err().contains("named \"en_US-amy-low\""));
        let many = ["ann"; 9].join("+");
        for (voice, fault) in
            [("ann+bib", "try bob"), ("ann+", "after each"), (&many, "up to 8"), ("ann(2)*bob", "only +")]
        {
            assert!(blend(voice).unwrap_err().contains(fault), "{voice}");
        }
        for weight in ["(0)", "(-1)", "(nan)", "(inf)", "(2", "()"] {
            assert!(blend(&format!("ann{weight}+bob")).unwrap_err().contains("weights from"), "{weight}");
        }
    }

    #[test]
    fn a_mismatch_is_refused_with_what_would_work() {
        assert!(pick("", "Jorg", "").unwrap_err().contains("try Jörg, "));
        assert!(pick("kokoro", "", "").unwrap_err().contains("(amy, chor)"));
        assert!(pick("amy", "Eva", "").unwrap_err().ends_with("try amy"));
        assert!(pick("", "amy", "de").unwrap_err().ends_with("it speaks English (en)"));
    }
}
