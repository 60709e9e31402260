//! Finds where the first segment of a cleaned text ends.

use std::cell::Cell;

use super::stops::{CLOSERS, WIDE_SENTENCE_MARKS, ends_before, is_ellipsis};
use super::tiny::{is_tiny, tiny_rest};
use crate::clean::style::{MAX_TAG_BYTES, TURN_MARK};
use crate::clean::{Ahead, LINE, PARAGRAPH};

/// The longest segment, in characters. Models trained on single sentences drift beyond this.
pub(super) const MAX_CHARS: usize = 300;
/// A clause mark closer to the start than this would leave a fragment too short to sound natural.
const MIN_CLAUSE_CHARS: usize = 40;
/// A text's opening clause is spoken by itself only if its sentence goes on for this long.
const MIN_REST_CHARS: usize = 16;

const CLAUSE_MARKS: &[char] = &[',', ';', ':', '—', '–', '…', '،', '؛'];
const WIDE_CLAUSE_MARKS: &[char] = &['，', '、', '；', '：'];
pub(super) const GAPS: &[char] = &[' ', LINE, PARAGRAPH];

#[derive(Clone, Copy)]
pub(super) struct Cutter<'a> {
    /// Lets speech start without waiting for the end of a long sentence.
    pub starts_short: bool,
    /// The most bytes in a segment, in place of [`MAX_CHARS`].
    pub chunk: Option<usize>,
    /// Whether a tiny sentence is joined to a neighbour on its line.
    pub joins_tiny: bool,
    pub language: &'a str,
}

/// In bytes.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub len: usize,
    pub ends_sentence: bool,
    /// More text cannot move the cut once the text is longer than this.
    pub decided_at: usize,
}

impl Cutter<'_> {
    pub fn first(self, text: &str) -> Cut {
        let (mut last_clause, mut last_word, mut last_gap) = (None, None, None);
        let mut limit = self.chunk.map_or(MAX_CHARS, |_| usize::MAX);
        // The latest `[tag]`, and how far ahead anything has been looked for.
        let (mut tag, mut horizon) = (0..0, 0);
        for (count, (at, c)) in text.char_indices().enumerate() {
            let is_gap = GAPS.contains(&c);
            if count == limit || !is_gap && self.chunk.is_some_and(|bytes| at + c.len_utf8() > bytes) {
                let anywhere = if tag.contains(&at) { tag.start } else { at };
                let len = last_clause.or(last_word).or(last_gap).unwrap_or(anywhere);
                return Cut { len, ends_sentence: false, decided_at: horizon.max(at) };
            }
            if tag.contains(&at) {
                continue;
            }
            let (before, after) = text.split_at(at);
            if c == '[' {
                let mut ahead = after.char_indices().skip(1);
                let stop =
                    ahead.find(|&(len, c)| len >= MAX_TAG_BYTES || matches!(c, '[' | ']' | LINE | PARAGRAPH));
                horizon = horizon.max(stop.map_or(text.len(), |(len, _)| at + len));
                if let Some((len, ']')) = stop {
                    tag = at..at + len + 1;
                }
            }
            let next = after.trim_start_matches(GAPS);
            if next.starts_with('<') {
                horizon = horizon.max(text.len() - next.len() + 1);
            }
            let starts_turn = next.starts_with(TURN_MARK);
            // A speaker's mark belongs with the words after it.
            if !is_gap && !may_part(before, c, starts_turn) || before.ends_with("|>") && !starts_turn {
                continue;
            }
            // A tag such as `<laugh>` belongs with the words before it.
            let is_tagged = next.starts_with('<') && !starts_turn;
            let joins_next = self.joins_tiny && !starts_turn && is_tiny(before);
            let ran_out = Cell::new(false);
            let is_end = c == LINE
                || c == PARAGRAPH
                || !is_tagged
                    && !joins_next
                    && ends_before(before, Ahead::new(next, &ran_out), self.language);
            if ran_out.get() {
                horizon = text.len();
            }
            if is_end {
                return Cut { len: at, ends_sentence: true, decided_at: horizon.max(at) };
            }
            // A number is read with the words on either side, as in `March 9, 2027` and `$2 million`.
            let last = before.rsplit(' ').next().unwrap_or_default();
            let (has_number, meets_number) =
                (last.contains(char::is_numeric), next.starts_with(char::is_numeric));
            let mark = before.trim_end_matches(CLOSERS);
            let is_clause =
                mark.ends_with(CLAUSE_MARKS) && !(has_number && meets_number) && !mark.ends_with(".,");
            if count >= MIN_CLAUSE_CHARS && (is_clause || mark.ends_with(WIDE_CLAUSE_MARKS)) {
                last_clause = Some(at);
                if self.starts_short {
                    limit = limit.min(count + MIN_REST_CHARS);
                }
            }
            last_gap = Some(at);
            if !has_number && !meets_number {
                last_word = last_gap;
            }
        }
        Cut { len: text.len(), ends_sentence: true, decided_at: text.len() }
    }

    /// Moves a cut on past each whole sentence of the paragraph that fits in the chunk.
    pub fn joined(self, text: &str) -> Cut {
        let mut cut = self.first(text);
        let room = self.chunk.filter(|_| !self.starts_short && cut.ends_sentence).unwrap_or(0);
        while cut.len < room.min(text.len()) && !text[cut.len..].starts_with([LINE, PARAGRAPH]) {
            let next = text[cut.len..].trim_start_matches(' ');
            let Cut { len, ends_sentence, .. } = self.first(next);
            let end = text.len() - next.len() + len;
            if !ends_sentence || end > room || next.starts_with(TURN_MARK) {
                break;
            }
            cut.len = end;
        }
        cut
    }

    /// Moves a cut on past what is left of its line, if that is tiny and so has nothing else to join.
    pub fn with_tiny_rest(self, text: &str, cut: Cut) -> Cut {
        if !self.joins_tiny || !cut.ends_sentence {
            return cut;
        }
        let (rest, decided_at) = tiny_rest(&text[cut.len..]);
        let fits = |&len: &usize| self.fits(&text[..len]);
        Cut {
            len: rest.map(|rest| cut.len + rest).filter(fits).unwrap_or(cut.len),
            decided_at: cut.decided_at.max(cut.len + decided_at),
            ..cut
        }
    }

    pub fn fits(self, text: &str) -> bool {
        self.chunk.map_or_else(|| text.chars().nth(MAX_CHARS).is_none(), |most| text.len() <= most)
    }
}

/// Whether a segment could end before `c`, though there is no space.
fn may_part(before: &str, c: char, starts_turn: bool) -> bool {
    if before.is_empty() || before.ends_with(GAPS) {
        return false;
    }
    // In Chinese, `“` opens.
    if CLOSERS.contains(&c) && c != '“' || WIDE_SENTENCE_MARKS.contains(&c) {
        return false;
    }
    let mark = before.trim_end_matches(|c| CLOSERS.contains(&c) && c != '“');
    starts_turn
        || mark.ends_with(WIDE_SENTENCE_MARKS)
        || mark.ends_with(WIDE_CLAUSE_MARKS)
        || c.is_alphabetic() && is_ellipsis(before)
        || c.is_alphabetic()
            && before.strip_suffix('—').is_some_and(|word| word.ends_with(char::is_alphabetic))
        || crate::words::is_unspaced(c) && mark.ends_with(['?', '!', ','])
}
