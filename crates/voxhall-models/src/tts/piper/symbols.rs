//! From text to the ids that a voice was trained on.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use unicode_normalization::UnicodeNormalization;
use voxhall_text::{Phonemizer, Phonetic};

use super::config::Config;
use crate::tts::lines::Alphabet;

const PAD: &str = "_";
const BEGIN: &str = "^";
const END: &str = "$";

pub(super) struct Symbols {
    /// `None` for a voice that reads letters.
    phonemizer: Option<Phonemizer>,
    ids: HashMap<String, Vec<u32>>,
    /// Runs of phonemes that count as one symbol, longest first.
    clusters: Vec<String>,
}

impl Symbols {
    pub fn new(config: &Config, vocabulary: usize) -> Result<Self> {
        let voice = config.espeak_voice()?;
        if voice == Some("ar") {
            tracing::warn!("Arabic is read as written, so send text that has its vowel marks");
        }
        let phonemizer = voice.map(Phonemizer::new).transpose()?;
        let ids = config.phoneme_id_map.clone();
        let has_marks =
            [PAD, BEGIN, END].iter().all(|mark| ids.get(*mark).is_some_and(|ids| !ids.is_empty()));
        ensure!(has_marks, "its phoneme_id_map lacks one of {PAD}, {BEGIN} and {END}");
        let fits = ids.values().flatten().all(|&id| (id as usize) < vocabulary);
        ensure!(fits, "its phoneme_id_map has ids beyond the model's {vocabulary} symbols");

        let mut clusters: Vec<_> =
            config.vowel_clusters.iter().flatten().map(|cluster| cluster.concat()).collect();
        clusters.retain(|cluster| !cluster.is_empty());
        clusters.sort_by_key(|cluster| std::cmp::Reverse(cluster.len()));
        Ok(Self { phonemizer, ids, clusters })
    }

    /// A few seconds of something that the voice can say, whatever its language.
    pub fn sample_text(&self) -> String {
        if self.phonemizer.is_some() {
            return "1 2 3 4 5, 6 7 8 9.".to_owned();
        }
        let mut letters: Vec<_> = self.ids.keys().map(String::as_str).collect();
        letters.retain(|letter| letter.chars().all(char::is_alphabetic));
        letters.sort_unstable();
        letters.chunks(4).take(10).map(|word| word.concat() + " ").collect()
    }

    /// One list of ids for each utterance.
    pub fn encode(&self, text: &str) -> Result<Vec<Vec<u32>>> {
        Ok(self.lines(text, &[], false)?.into_iter().map(|line| line.ids).collect())
    }

    /// Voices that read letters were mostly trained in lower case, and would drop every capital. The
    /// three structural symbols are never taken from a caller's text.
    fn letters(&self, text: &str) -> String {
        let fold = |c: char| {
            if self.ids.contains_key(&c.to_string()) { c.to_string() } else { c.to_lowercase().collect() }
        };
        text.nfd().map(fold).filter(|letter| ![PAD, BEGIN, END].contains(&letter.as_str())).collect()
    }

    /// Drops what the voice has no id for.
    fn split(&self, mut sentence: &str) -> Vec<&str> {
        let mut symbols = Vec::new();
        while let Some(first) = sentence.chars().next() {
            let cluster = self.clusters.iter().find(|cluster| sentence.starts_with(cluster.as_str()));
            let (symbol, rest) = sentence.split_at(cluster.map_or(first.len_utf8(), String::len));
            symbols.extend(self.ids.get_key_value(symbol).map(|(symbol, _)| symbol.as_str()));
            sentence = rest;
        }
        symbols
    }
}

impl Alphabet for Symbols {
    fn sentences(&self, text: &str, given: &[Phonetic]) -> Result<Vec<Vec<&str>>> {
        let sentences = match &self.phonemizer {
            Some(phonemizer) => phonemizer.sentences(text, given)?,
            None => vec![self.letters(text)],
        };
        Ok(sentences.iter().map(|sentence| self.split(sentence)).collect())
    }

    fn opening(&self, symbols: &[&str]) -> Vec<u32> {
        let padded = [BEGIN].iter().chain(symbols).flat_map(|&symbol| [symbol, PAD]);
        padded.flat_map(|symbol| &self.ids[symbol]).copied().collect()
    }

    fn ending(&self) -> &[u32] {
        &self.ids[END]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tts::lines::MAX_SYMBOLS;

    fn symbols(phoneme_type: &str) -> Result<Symbols> {
        let config = serde_json::json!({
            "audio": {"sample_rate": 16000},
            "phoneme_type": phoneme_type,
            "phoneme_id_map": {"_": [0], "^": [1], "$": [2], " ": [3], "a": [4], "i": [5, 6], "ai": [7]},
            "vowel_clusters": [["a", "i"]],
        });
        Symbols::new(&serde_json::from_value(config)?, 8)
    }

    #[test]
    fn symbols_are_padded_clustered_and_skipped_when_unknown() {
        let ids = symbols("PhonemeType.TEXT").unwrap().encode("iÁ $zai").unwrap();
        assert_eq!(ids, [[1, 0, 5, 6, 0, 4, 0, 3, 0, 7, 0, 2]]);
    }

    #[test]
    fn an_overlong_sentence_is_split_between_words_and_loses_nothing() {
        let utterances = symbols("text").unwrap().encode(&"aaaaaa ".repeat(150)).unwrap();
        assert_eq!(utterances.len(), 3);
        assert!(utterances.iter().all(|ids| ids.len() <= 2 * MAX_SYMBOLS + 3 && ids.ends_with(&[3, 0, 2])));
        assert_eq!(utterances.concat().iter().filter(|&&id| id == 4).count(), 900);
    }

    #[test]
    fn another_phoneme_type_is_refused_by_name() {
        assert!(symbols("pinyin").err().unwrap().to_string().contains("pinyin"));
    }
}
