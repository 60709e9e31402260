//! Tells a line that ends something from one that was only wrapped, and reads the marks that start a line.

use super::Gap;
use super::ahead::Ahead;
use super::characters::{self, is_line_end, is_space};
use super::figures::{marked_item, roman};
use super::openings::starts_sentence;
use crate::words::is_unspaced;

const MAX_INDENT: usize = 64;
const MAX_MARKS: usize = 400;
const MAX_LABEL: usize = 40;
/// In columns. Text is wrapped no narrower than the first, and no wider than the second.
const WRAP_WIDTHS: std::ops::RangeInclusive<usize> = 45..=100;
/// A line of so few words is an item, even if the next starts in lower case.
const ITEM_WORDS: usize = 3;
/// No item or heading ends with one of these.
const LEADING_WORDS: &[&str] = &[
    "a", "an", "and", "are", "as", "at", "but", "by", "for", "from", "her", "his", "in", "is", "its", "my",
    "of", "on", "or", "our", "than", "that", "the", "their", "to", "was", "were", "with", "your", "Dr.",
    "Mr.", "Mrs.", "Ms.", "St.",
];
const BULLETS: &[char] = &['-', '*', '+', '•', '◦', '‣', '⁃', '·', '–', '—'];

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Kind {
    #[default]
    Prose,
    Quote,
    Item,
    Heading,
    /// Of a table, or a fence around code.
    Row,
    Rule,
}

/// What has been read of a line.
#[derive(Clone, Default)]
pub(super) struct Line {
    pub kind: Kind,
    columns: usize,
    words: usize,
    /// Only its start, if it is long.
    last_word: String,
    starts_with_capital: bool,
    pub last: Option<char>,
}

impl Line {
    pub fn of(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }

    pub fn add(&mut self, c: char, starts_word: bool) {
        self.starts_with_capital |= self.last.is_none() && c.is_uppercase();
        if starts_word || self.last.is_none() || is_unspaced(c) {
            self.words += 1;
            self.last_word.clear();
        }
        if self.last_word.len() <= MAX_LABEL {
            self.last_word.push(c);
        }
        self.columns += usize::from(starts_word) + if is_unspaced(c) { 2 } else { 1 };
        self.last = Some(c);
    }

    pub fn last_word(&self) -> &str {
        &self.last_word
    }

    pub fn expects_noun(&self) -> bool {
        ["the", "The", "a", "an", "An"].contains(&self.last_word())
    }

    /// What its end stands for, given how the next line starts.
    pub fn ending(&self, next: &Start) -> Gap {
        let Some(last) = self.last else {
            return if self.kind == Kind::Row { Gap::Line } else { Gap::Paragraph };
        };
        match (self.kind, next.kind) {
            (Kind::Heading, _) | (_, Kind::Heading | Kind::Rule) => return Gap::Paragraph,
            (Kind::Row, _) | (_, Kind::Row | Kind::Item) | (Kind::Prose, Kind::Quote) => return Gap::Line,
            _ => {}
        }
        // The empty line that follows will speak for itself.
        let Some(first) = next.text.first().filter(|&c| !is_line_end(c)) else { return Gap::Space };
        if last == ':' || last == '：' {
            return Gap::Line;
        }
        let is_hyphenated = last == '-' && self.last_word.len() > 1;
        // The items of a list all start alike.
        let goes_on = is_hyphenated
            || self.starts_with_capital && first.is_lowercase()
            || [',', '，', '、'].contains(&last)
            || self.words > 1 && LEADING_WORDS.contains(&self.last_word.as_str());
        let is_pronoun = first == 'I' && !next.text.after_first().starts_with(char::is_alphanumeric);
        let is_short = match first.is_lowercase() || is_pronoun {
            true => self.words <= ITEM_WORDS && self.columns < *WRAP_WIDTHS.start() / 2,
            // Within a sentence, a word such as "The" would have no capital.
            false => {
                !WRAP_WIDTHS.contains(&self.columns) || last.is_lowercase() && starts_sentence(next.text)
            }
        };
        match is_short && !goes_on {
            true => Gap::Line,
            false if is_hyphenated || is_unspaced(last) && is_unspaced(first) => Gap::None,
            false => Gap::Space,
        }
    }

    /// A wrapped line may happen to start with `12.` or a dash.
    fn may_be_wrapped(&self) -> bool {
        self.kind == Kind::Prose
            && WRAP_WIDTHS.contains(&self.columns)
            && self.last.is_some_and(char::is_alphabetic)
    }
}

pub(super) struct Start<'a> {
    pub kind: Kind,
    /// After the marks.
    pub text: Ahead<'a>,
}

