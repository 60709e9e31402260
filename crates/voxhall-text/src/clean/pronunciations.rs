//! A user's own list of how words and phrases are to be said.

use std::collections::BTreeMap;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::spoken::{is_spaced_letter, push_apart};
use crate::traced::Edit;

const MOST_ENTRIES: usize = 10_000;
const LONGEST_WRITTEN: usize = 100;
const LONGEST_SPOKEN: usize = 300;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{place} {number} of the pronunciations: {cause}")]
pub struct PronunciationError {
    place: &'static str,
    number: usize,
    cause: Cause,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
enum Cause {
    #[error("expected `written = spoken`")]
    NoEqualsSign,
    #[error("the {0} form is empty")]
    Empty(&'static str),
    #[error("the {0} form is longer than {1} characters")]
    TooLong(&'static str, usize),
    #[error("a list may have at most {MOST_ENTRIES} entries")]
    TooMany,
}

/// Entries match whole words, longest first. Letter case counts only between entries that differ in nothing else.
/// Of two entries with the same written form, the later one holds.
#[derive(Clone, Debug, Default, Hash, PartialEq, Eq)]
pub struct Pronunciations {
    /// Sorted, so that the entries with a common start lie together.
    entries: Vec<Entry>,
    /// Those that cleaning would change, again.
    marked: Vec<Entry>,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    folded: Vec<char>,
    written: String,
    spoken: String,
}

impl Pronunciations {
    /// Takes pairs of a written and a spoken form.
    pub fn new(pairs: impl IntoIterator<Item = (String, String)>) -> Result<Self, PronunciationError> {
        Self::numbered("entry", (1..).zip(pairs.into_iter().map(Ok)))
    }

    /// Reads lines of `written = spoken`. A line that starts with `#` is a comment.
    pub fn parse(text: &str) -> Result<Self, PronunciationError> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let lines = (1..).zip(text.split(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}']).map(str::trim));
        let pair = |line: &str| {
            // With spaces around the divider, the written form may hold an equals sign of its own.
            let (written, spoken) =
                line.split_once(" = ").or(line.split_once('=')).ok_or(Cause::NoEqualsSign)?;
            Ok((written.to_owned(), spoken.to_owned()))
        };
        let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        Self::numbered("line", lines.map(|(number, line)| (number, pair(line))))
    }

    fn numbered(
        place: &'static str,
        pairs: impl Iterator<Item = (usize, Result<(String, String), Cause>)>,
    ) -> Result<Self, PronunciationError> {
        let mut forms = BTreeMap::new();
        for (count, (number, pair)) in pairs.enumerate() {
            let fail = |cause| PronunciationError { place, number, cause };
            if count == MOST_ENTRIES {
                return Err(fail(Cause::TooMany));
            }
            let (written, spoken) = pair.map_err(fail)?;
            let written = checked(&written, "written", LONGEST_WRITTEN).map_err(fail)?;
            forms.insert(plain(&written), checked(&spoken, "spoken", LONGEST_SPOKEN).map_err(fail)?);
        }
        let entry = |(written, spoken): (String, String)| Entry {
            folded: written.chars().flat_map(fold).collect(),
            written,
            spoken,
        };
        let mut entries: Vec<_> = forms.into_iter().map(entry).collect();
        entries.sort();
        let is_marked =
            |entry: &&Entry| super::whole(&entry.written, &Default::default()).text != entry.written;
        Ok(Self { marked: entries.iter().filter(is_marked).cloned().collect(), entries })
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        let size = |entry: &Entry| {
            size_of::<Entry>() + size_of_val(&entry.folded[..]) + entry.written.len() + entry.spoken.len()
        };
        self.entries.iter().chain(&self.marked).map(size).sum()
    }

    /// The characters in the longest entry at the start of a text that must be kept from cleaning.
    /// It asks for no character that could not be part of one.
    pub(crate) fn marked_len(&self, mut text: impl Iterator<Item = char>) -> Option<usize> {
        let (mut candidates, mut depth, mut count, mut longest) = (&self.marked[..], 0, 0, None);
        while candidates.last().is_some_and(|entry| entry.folded.len() > depth)
            && let Some(written) = text.next()
        {
            (candidates, count) = (narrowed(candidates, &mut depth, written), count + 1);
            if candidates.first().is_some_and(|entry| entry.folded.len() == depth) {
                longest = Some(count);
            }
        }
        longest
    }

    pub(crate) fn edits(&self, text: &str) -> Vec<Edit> {
        let (mut edits, mut done) = (Vec::new(), 0);
        for (start, _) in text.char_indices() {
            if start >= done
                && is_boundary(text, start)
                && let Some((end, entry)) = self.longest_at(text, start)
            {
                let edit = Edit { range: start..end, said: entry.spoken.clone() };
                // A space in a script that has none would be heard as a pause.
                if edit.said.contains(is_spaced_letter) || text[start..end].contains(is_spaced_letter) {
                    push_apart(&mut edits, edit, text);
                } else {
                    edits.push(edit);
                }
                done = end;
            }
        }
        edits
    }

    fn longest_at(&self, text: &str, start: usize) -> Option<(usize, &Entry)> {
        let (mut candidates, mut depth, mut longest) = (&self.entries[..], 0, None);
        for (offset, written) in text[start..].char_indices() {
            candidates = narrowed(candidates, &mut depth, written);
            if candidates.is_empty() {
                break;
            }
            let end = start + offset + written.len_utf8();
            let found = match &candidates[..candidates.partition_point(|entry| entry.folded.len() == depth)] {
                [] => None,
                [only] => Some(only),
                variants => {
                    let exact = plain(&text[start..end]);
                    variants
                        .binary_search_by(|entry| entry.written.cmp(&exact))
                        .ok()
                        .map(|index| &variants[index])
                }
            };
            longest = found.filter(|_| is_boundary(text, end)).map(|entry| (end, entry)).or(longest);
        }
        longest
    }
}

/// Those that go on with `written` after their first `depth` characters.
fn narrowed<'a>(mut entries: &'a [Entry], depth: &mut usize, written: char) -> &'a [Entry] {
    for c in fold(written) {
        entries = &entries[entries.partition_point(|entry| entry.folded.get(*depth) < Some(&c))..];
        entries = &entries[..entries.partition_point(|entry| entry.folded.get(*depth) == Some(&c))];
        *depth += 1;
    }
    entries
}

/// Single-spaced and composed, as the text that it meets will be.
fn checked(form: &str, name: &'static str, longest: usize) -> Result<String, Cause> {
    let words: Vec<_> =
        form.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()).collect();
    let form: String = words.join(" ").nfc().collect();
    match form.chars().count() {
        0 => Err(Cause::Empty(name)),
        count if count > longest => Err(Cause::TooLong(name, longest)),
        _ => Ok(form),
    }
}

