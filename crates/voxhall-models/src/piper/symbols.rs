//! From text to the ids that a voice was trained on.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Result, ensure};
use unicode_normalization::UnicodeNormalization;
use voxhall_text::{Phonemizer, word_ranges};

use super::config::Config;
use super::words;

const PAD: &str = "_";
const BEGIN: &str = "^";
const END: &str = "$";
/// Attention costs the square of the length, and a short text can be a long run of numbers.
const MAX_SYMBOLS: usize = 400;

/// One utterance.
#[derive(Clone, Default)]
pub(super) struct Line {
    pub ids: Vec<u32>,
    /// Which word of the text it starts with, and each word's ids. These are found only on request.
    pub first_word: usize,
    pub words: Vec<Range<usize>>,
}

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
        Ok(self.utterances(text)?.iter().map(|symbols| self.ids_of(symbols)).collect())
    }

    /// The same, with the words of the text that start in each.
    pub fn encode_with_words(&self, text: &str) -> Result<Vec<Line>> {
        let utterances = self.utterances(text)?;
        let alone = word_ranges(text).into_iter().map(|word| Ok(self.utterances(&text[word])?.concat()));
        let mut places = &words::locate(&utterances.concat(), &alone.collect::<Result<Vec<_>>>()?)[..];
        let (mut lines, mut first_word, mut start) = (Vec::new(), 0, 0);
        for (index, symbols) in utterances.iter().enumerate() {
            let is_last = index + 1 == utterances.len();
            let count = places.partition_point(|place| is_last || place.start < start + symbols.len());
            let id = |at: usize| {
                self.ids_of(&symbols[..(at - start).min(symbols.len())]).len() - self.ids[END].len()
            };
            let words = places[..count].iter().map(|place| id(place.start)..id(place.end)).collect();
            lines.push(Line { ids: self.ids_of(symbols), first_word, words });
            (places, first_word, start) = (&places[count..], first_word + count, start + symbols.len());
        }
        Ok(lines)
    }

    fn ids_of(&self, symbols: &[&str]) -> Vec<u32> {
        let padded = [BEGIN].iter().chain(symbols).flat_map(|&symbol| [symbol, PAD]).chain([END]);
        padded.flat_map(|symbol| &self.ids[symbol]).copied().collect()
    }

    fn utterances(&self, text: &str) -> Result<Vec<Vec<&str>>> {
        let sentences = match &self.phonemizer {
            Some(phonemizer) => phonemizer.sentences(text)?,
            None => vec![self.letters(text)],
        };
        let mut utterances = Vec::new();
        for sentence in &sentences {
            let symbols = self.split(sentence);
            let mut rest = &symbols[..];
            while !rest.is_empty() {
                let last_space = || rest[..MAX_SYMBOLS].iter().rposition(|&symbol| symbol == " ");
                let len = if rest.len() <= MAX_SYMBOLS {
                    rest.len()
                } else {
                    last_space().map_or(MAX_SYMBOLS, |at| at + 1)
                };
                utterances.push(rest[..len].to_vec());
                rest = &rest[len..];
            }
        }
        Ok(utterances)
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

#[cfg(test)]
mod tests {
    use super::*;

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
