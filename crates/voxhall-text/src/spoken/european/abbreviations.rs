//! Abbreviations: what is said for them, and which of their full stops end no sentence.

use super::locale::{Locale, Table, longest, row};
use super::ordinals::is_determiner;
use crate::spoken::token::{Reading, Token};

/// Labels that are whole words too.
const WORDS: &str = "art vol cap";

pub(super) fn abbreviation(first: Token, locale: &Locale) -> Option<Reading> {
    // The `M.` of `J. M. Vale` is an initial.
    let is_initial = first.width() == 1 && first.prev().is(".") && first.prev().prev().is_capitals();
    if !first.is_alphanumeric() || first.is_attached() || is_initial {
        return None;
    }
    let find = |table: Table| {
        longest(first, |written| row(table, written).or_else(|| row(table, &uncapitalised(written))))
    };
    // A label's number counts nothing, which tells it from `un vol. 3 heures plus tard`.
    let is_label = |last: Token| {
        last.next().is_digits() && !(first.is_in_any_case(WORDS) && locale.is_noun(last.next().next()))
    };
    let (said, last) = (find(locale.closers).map(|(said, last)| (said, locale.before_final_stop(last))))
        .or_else(|| find(locale.labels).filter(|&(_, last)| is_label(last)))
        .or_else(|| find(locale.titles).filter(|&(_, last)| leads_on(first, last, locale)))?;
    // Italian shortens the title of a woman as that of a man.
    let is_feminine =
        locale.code == "it" && said.ends_with("or") && first.prev().is_in_any_case("la alla della dalla");
    let ending = if !is_feminine {
        ""
    } else if said == "signor" {
        "a"
    } else {
        "essa"
    };
    Some(first.say_through(last, format!("{said}{ending}")))
}

/// The `M.` of `la taille M. Elle est bien` does not.
fn leads_on(first: Token, last: Token, locale: &Locale) -> bool {
    let is_letter = first.width() == 1 && last == first.next();
    let is_final = locale.before_final_stop(last) == first && !last.next().is("Le La De Du");
    !(last.next().is_edge() || is_letter && is_final)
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
            || is_among(self.closers, usize::from(!next.is_lowercase()))
            || next.is_numeric()
                && (is_among(self.labels, 0)
                    || self.is_german() && word.ends_with("str")
                    || self.month(word, false) != self.month(word, true))
            || self.is_german() && is_ordinal
            || (next.is_uppercase() || "€$£".contains(next)) && is_among(self.scales, 0)
    }
}