fn straight(c: char) -> char {
    if matches!(c, '’' | '‘' | 'ʼ') { '\'' } else { c }
}

fn plain(written: &str) -> String {
    written.nfc().map(straight).collect()
}

/// Decomposed, so that both ways to write an accent meet without looking ahead.
fn fold(c: char) -> impl Iterator<Item = char> {
    straight(c).to_lowercase().nfd().map(|c| if c == 'ς' { 'σ' } else { c })
}

fn is_boundary(text: &str, at: usize) -> bool {
    let (before, after) = text.split_at(at);
    let is_in_word = |c: char| is_spaced_letter(c) || c.is_numeric();
    // A name may take `'s`, but `don` is no word of `don't`.
    let is_negation = after.chars().take(2).map(straight).eq(['\'', 't']) && before.ends_with('n');
    !(before.ends_with(is_in_word) && after.starts_with(is_in_word)
        || after.starts_with(is_combining_mark)
        || is_negation)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spoken::tests::applied;

    fn said(list: &str, text: &str) -> String {
        applied(text, &Pronunciations::parse(list).unwrap().edits(text))
    }

    #[test]
    fn the_longest_whole_phrase_matches_in_any_case() {
        let list = "new = noo\nNew  York = the city\nC++ = see plus plus\nC# = see sharp\ndon = dawn";
        assert_eq!(said(list, "NEW YORK, new Yorkers, renew"), "the city, noo Yorkers, renew");
        assert_eq!(
            said(list, "(c++), C++11, C#, ABC++"),
            "(see plus plus), see plus plus 11, see sharp, ABC++"
        );
        assert_eq!(said(list, "Don's dogs don't"), "dawn's dogs don't");
    }

    #[test]
    fn case_decides_between_entries_that_differ_in_nothing_else() {
        assert_eq!(
            said("Polish = poe-lish\npolish = pol-ish", "polish Polish POLISH"),
            "pol-ish poe-lish POLISH"
        );
    }

    #[test]
    fn accents_and_apostrophes_match_however_they_are_written() {
        let list = "Zoe\u{308} = zo-ee\ncafé = caffay\nO’Shea = oh shay\nRene = reen";
        assert_eq!(
            said(list, "Zoë cafe\u{301} O'Shea Rene\u{301} René"),
            "zo-ee caffay oh shay Rene\u{301} René"
        );
    }

    #[test]
    fn entries_match_inside_text_with_no_spaces() {
        assert_eq!(said("重庆 = 崇庆\nSQL = sequel", "我在重庆学SQL语言"), "我在崇庆学 sequel 语言");
    }

    #[test]
    fn a_file_may_have_comments_and_any_line_ending() {
        let parsed = Pronunciations::parse("\u{feff}# names\r\n\r\nb=old\rE=mc = energy\n b = bee ").unwrap();
        let pairs =
            [("E=mc", "energy"), ("b", "bee")].map(|(written, spoken)| (written.into(), spoken.into()));
        assert_eq!(parsed, Pronunciations::new(pairs).unwrap());
        assert!(Pronunciations::parse("# nothing\n").unwrap().is_empty());
    }

    #[test]
    fn errors_name_the_place_and_the_cause() {
        let error = |text: &str| Pronunciations::parse(text).unwrap_err().to_string();
        assert_eq!(error("a = b\r\n\rplain"), "line 3 of the pronunciations: expected `written = spoken`");
        assert!(error("= b").ends_with("the written form is empty"));
        assert!(error("a =").ends_with("the spoken form is empty"));
        assert!(error(&format!("{} = b", "é".repeat(101))).ends_with("longer than 100 characters"));
        assert!(error(&format!("a = {}", "é".repeat(301))).ends_with("longer than 300 characters"));

        let list = |count| Pronunciations::new((0..count).map(|n| (format!("w{n}"), "word".to_owned())));
        assert!(list(10_000).is_ok());
        assert!(
            list(10_001).unwrap_err().to_string().starts_with("entry 10001 of the pronunciations: a list")
        );
    }
}
