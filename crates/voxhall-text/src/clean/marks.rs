//! Markdown within a line.
//!
//! A parser would need the whole paragraph, to pair each mark with its closer. These rules look only at a
//! mark's neighbours, so a reply can be spoken while it is being written, and a stray mark is silent too.

use super::ahead::Ahead;
use super::characters::{is_line_end, is_space};
use super::style::{MAX_TAG_BYTES, Tags};
use super::{Cleaner, Effect, Step};

const MAX_RUN: usize = 64;
const MAX_ENTITY: usize = 32;

impl Cleaner {
    pub(super) fn mark<'a>(&self, mark: char, text: Ahead<'a>, tags: Tags) -> Option<Step<'a>> {
        let after = text.after_first();
        let (follows_word, follows_space) = (self.previous.is_alphanumeric(), self.previous.is_whitespace());
        let run = || {
            let end = text.skip(MAX_RUN, |c| c == mark);
            (text.up_to(end).len(), end)
        };
        match mark {
            // A terminal's colour code.
            '\u{1b}' => {
                let code = after.strip("[")?.skip(MAX_RUN, |c| c.is_ascii_digit() || c == ';');
                code.starts_with(|c| c.is_ascii_alphabetic()).then(|| (Effect::Nothing, code.after_first()))
            }
            '`' => Some((Effect::Nothing, after)),
            '*' => Some(self.stars(text)),
            '$' => self.dollars(text),
            '_' => match run() {
                (1, end) if follows_word && end.starts_with(char::is_alphanumeric) => None,
                (_, end) if follows_word && end.starts_with(char::is_alphanumeric) => {
                    Some((Effect::Hole, end))
                }
                (_, end) => Some((Effect::Nothing, end)),
            },
            '~' => Some(run()).filter(|(len, _)| *len > 1).map(|(_, end)| (Effect::Nothing, end)),
            '#' => Some(run()).filter(|(len, _)| *len > 1).map(|(_, end)| (Effect::Hole, end)),
            '=' => match run() {
                (1, _) => None,
                // A comparison has spaces on both sides or on neither, and a highlight on one.
                (2 | 3, end) if follows_space == end.starts_with(is_space) && end.first().is_some() => {
                    Some((Effect::Text(text.up_to(end).into()), end))
                }
                (_, end) => Some((Effect::Hole, end)),
            },
            '-' => match run() {
                (1, _) => self.broken_word(after),
                (2, end) if follows_space && end.starts_with(char::is_alphabetic) => {
                    Some((Effect::Nothing, end))
                }
                (2, end) if self.previous.is_ascii_digit() => Some((Effect::Text("–".into()), end)),
                (2 | 3, end) => Some((Effect::Text("—".into()), end)),
                (_, end) => Some((Effect::Hole, end)),
            },
            '|' | '｜' if self.is_in_angles => Some((Effect::Hole, after)),
            '|' | '•' => Some((Effect::Separator, after)),
            '\\' => {
                let is_escape = after.starts_with(|c| c.is_ascii_punctuation() || is_line_end(c));
                is_escape.then_some((Effect::Nothing, after))
            }
            '&' => {
                let name = after.skip(MAX_ENTITY, |c| c.is_ascii_alphanumeric() || c == '#');
                let end = name.strip(";")?;
                let decoded = html_escape::decode_html_entities(text.up_to(end));
                (decoded != text.up_to(end)).then_some((Effect::Text(decoded), end))
            }
            '!' if !follows_word => after.strip("[").map(|_| (Effect::Nothing, after)),
            '[' => Some(self.opening_bracket(text, tags)),
            ']' => Some(self.closing_bracket(after)),
            ':' | ';' => self.picture(text).map(|end| (Effect::Hole, end)),
            '【' => {
                let (source, end) = after.closed_by(MAX_TAG_BYTES, '】')?;
                source.contains('†').then_some((Effect::Hole, end))
            }
            _ => None,
        }
    }

    /// What follows `:tada:`, `;-)` or `<3`.
    pub(super) fn picture<'a>(&self, text: Ahead<'a>) -> Option<Ahead<'a>> {
        if self.is_literal() || !self.previous.is_whitespace() && !self.has_hole {
            return None;
        }
        if let Some(end) = text.strip("<3") {
            // Not the `<3` of `x <3.` or `in <3 days`.
            return end
                .skip(1, is_space)
                .first()
                .is_none_or(|c| is_line_end(c) || ":;!".contains(c))
                .then_some(end);
        }
        let after = text.strip(":").or_else(|| text.strip(";"))?;
        let name_end =
            after.skip(MAX_ENTITY, |c| c.is_ascii_lowercase() || c.is_ascii_digit() || "_+-".contains(c));
        let name = after.up_to(name_end);
        let end = match name {
            "" | "-" => name_end.starts_with(|c| ")(DP".contains(c)).then(|| name_end.after_first())?,
            _ => name_end.strip(":").filter(|_| name.len() > 1 && !name.starts_with(char::is_numeric))?,
        };
        (!end.starts_with(char::is_alphanumeric)).then_some(end)
    }
}
