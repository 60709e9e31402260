//! The speech fields of Kokoro-FastAPI.

use std::collections::HashMap;

use serde::{Deserialize, Deserializer, de};
use utoipa::ToSchema;

use crate::error::{ApiError, Result, ensure};
use crate::http::{Flag, Float, VoiceName, fields};
use crate::speech::{SharedFields, Translate};

/// Each is the letter that starts the names of a language's voices.
const LANGUAGES: [(&str, &str); 9] = [
    ("a", "en"),
    ("b", "en"),
    ("e", "es"),
    ("f", "fr"),
    ("h", "hi"),
    ("i", "it"),
    ("j", "ja"),
    ("p", "pt"),
    ("z", "zh"),
];
const TAG: &str = "[voice:";
/// In bytes, so that tags cannot multiply a text.
const LONGEST_NAME: usize = 160;
const MOST_ALIASES: usize = 64;
const MOST_TAGS: usize = 10_000;

fields! {
    pub(crate) struct KokoroFields {
        /// Kokoro's letter for a language, such as `e` for Spanish.
        lang_code: Option<String>,
        /// From 0.1 to 10.
        volume_multiplier: Option<Float>,
        normalization_options: Option<Normalization>,
        /// Whether `[voice:af_sky]` in the text changes the speaker.
        allow_voice_tags: Option<Flag>,
        /// Other names for voices and blends, in `voice` and in those tags.
        #[schema(value_type = Option<HashMap<String, String>>)]
        voice_aliases: Option<Aliases>,
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object")]
struct Normalization {
    normalize: Option<Flag>,
}

/// A voice, bare or as `{"voice": NAME}`.
struct Target(String);

impl<'de> Deserialize<'de> for Target {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(String::new()))
    }
}

impl<'de> de::Visitor<'de> for Target {
    type Value = Self;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a voice, or an object with one")
    }

    fn visit_str<E>(self, voice: &str) -> Result<Self, E> {
        Ok(Self(voice.to_owned()))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        #[derive(Deserialize)]
        struct Paced {
            voice: String,
            rate: Option<Float>,
        }
        let Paced { voice, rate } = Paced::deserialize(de::value::MapAccessDeserializer::new(map))?;
        let refusal = de::Error::custom("an alias cannot have a rate; give the request a speed");
        rate.is_none_or(|Float(rate)| rate == 1.0).then_some(Self(voice)).ok_or(refusal)
    }
}

/// By their names in lower case.
#[derive(Default)]
struct Aliases(HashMap<String, String>);

impl<'de> Deserialize<'de> for Aliases {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Aliases {
    type Value = Self;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "an object of up to {MOST_ALIASES} names, each with a voice or a blend")
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, Target(voice))) = map.next_entry::<String, _>()? {
            self.0.insert(name.trim().to_lowercase(), voice);
            ensure!(self.0.len() <= MOST_ALIASES, de::Error::invalid_length(self.0.len(), &self));
        }
        Ok(self)
    }
}

impl Aliases {
    fn voice<'a>(&'a self, name: &'a str) -> &'a str {
        self.0.get(&name.trim().to_lowercase()).map_or(name, String::as_str).trim()
    }
}

impl Translate for KokoroFields {
    fn translate(self, shared: &mut SharedFields) -> Result<()> {
        let language = |code: String| {
            let known = LANGUAGES.iter().find(|(letter, _)| letter.eq_ignore_ascii_case(&code));
            known.map_or(code, |(_, language)| (*language).to_owned())
        };
        shared.language = shared.language.take().or(self.lang_code.map(language));
        if let Some(Float(factor)) = self.volume_multiplier {
            ensure!((0.1..=10.0).contains(&factor), ApiError::must_be("volume_multiplier", "from 0.1 to 10"));
            shared.extras.gain_db += 20.0 * factor.log10();
        }
        shared.normalize =
            shared.normalize.or(self.normalization_options.and_then(|options| options.normalize));
        let aliases = self.voice_aliases.unwrap_or_default();
        if let Some(VoiceName(name)) = shared.voice.as_mut().filter(|_| !aliases.0.is_empty()) {
            *name = aliases.voice(name).to_owned();
        }
        if let Some(text) = shared.text.as_mut().filter(|_| self.allow_voice_tags == Some(Flag(true))) {
            *text = with_own_tags(text, &aliases)?;
        }
        Ok(())
    }
}

/// From `[voice:af_sky]` to `<voice name="af_sky">`.
fn with_own_tags(text: &str, aliases: &Aliases) -> Result<String> {
    let (mut own, mut read, lower) = (String::new(), 0, text.to_ascii_lowercase());
    for (count, (at, _)) in lower.match_indices(TAG).enumerate() {
        ensure!(
            count < MOST_TAGS,
            ApiError::invalid("input", format!("the text has over {MOST_TAGS} voice tags"))
        );
        let rest = &text[at + TAG.len()..];
        let written = rest.bytes().take(LONGEST_NAME).position(|byte| byte == b']').map(|end| &rest[..end]);
        let is_name =
            |name: &&str| (1..=LONGEST_NAME).contains(&name.len()) && !name.contains(['"', '<', '>', '[']);
        let (written, name) = written
            .filter(is_name)
            .and_then(|written| Some((written, Some(aliases.voice(written)).filter(is_name)?)))
            .ok_or_else(|| ApiError::invalid("input", "a voice tag is written as [voice:af_sky]"))?;
        own.extend([&text[read..at], "<voice name=\"", name, "\">"]);
        read = at + TAG.len() + written.len() + 1;
    }
    Ok(own + &text[read..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_become_our_own_and_a_broken_one_is_refused() {
        let aliases = Aliases([("narrator".to_owned(), "af_bella(2)+af_sky".to_owned())].into());
        let own = |text| with_own_tags(text, &aliases).ok();
        let wanted = r#"É <voice name="af_bella(2)+af_sky">So [sic]. <voice name="am_adam"> Hi"#;
        assert_eq!(own("É [Voice: Narrator ]So [sic]. [voice:am_adam] Hi").unwrap(), wanted);
        for broken in ["[voice:", "[voice:]", "[voice: ]", "[voice:a[voice:b]", "[voice:a\"><break]"] {
            assert_eq!(own(broken), None, "{broken}");
        }
    }
}
