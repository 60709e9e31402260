//! Abbreviations: what is said for them, and which of their full stops end no sentence.

use super::locale::{Locale, Table, longest, row};
use super::ordinals::is_determiner;
use crate::spoken::token::{Reading, Token};

pub(super) fn abbreviation(first: Token, locale: &Locale) -> Option<Reading> {
    // The `M.` of `J. M. Vale` is an initial.
    let is_initial = first.width() == 1 && first.prev().is(".") && first.prev().prev().is_capitals();
    if !first.is_word() || first.is_attached() || is_initial {
        return None;
    }
    let find = |table: Table| {
        longest(first, |written| row(table, written).or_else(|| row(table, &uncapitalised(written))))
    };
    let (said, last) = find(locale.closers)
        .or_else(|| find(locale.labels).filter(|(_, last)| last.next().is_digits()))
        .or_else(|| find(locale.titles).filter(|(_, last)| !last.next().is_edge()))?;
    let ends_sentence = last.is(".") && last.next().is_edge();
    Some(first.say_through(if ends_sentence { last.prev() } else { last }, said))
}

fn uncapitalised(word: &str) -> String {
    let mut letters = word.chars();
    letters.next().into_iter().flat_map(char::to_lowercase).chain(letters).collect()
}

impl Locale {
    /// Whether the sentence goes on after `word` and a full stop. `earlier` is the word before, and `next` the
    /// character after.
    pub fn goes_on_after(&self, earlier: &str, word: &str, next: char) -> bool {
        let lowered = uncapitalised(word);
        let is_among = |table: Table, last_parts: usize| {
            table.iter().flat_map(|(forms, _)| forms.split(' ')).filter(|form| form.contains('.')).any(
                |form| {
                    form.trim_end_matches('.')
                        .rsplit('.')
                        .skip(last_parts)
                        .any(|part| part == word || part == lowered)
                },
            )
        };
        let is_ordinal =
            word.len() == 3 && word.parse::<u16>().is_ok() && is_determiner(&earlier.to_lowercase());
        is_among(self.titles, 0)
            || is_among(self.closers, 1)
            || next.is_numeric()
                && (is_among(self.labels, 0) || self.month(word, false) != self.month(word, true))
            || self.is_german() && is_ordinal
            || (next.is_uppercase() || "€$£".contains(next)) && is_among(self.scales, 0)
    }
}
