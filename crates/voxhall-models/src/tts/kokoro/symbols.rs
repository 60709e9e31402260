//! From text to Kokoro's ids.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use voxhall_engine::Language;
use voxhall_text::{Lexicons, MisakiPhonemizer, Phonetic};

use crate::source::files::read_json;
use crate::tts::lines::Alphabet;

/// Starts and ends an utterance.
const EDGE: [u32; 1] = [0];
const MARKS: &str = ";:,.!?—…\"”)";

/// The letter that starts its voices' names, its code, its name and its voice in eSpeak.
pub(super) const LANGUAGES: [(char, &str, &str, &str); 7] = [
    ('a', "en", "American English", "en-us"),
    ('b', "en", "British English", "en"),
    ('e', "es", "Spanish", "es"),
    ('f', "fr", "French", "fr"),
    ('h', "hi", "Hindi", "hi"),
    ('i', "it", "Italian", "it"),
    ('p', "pt", "Brazilian Portuguese", "pt-br"),
];

#[derive(Deserialize)]
pub(super) struct Symbols {
    vocab: HashMap<String, u32>,
    #[serde(skip)]
    lexicons: Lexicons,
}

pub(super) struct Reader<'a> {
    symbols: &'a Symbols,
    phonemizer: MisakiPhonemizer<'a>,
}

pub(super) fn languages() -> Vec<Language> {
    let language = |&(_, code, name, _): &(_, &str, &str, _)| Language {
        code: code.to_owned(),
        name: name.rsplit(' ').take(1).collect(),
    };
    LANGUAGES[1..].iter().map(language).collect()
}

/// Which of [`languages`] a voice speaks. Both kinds of English are the first.
pub(super) fn listed_language(voice: &str) -> usize {
    language_of(voice).unwrap_or(0).saturating_sub(1)
}

pub(super) fn region(voice: &str) -> String {
    if language_of(voice) == Some(1) { "GB" } else { "" }.to_owned()
}

/// Which of [`LANGUAGES`] a name such as `bf_emma` says.
pub(super) fn language_of(voice: &str) -> Option<usize> {
    let is_coded = matches!(voice.as_bytes(), [_, b'f' | b'm', b'_', ..]);
    LANGUAGES.iter().position(|language| is_coded && voice.starts_with(language.0))
}

impl Symbols {
    pub fn read(path: &Path) -> Result<Self> {
        let model = read_json::<serde_json::Value>(path)?.get_mut("model").map(serde_json::Value::take);
        let mut symbols = Self::deserialize(model.unwrap_or_default())
            .with_context(|| format!("{} has no vocabulary", path.display()))?;
        symbols.vocab.retain(|_, id| !EDGE.contains(id));
        Ok(symbols)
    }

    /// For the voice's own language, unless another is asked for by its code.
    pub fn reader(&self, voice: &str, code: Option<&str>) -> Result<Reader<'_>> {
        let own = LANGUAGES[language_of(voice).unwrap_or(0)];
        let asked = LANGUAGES.into_iter().find(|language| code == Some(language.1) && language.1 != own.1);
        Ok(Reader {
            symbols: self,
            phonemizer: MisakiPhonemizer::new(asked.unwrap_or(own).3, &self.lexicons)?,
        })
    }

    /// Those of an utterance, less any phonemes that the model lacks.
    pub fn ids_of(&self, phonemes: &str) -> Vec<u32> {
        let ids = phonemes.split_inclusive(|_| true).filter_map(|symbol| self.vocab.get(symbol).copied());
        EDGE.into_iter().chain(ids).chain(EDGE).collect()
    }

    fn is_mark(&self, id: &u32) -> bool {
        MARKS.split_inclusive(|_| true).any(|mark| self.vocab.get(mark) == Some(id))
    }

    pub fn ends_in_mark(&self, ids: &[u32]) -> bool {
        ids.iter().nth_back(EDGE.len()).is_some_and(|id| self.is_mark(id))
    }

    pub fn last_sound(&self, ids: &[u32]) -> usize {
        let is_sound = |id| !EDGE.contains(id) && !self.is_mark(id) && self.vocab.get(" ") != Some(id);
        ids.iter().rposition(is_sound).unwrap_or(0)
    }
}

impl Alphabet for Reader<'_> {
    fn sentences(&self, text: &str, given: &[Phonetic]) -> Result<Vec<Vec<&str>>> {
        let phonemes = self.phonemizer.phonemes(text, given)?;
        let known =
            phonemes.split_inclusive(|_| true).filter_map(|symbol| self.symbols.vocab.get_key_value(symbol));
        let symbols: Vec<_> = known.map(|(symbol, _)| symbol.as_str()).collect();
        Ok(symbols
            .iter()
            .any(|symbol| symbol.starts_with(char::is_alphabetic))
            .then_some(symbols)
            .into_iter()
            .collect())
    }

    fn opening(&self, symbols: &[&str]) -> Vec<u32> {
        EDGE.into_iter().chain(symbols.iter().map(|&symbol| self.symbols.vocab[symbol])).collect()
    }

    fn ending(&self) -> &[u32] {
        &EDGE
    }
}
