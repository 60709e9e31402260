//! Turns a cleaned sentence into the words that a person would say.

use std::ops::Range;

use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::clean::Respelling;
use crate::spoken::{self, Setting};
use crate::traced::{Edit, Traced};
use crate::{Style, word_ranges};

/// `was_english` is what the text so far has shown, for a style with no language. Also gives the pronunciations
/// that are phonemes, whose words are rewritten as any others are.
pub(super) fn rewrite(
    sentence: &Traced,
    style: &Style,
    is_whole_line: bool,
    was_english: &mut bool,
) -> (Traced, Vec<Respelling>) {
    let sentence = sentence.edited(&composed(&sentence.text));
    let text = sentence.text.as_str();
    let tags = style.tags.find(text);
    let mut edits = apart(text, &tags, style.pronunciations.iter().flat_map(|list| list.edits(text)));
    let mut respellings = Vec::new();
    edits.retain(|edit| {
        let phonemes = edit.said.trim().strip_prefix('/').and_then(|rest| rest.strip_suffix('/'));
        let span = sentence.origin(edit.range.clone());
        respellings.extend(phonemes.map(|phonemes| Respelling { span, phonemes: phonemes.to_owned() }));
        phonemes.is_none()
    });
    if !style.as_written {
        let language = style.language.as_deref().unwrap_or_else(|| {
            *was_english = spoken::looks_english(text).unwrap_or(*was_english);
            if *was_english { "en" } else { "" }
        });
        let setting = Setting { is_day_first: style.is_day_first, is_whole_line };
        edits = apart(text, &tags, with_rules(text, language, setting, edits));
    }
    edits.sort_by_key(|edit| (edit.range.start, edit.range.end));
    edits.dedup_by(|later, earlier| later.range.start < earlier.range.end);
    (sentence.edited(&edits), respellings)
}

/// Those that touch neither a tag nor an earlier edit.
fn apart(text: &str, tags: &[Range<usize>], edits: impl IntoIterator<Item = Edit>) -> Vec<Edit> {
    let mut is_taken = vec![false; text.len()];
    let mut take = |range: &Range<usize>| {
        let is_free = !is_taken[range.clone()].contains(&true);
        is_taken[range.clone()].iter_mut().for_each(|byte| *byte |= is_free);
        is_free
    };
    for tag in tags {
        take(tag);
    }
    edits.into_iter().filter(|edit| take(&edit.range)).collect()
}

/// A rule may say more than the word it covers, as `million` in `$2 million` brings "dollars". So an entry
/// replaces its word in what the rule says, and where it cannot, the rules read the text without that word.
fn with_rules(text: &str, language: &str, setting: Setting, mut listed: Vec<Edit>) -> Vec<Edit> {
    let place_in = |rule: &Edit, entry: &Edit| {
        let covers = rule.range.start <= entry.range.start && entry.range.end <= rule.range.end;
        let is_written =
            |word: &Range<usize>| rule.said[word.clone()].eq_ignore_ascii_case(&text[entry.range.clone()]);
        covers.then(|| word_ranges(&rule.said).into_iter().find(is_written))?
    };
    let (mut rules, mut masked) = (spoken::edits(text, language, setting), text.to_owned());
    for entry in &listed {
        let overlaps =
            |rule: &&Edit| rule.range.start < entry.range.end && entry.range.start < rule.range.end;
        if rules.iter().filter(overlaps).any(|rule| place_in(rule, entry).is_none()) {
            masked.replace_range(entry.range.clone(), &"\0".repeat(entry.range.len()));
        }
    }
    if masked != text {
        rules = spoken::edits(&masked, language, setting);
    }
    listed.retain(|entry| {
        let found = rules.iter_mut().find_map(|rule| Some((place_in(rule, entry)?, rule)));
        found.map(|(place, rule)| rule.said.replace_range(place, &entry.said)).is_none()
    });
    listed.extend(rules);
    listed
}

/// Some systems write `é` as two characters, which eSpeak reads as `e`.
fn composed(text: &str) -> Vec<Edit> {
    let words = if is_nfc(text) { Vec::new() } else { word_ranges(text) };
    let edit = |range: Range<usize>| Edit { said: text[range.clone()].nfc().collect(), range };
    words.into_iter().filter(|range| !is_nfc(&text[range.clone()])).map(edit).collect()
}
