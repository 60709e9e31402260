//! Code, and other text in which a tag or a link is only words.

use std::cell::Cell;

use super::ahead::Ahead;
use super::characters::{is_line_end, is_space};
use super::{Effect, Step, phonetics};

/// A backtick with no partner so near is a stray one, which must not hide the controls after it.
const MAX_SPAN: usize = 200;
const MAX_RUN: usize = 16;
/// It is silent even in a text that is read as written.
const GUARD: char = '\u{feff}';

/// Makes prose safe to clean, by parting each mark from what would make it a tag, an entity or a link.
pub(crate) fn guarded(prose: &str) -> String {
    let mut text = String::with_capacity(prose.len());
    for (at, c) in prose.char_indices() {
        let after = &prose[at + c.len_utf8()..];
        let is_mark = match c {
            '<' => after.starts_with(|c: char| c.is_alphabetic() || "/!|".contains(c)),
            '&' => after.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '#').starts_with(';'),
            ']' => {
                after.starts_with(['(', ':'])
                    && phonetics::target(Ahead::new(after, &Cell::default())).is_none()
            }
            _ => false,
        };
        text.push(c);
        text.extend(is_mark.then_some(GUARD));
    }
    text
}

pub(super) fn is_guarded(mark: Ahead) -> bool {
    mark.after_first().starts_with(|c| c == GUARD)
}

/// What follows the opening backticks, and what follows the span if there is one.
pub(super) fn span(text: Ahead) -> (Ahead, Option<Ahead>) {
    let start = text.skip(MAX_RUN, |c| c == '`');
    let end = start.closed_by(MAX_SPAN, '`').and_then(|(_, end)| end.strip(&text.up_to(start)[1..]));
    (start, end)
}

/// A row of tildes is more often an ornament, so only backticks count.
pub(super) fn is_fence(line: Ahead) -> bool {
    let ticks = line.skip(MAX_RUN, |c| is_space(c) || c == '>' || c == GUARD).strip("```");
    ticks.is_some_and(|ticks| span_is_open(ticks.skip(MAX_RUN, |c| c == '`')))
}

fn span_is_open(start: Ahead) -> bool {
    start.skip(MAX_SPAN, |c| c != '`' && !is_line_end(c)).first().is_none_or(is_line_end)
}

/// The brackets of a tag are silent, so that no model takes it for a direction.
pub(super) fn angle(text: Ahead) -> Option<Step> {
    let after = text.after_first();
    let is_tag = after.skip(1, |c| c == GUARD).starts_with(|c| c.is_alphabetic() || "/!|｜".contains(c));
    let (inside, _) = is_tag.then(|| after.closed_by(MAX_SPAN, '>'))??;
    (!inside.ends_with(' ')).then_some((Effect::Angle, after))
}
