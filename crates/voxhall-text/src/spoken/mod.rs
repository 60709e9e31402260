//! Rewrites written forms, such as `$5` and `Dr.`, into what a person would say.
//!
//! At each token the rules are tried in order, and the first that gives a reading takes the tokens it covers.

mod abbreviations;
mod addresses;
mod amounts;
mod capitals;
mod codes;
mod dates;
mod european;
mod figures;
mod language;
mod minus;
mod money;
mod number;
mod numerals;
mod roman;
mod signs;
#[cfg(test)]
pub(crate) mod tests;
mod times;
mod token;
mod units;
mod verses;
mod vocabulary;

pub(crate) use european::Locale;
pub(crate) use figures::to_figures;
pub(crate) use language::looks_english;
pub(crate) use roman::value as roman_value;
pub(crate) use token::is_spaced_letter;
use token::{Reading, Sentence, Token};

use crate::traced::Edit;
use crate::words::RAISED_DIGITS;

type Rule = fn(Token) -> Option<Reading>;

/// From the narrowest form to the widest. `amounts::amount` takes any digits that are left.
const NUMBER_RULES: &[Rule] = &[
    dates::numeric,
    codes::phone,
    codes::lettered_phone,
    verses::verse,
    times::clock,
    codes::version,
    money::money,
    dates::decade,
    dates::day,
    amounts::ordinal,
    amounts::idiom,
    amounts::last_page,
    codes::code,
    amounts::amount,
];
const WORD_RULES: &[Rule] = &[
    money::money,
    dates::hyphenated,
    dates::name,
    abbreviations::abbreviation,
    roman::numeral,
    signs::letter,
    capitals::dotted,
    capitals::initial,
    capitals::capitals,
    vocabulary::without_diaeresis,
];
const SIGN_RULES: &[Rule] = &[codes::phone, money::money, dates::decade, amounts::amount, signs::sign];

/// A word may follow these with no space.
const OPENERS: &str = " ([{<\"'“‘«-‑–—/";

/// What the rules know beyond a sentence's own words.
#[derive(Clone, Copy, Default)]
pub(crate) struct Setting {
    /// Whether `3/4/2027` is in April, in English.
    pub is_day_first: bool,
    /// Whether nothing else stands on its line.
    pub is_whole_line: bool,
}

/// The edits are in order and apart. `language` is an ISO 639 code, or empty if it is unknown.
pub(crate) fn edits(text: &str, language: &str, setting: Setting) -> Vec<Edit> {
    let mut sentence = Sentence::new(text);
    sentence.setting = setting;
    let (mut token, mut edits) = (sentence.first(), Vec::new());
    while !token.is_edge() {
        let reading = addresses::address(token, language).or_else(|| match language {
            "en" => english(token),
            _ => minus::sign(token, language).or_else(|| european::reading(token, Locale::of(language)?)),
        });
        let reading = reading.unwrap_or_else(|| token.keep());
        token = sentence.after(&reading);
        for edit in reading.edits.into_iter().filter(|edit| edit.said != text[edit.range.clone()]) {
            push_apart(&mut edits, edit, text);
        }
    }
    edits
}

fn english(token: Token) -> Option<Reading> {
    let rules = match token {
        _ if token.is_digits() => NUMBER_RULES,
        _ if token.is_word() => WORD_RULES,
        _ => SIGN_RULES,
    };
    rules.iter().find_map(|rule| rule(token))
}

/// Adds the spaces that keep an edit from running into its neighbours.
pub(crate) fn push_apart(edits: &mut Vec<Edit>, mut edit: Edit, text: &str) {
    let needs_space = match edits.last().filter(|last| last.range.end == edit.range.start) {
        Some(last) => last.said.ends_with(|c| !OPENERS.contains(c)),
        None => text[..edit.range.start].ends_with(|c| !OPENERS.contains(c)),
    };
    if needs_space && edit.said.starts_with(char::is_alphanumeric) {
        edit.said.insert(0, ' ');
    }
    if text[edit.range.end..]
        .starts_with(|c: char| c.is_alphanumeric() && !RAISED_DIGITS.contains(&c) || c == '(')
        && edit.said.ends_with(|c| !OPENERS.contains(c))
    {
        edit.said.push(' ');
    }
    edits.push(edit);
}
