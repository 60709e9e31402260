//! Tells the end of a sentence from the full stop of an abbreviation.

use std::cell::Cell;

use crate::clean::Ahead;
use crate::clean::openings::{
    names_speaker, starts_sentence, starts_with_closer, starts_with_initial, starts_with_zone,
};
use crate::spoken::Locale;
use crate::words::RAISED_DIGITS;

const SENTENCE_MARKS: &[char] = &['?', '!', '।', '॥', '؟', '۔', '։', '።'];
/// Marks of scripts that put no space after them.
pub(super) const WIDE_SENTENCE_MARKS: &[char] = &['。', '？', '！', '｡'];
pub(super) const CLOSERS: &[char] = &['"', '\'', '”', '’', '»', '«', '“', ')', ']', '」', '』', '）'];

/// These stand before a name, so a capital after them starts no sentence.
const TITLES: &[&str] = &[
    "Adm", "Capt", "Cmdr", "Col", "Cpl", "Dra", "Drs", "EE", "Fr", "Ft", "Gen", "Gov", "Hon", "Hr", "Lt",
    "MR", "MRS", "Maj", "Messrs", "Mlle", "Mme", "Mr", "Mrs", "Ms", "Mt", "Mx", "Pres", "Prof", "Pvt", "Rep",
    "Rev", "Sen", "Sgt", "Sig", "Sra", "Srta", "Ste", "Supt", "av", "bzw", "cf", "ggf", "sog", "v", "vgl",
    "viz", "vs", "им", "ул",
];
/// Like initials, these end a sentence only before a word that plainly starts one.
const DOUBTFUL: &[&str] =
    &["Dr", "Fri", "Jr", "Mon", "Sat", "Sr", "St", "Sun", "Thu", "Thur", "Thurs", "Tue", "Tues", "Wed"];
/// A letter after one of these is no initial.
const LETTERED: &[&str] = &["plan", "Plan", "vitamin", "Vitamin", "option", "grade", "type"];
const INTRODUCTIONS: &[&str] = &["e.g", "E.g", "i.e", "I.e", "a.k.a"];
/// These end no sentence before a number or a word in lower case. They match in any case.
const SHORTENED: &[&str] = &[
    "approx", "apr", "apt", "art", "assn", "aug", "ave", "blvd", "bros", "c", "ca", "ch", "chap", "corp",
    "dec", "dept", "ed", "eq", "est", "ext", "feb", "fig", "figs", "govt", "incl", "jan", "jul", "jun",
    "mar", "max", "min", "misc", "no", "nos", "nov", "nr", "oct", "op", "p", "para", "pg", "pp", "pt", "ref",
    "rm", "rs", "rte", "sec", "sep", "sept", "tbsp", "tel", "univ", "ver", "vol", "vols", "abs", "bd", "kap",
    "janv", "févr", "avr", "juil", "déc", "pág", "núm", "стр", "д", "b", "d", "fl",
];
/// Nor do these before a Roman numeral.
const DIVISIONS: &[&str] = &["Art", "Ch", "Chap", "Fig", "Pt", "Vol", "Vols", "ch", "vol"];
/// Any word so short may be an abbreviation, in some language.
const SHORT_WORD: usize = 3;
/// Where `3.` is "third".
const DOTTED_ORDINALS: &[&str] =
    &["cs", "da", "de", "et", "fi", "hr", "hu", "is", "lb", "lv", "nb", "no", "sk", "sl", "sr", "tr"];

/// `before` starts at the start of its sentence, or later.
pub(crate) fn ends_sentence(before: &str, after: &str, language: &str) -> bool {
    ends_before(before, Ahead::new(after, &Cell::default()), language)
}

/// Speech waits for whatever is looked at, so only a doubtful mark looks past the first character of `after`.
pub(super) fn ends_before(before: &str, after: Ahead, language: &str) -> bool {
    // A note's mark may follow the full stop.
    let before = before.trim_end_matches(RAISED_DIGITS);
    let marked = before.strip_suffix(" »").unwrap_or(before).trim_end_matches(CLOSERS);
    let (next, is_english) = (after.first().unwrap_or(' '), matches!(language, "en" | ""));
    // As in `"Why?" she asked.`
    let is_reported = || {
        next.is_lowercase()
            || before.ends_with(['」', '』']) && ['と', 'っ'].contains(&next)
            || is_english && marked.ends_with(['?', '!']) && names_speaker(after)
    };
    if marked.len() < before.len() && is_reported() || starts_with_closer(after) {
        return false;
    }
    if is_ellipsis(marked) {
        return marked.contains(char::is_alphanumeric);
    }
    let Some(stem) = marked.strip_suffix('.') else {
        return marked.ends_with(SENTENCE_MARKS) || marked.ends_with(WIDE_SENTENCE_MARKS);
    };
    let word = stem.rsplit(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
    let (letters, is_number) = (word.chars().count(), word.parse::<u16>().is_ok());
    let lead = &stem[..stem.len() - word.len()];
    let (is_joined, last_word) =
        (lead.ends_with('.'), lead.trim_end().rsplit(' ').next().unwrap_or_default());
    let is_lettered = LETTERED.contains(&last_word) || lead.ends_with('°');
    let is_initial = letters == 1
        && word.starts_with(char::is_uppercase)
        && (word != "I" || is_joined || lead.is_empty() && starts_with_initial(after))
        && !is_lettered;
    // With nothing before it, it is a title or the letter of an item.
    let may_end =
        is_english && !lead.is_empty() && (word != "Dr" || last_word.starts_with(char::is_uppercase));
    if is_initial || DOUBTFUL.contains(&word) {
        return may_end && starts_sentence(after);
    }
    let is_ordinal =
        is_number && (stem == word && letters <= 3 || letters <= 2 && DOTTED_ORDINALS.contains(&language));
    let is_shortened = SHORTENED.iter().any(|known| known.eq_ignore_ascii_case(word)) && !is_lettered;
    let runs_on = next == '.'
        || DIVISIONS.contains(&word) && "IVXL".contains(next)
        || next.is_lowercase() && (is_shortened || (1..=SHORT_WORD).contains(&letters))
        || is_shortened && (next.is_numeric() || "$£€#".contains(next))
        || word == "al" && (next.is_numeric() || "([".contains(next))
        || letters == 1 && word.starts_with(char::is_lowercase) && starts_with_initial(after)
        || is_joined && word == "m" && starts_with_zone(after);
    !(is_ordinal
        || runs_on
        || TITLES.contains(&word)
        || Locale::of(language).is_some_and(|locale| locale.goes_on_after(last_word, word, next))
        || INTRODUCTIONS.iter().any(|known| stem.ends_with(known)))
}

pub(super) fn is_ellipsis(text: &str) -> bool {
    text.ends_with('…') || text.ends_with("...")
}
