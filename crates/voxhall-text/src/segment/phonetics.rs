//! Follows the words whose phonemes were given, from where they were written to where they are said.

use std::ops::Range;

use super::Segmenter;
use crate::Phonetic;
use crate::clean::Respelling;
use crate::traced::Traced;

impl Segmenter {
    /// Those of a sentence. The text's own come before the list's, and words that a sentence's end divides have none.
    pub(super) fn phonetics(
        &mut self,
        said: &Traced,
        span: &Range<usize>,
        listed: Vec<Respelling>,
    ) -> Vec<Phonetic> {
        let (written, earlier_end) =
            (&mut self.cleaner.respellings, std::mem::replace(&mut self.said_to, span.end));
        let count = written.partition_point(|given| given.span.start < span.end);
        let next = self.cleaner.cleaned.made_from(&(span.end..usize::MAX));
        let next_start = (!next.is_empty()).then(|| self.cleaner.cleaned.origin(next).start);
        let is_whole = |given: &Respelling| {
            earlier_end <= given.span.start && next_start.is_none_or(|next| given.span.end <= next)
        };
        let mut phonetics = Vec::<Phonetic>::new();
        for Respelling { span, phonemes } in written.drain(..count).filter(is_whole).chain(listed) {
            let bytes = said.made_from(&span);
            let words = said.text[bytes.clone()].trim_start();
            let start = bytes.end - words.len();
            let range = start..start + words.trim_end_matches([' ', '.', ',', '!', '?']).len();
            let is_free = phonetics
                .iter()
                .all(|other| other.range.end <= range.start || range.end <= other.range.start);
            phonetics.extend((is_free && !range.is_empty()).then_some(Phonetic { range, phonemes }));
        }
        phonetics.sort_by_key(|phonetic| phonetic.range.start);
        phonetics
    }
}

/// Those of a part of a sentence, counted from its start.
pub(super) fn within(phonetics: &[Phonetic], part: Range<usize>) -> Vec<Phonetic> {
    let inside =
        phonetics.iter().filter(|given| part.start <= given.range.start && given.range.end <= part.end);
    let moved = |Phonetic { range, phonemes }| Phonetic {
        range: range.start - part.start..range.end - part.start,
        phonemes,
    };
    inside.cloned().map(moved).collect()
}
