//! What the families that read phonemes share: utterances of a bounded length, and the words in each.

use std::ops::Range;

use anyhow::Result;
use voxhall_text::{Phonetic, word_ranges};

use crate::tts::words::locate;

/// Attention costs the square of the length, and a short text can be a long run of numbers.
pub(crate) const MAX_SYMBOLS: usize = 400;

/// One utterance.
#[derive(Clone, Default)]
pub(crate) struct Line {
    pub ids: Vec<u32>,
    /// Which word of the text it starts with, and each word's ids. These are found only on request.
    pub first_word: usize,
    pub words: Vec<Range<usize>>,
}

/// A model's way from text to ids.
pub(crate) trait Alphabet {
    /// The symbols of each sentence, without any that the model lacks.
    fn sentences(&self, text: &str, given: &[Phonetic]) -> Result<Vec<Vec<&str>>>;

    /// The ids of an utterance that starts with these symbols, as far as they go.
    fn opening(&self, symbols: &[&str]) -> Vec<u32>;

    /// The ids that end an utterance.
    fn ending(&self) -> &[u32];

    fn lines(&self, text: &str, given: &[Phonetic], wants_words: bool) -> Result<Vec<Line>> {
        let sentences = self.sentences(text, given)?;
        let utterances: Vec<_> = sentences.iter().flat_map(|symbols| split(symbols)).collect();
        let mut spans = Vec::new();
        if wants_words {
            let alone = word_ranges(text).into_iter().map(|word| {
                let given = Vec::from_iter(share_of(&word, text, given));
                Ok(self.sentences(&text[word], &given)?.concat())
            });
            spans = locate(&utterances.concat(), &alone.collect::<Result<Vec<_>>>()?);
        }
        let (mut lines, mut first_word, mut start) = (Vec::new(), 0, 0);
        for (index, symbols) in utterances.iter().enumerate() {
            let (is_last, spans) = (index + 1 == utterances.len(), &spans[first_word..]);
            let count = spans.partition_point(|span| is_last || span.start < start + symbols.len());
            let id = |at: usize| self.opening(&symbols[..(at - start).min(symbols.len())]).len();
            let words = spans[..count].iter().map(|span| id(span.start)..id(span.end)).collect();
            lines.push(Line { ids: [&self.opening(symbols), self.ending()].concat(), first_word, words });
            (first_word, start) = (first_word + count, start + symbols.len());
        }
        Ok(lines)
    }
}

impl Line {
    /// Which words of its text it says.
    pub fn word_numbers(&self) -> Range<usize> {
        self.first_word..self.first_word + self.words.len()
    }
}

/// The phonemes given for one word, as for a text of that word alone.
fn share_of(word: &Range<usize>, text: &str, given: &[Phonetic]) -> Option<Phonetic> {
    let whole = given.iter().find(|whole| whole.range.contains(&word.start))?;
    let place = text[whole.range.start..word.start].matches(' ').count();
    let range = 0..word.end.min(whole.range.end) - word.start;
    Some(Phonetic { range, phonemes: whole.phonemes.split_whitespace().nth(place)?.to_owned() })
}

/// Cuts between words where it can.
fn split<'a, 'b>(mut symbols: &'a [&'b str]) -> impl Iterator<Item = &'a [&'b str]> {
    std::iter::from_fn(move || {
        let last_space = || symbols[..MAX_SYMBOLS].iter().rposition(|&symbol| symbol == " ");
        let len = if symbols.len() <= MAX_SYMBOLS {
            symbols.len()
        } else {
            last_space().map_or(MAX_SYMBOLS, |at| at + 1)
        };
        symbols.split_off(..len).filter(|part| !part.is_empty())
    })
}