pub(super) fn start<'a>(line: Ahead<'a>, previous: &Line) -> Start<'a> {
    let line = line.skip(MAX_INDENT, |c| is_space(c) || c == '\u{feff}');
    let compares = line.strip(">").is_some_and(|rest| {
        // With a space it is a quotation, as in `> 5 people came`, unless it explains a limit.
        let number = rest.skip(1, is_space);
        let end = number.skip(MAX_INDENT, |c| c.is_ascii_digit() || ".,%".contains(c));
        let is_limit = || {
            [" means", " is ", " indicates", " suggests", ":", " ="]
                .iter()
                .any(|verb| end.strip(verb).is_some())
        };
        rest.starts_with(|c| c.is_ascii_digit() || c == '=')
            || number.starts_with(|c| c.is_ascii_digit()) && is_limit()
    });
    let text = if compares { line } else { line.skip(MAX_INDENT, |c| c == '>' || is_space(c)) };
    let unmarked = Start { kind: if line.up_to(text).is_empty() { Kind::Prose } else { Kind::Quote }, text };
    (silent_line(text).or_else(|| heading(text)).or_else(|| item(text, previous)))
        .or_else(|| Some(Start { kind: Kind::Row, text: text.strip("|")? }))
        .unwrap_or(unmarked)
}

/// A rule, the line under a table's head, a fence, or the definition of a link.
fn silent_line(line: Ahead) -> Option<Start> {
    let whole = |kind, end| ends_line(end).then_some(Start { kind, text: end });
    if let Some(fence) = line.strip("```").or_else(|| line.strip("~~~")) {
        let language = fence.skip(MAX_INDENT, |c| c == '`' || c == '~').skip(1, is_space);
        let end = language.skip(MAX_INDENT, |c| c.is_ascii_alphanumeric() || "+#-_.".contains(c));
        return whole(Kind::Row, end.skip(MAX_INDENT, is_space));
    }
    if let Some(label) = line.strip("[") {
        let address = label.closed_by(MAX_INDENT, ']')?.1.strip(": http")?;
        let title = address.skip(super::MAX_ADDRESS, |c| !c.is_whitespace()).skip(MAX_INDENT, is_space);
        let after_title = title.strip("\"").and_then(|title| title.closed_by(MAX_MARKS, '"'));
        return whole(Kind::Row, after_title.map_or(title, |(_, end)| end));
    }
    let end = line.skip(MAX_MARKS, |c| is_space(c) || "-=*_|:+#─━═".contains(c));
    let marks = line.up_to(end);
    whole(if marks.contains('|') { Kind::Row } else { Kind::Rule }, end).filter(|_| marks.trim().len() >= 3)
}

fn ends_line(rest: Ahead) -> bool {
    rest.first().is_none_or(is_line_end)
}

fn heading(line: Ahead) -> Option<Start> {
    let text = line.strip("#")?.skip(5, |c| c == '#');
    text.starts_with(is_space).then_some(Start { kind: Kind::Heading, text })
}

/// A bullet is silent, and a number is read.
fn item<'a>(line: Ahead<'a>, previous: &Line) -> Option<Start<'a>> {
    let first = line.first()?;
    if first.is_ascii_digit() {
        let mark = line.skip(3, |c| c.is_ascii_digit());
        let is_numbered =
            mark.starts_with(|c| c == '.' || c == ')') && mark.after_first().starts_with(is_space);
        let is_likely = line.up_to(mark) == "1" || !previous.may_be_wrapped();
        return (is_numbered && is_likely).then_some(Start { kind: Kind::Item, text: line });
    }
    if starts_like_item(line, first, previous) {
        return Some(Start { kind: Kind::Item, text: line });
    }
    let text = line.after_first();
    let is_dash = ['–', '—'].contains(&first) && previous.may_be_wrapped();
    if !BULLETS.contains(&first) || is_dash || first != '•' && !text.starts_with(is_space) {
        return None;
    }
    let text = text.skip(MAX_INDENT, is_space);
    let after_box = text.strip("[ ] ").or_else(|| text.strip("[x] "));
    Some(Start { kind: Kind::Item, text: after_box.unwrap_or(text) })
}

/// With an emoji for a bullet, a Roman numeral, or a label in bold.
fn starts_like_item(line: Ahead, first: char, previous: &Line) -> bool {
    let is_numbered = roman(line).is_some_and(|(_, end)| {
        (line.up_to(end).len() > 1 || previous.kind == Kind::Item) && marked_item(end).is_some()
    });
    let has_label = || {
        let (label, end) = line.strip("**")?.closed_by(MAX_LABEL, '*')?;
        Some(label.ends_with(':') || end.strip("*:").is_some())
    };
    // After a sentence there is a cut in any case, which should not wait for a label.
    let is_open = previous.last.is_some_and(|last| !".!?".contains(last));
    matches!(characters::kind(first, ' '), characters::Kind::Picture)
        || is_numbered
        || is_open && has_label() == Some(true)
}
