//! Recognises a line that names a chapter, such as "Chapter 12" or "Prologue".

use super::ends_sentence;

const MOST_LINE_CHARS: usize = 100;
const NUMBERED: [&str; 10] = [
    "chapter",
    "part",
    "book",
    "chapitre",
    "kapitel",
    "capítulo",
    "capitolo",
    "hoofdstuk",
    "rozdział",
    "глава",
];
const UNNUMBERED: [&str; 6] = ["prologue", "epilogue", "preface", "foreword", "introduction", "afterword"];
const NUMBER_WORDS: &str = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen \
    fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety \
    first second third fourth fifth sixth seventh eighth ninth tenth last";
const SEPARATORS: [char; 5] = ['.', ':', '-', '–', '—'];

pub(super) fn is_short(line: &str) -> bool {
    line.trim().chars().nth(MOST_LINE_CHARS).is_none()
}

/// The line without its title and in lower case: "chapter iv" for "CHAPTER IV. The Storm".
pub(super) fn label(line: &str) -> Option<String> {
    let line = line.trim().trim_matches(['*', '_']);
    if !is_short(line) || line.starts_with(char::is_lowercase) {
        return None;
    }
    if let Some((number, _)) = line.strip_prefix('第').and_then(|rest| rest.split_once(['章', '回'])) {
        let is_digit = |c: char| c.is_numeric() || "零一二三四五六七八九十百千两".contains(c);
        let is_label = !number.is_empty() && number.trim().chars().all(is_digit) && !ends_sentence(line);
        return is_label.then(|| number.to_owned());
    }
    let (kind, rest) = first_word(line);
    let kind = kind.to_lowercase();
    if UNNUMBERED.contains(&kind.as_str()) {
        return (rest.is_empty() || is_set_apart(rest)).then_some(kind);
    }
    let (number, rest) = first_word(rest.trim_start());
    let is_title = rest.trim_start().starts_with(|c: char| c.is_uppercase() || "“\"(".contains(c))
        && !ends_sentence(rest);
    (NUMBERED.contains(&kind.as_str())
        && is_number(number)
        && (rest.is_empty() || is_set_apart(rest) || is_title))
        .then(|| format!("{kind} {}", number.to_lowercase()))
}

fn first_word(text: &str) -> (&str, &str) {
    let word = text.split(|c: char| !c.is_alphanumeric() && c != '-').next().unwrap_or_default();
    text.split_at(word.split("--").next().unwrap_or_default().trim_end_matches('-').len())
}

/// Whether what follows a label is a title, and not the rest of a sentence or of a number.
fn is_set_apart(rest: &str) -> bool {
    let is_decimal = rest.strip_prefix('.').is_some_and(|rest| rest.starts_with(char::is_numeric));
    rest.trim_start().starts_with(SEPARATORS) && !is_decimal
}

fn is_number(word: &str) -> bool {
    let is_made_of = |digits: &str| !word.is_empty() && word.chars().all(|c| digits.contains(c));
    let is_named = |part: &str| NUMBER_WORDS.split(' ').any(|name| name.eq_ignore_ascii_case(part));
    ["0123456789", "IVXLC", "ivxlc"].into_iter().any(is_made_of) || word.split('-').all(is_named)
}
