//! Square brackets: links, notes and citations. Where they may be something else, their words are kept.

use super::ahead::Ahead;
use super::style::{MAX_TAG_BYTES, Tags};
use super::{Cleaner, Effect, Gap, MAX_ADDRESS, Step, phonetics};

const MAX_LABEL: usize = 40;
/// Of round brackets in an address. Without it, each of many openers would be searched to the limit.
const MAX_NESTING: i32 = 8;
const MAX_CITATIONS: usize = 16;

impl Cleaner {
    pub(super) fn opening_bracket<'a>(&self, text: Ahead<'a>, tags: Tags) -> Step<'a> {
        let after = text.after_first();
        if self.is_literal() {
            return (Effect::Bracket, after);
        }
        if let Some(label) = after.strip("^") {
            return self.note(label).map_or((Effect::Bracket, label), |end| (Effect::Nothing, end));
        }
        // As in `> [!WARNING]`.
        if let Some(alert) = after.strip("!").filter(|_| self.line.last.is_none())
            && alert.starts_with(char::is_alphabetic)
        {
            return (Effect::Bracket, alert);
        }
        if ['.', ',', ';', '?', '”', '。'].contains(&self.previous)
            && let Some(end) =
                std::iter::successors(citation(text), |&end| citation(end)).take(MAX_CITATIONS).last()
        {
            return (Effect::Nothing, end);
        }
        if tags == Tags::Bracketed
            && let Some((tag, end)) = after.closed_by(MAX_TAG_BYTES, ']')
            && tag.len() + 2 <= MAX_TAG_BYTES
            && !tag.contains('[')
            && target(end, true).is_none()
        {
            return (Effect::Text(text.up_to(end).into()), end);
        }
        (Effect::Bracket, after)
    }

    pub(super) fn closing_bracket<'a>(&self, after: Ahead<'a>) -> Step<'a> {
        if let Some(step) = phonetics::target(after).filter(|_| !self.is_literal()) {
            return step;
        }
        // The `[1]` of `see [the guide][1]`, but not that of `cells[i][1]`.
        let reference = || {
            let has_label = self.is_in_label && self.line.last.is_some_and(char::is_alphabetic);
            has_label.then(|| after.strip("[")?.skip(3, |c| c.is_ascii_digit()).strip("]"))?
        };
        let end = if self.is_literal() { None } else { target(after, self.is_in_label).or_else(reference) };
        match end {
            Some(end) => (Effect::Nothing, end),
            None if after.skip(1, |c| c == '\u{feff}').starts_with(|c| c.is_alphanumeric() || c == '(') => {
                (Effect::Gap(Gap::Space), after)
            }
            None => (Effect::Nothing, after),
        }
    }

    /// What follows a note's mark. One with a name hangs on a word, unlike the pattern `[^abc]`.
    fn note<'a>(&self, label: Ahead<'a>) -> Option<Ahead<'a>> {
        let name_end = label.skip(MAX_LABEL, |c| c.is_alphanumeric() || "-_".contains(c));
        let end = name_end.strip("]")?;
        let definition = self.line.last.is_none().then(|| end.strip(": ")).flatten();
        let is_mark = label.up_to(name_end).parse::<u16>().is_ok() || !self.previous.is_whitespace();
        definition.or(is_mark.then_some(end))
    }
}

fn citation(text: Ahead) -> Option<Ahead> {
    let number = text.strip("[").filter(|number| number.starts_with(|c| c.is_ascii_digit()))?;
    let end = number.skip(3, |c| c.is_ascii_digit()).strip("]")?;
    Some(target(end, true).unwrap_or(end))
}

/// What follows `(address "title")`. After an index, as in `calls[name](a.b)`, only a full address is one.
fn target(text: Ahead, follows_label: bool) -> Option<Ahead> {
    let (start, mut depth) = (text.strip("(")?, 0);
    let end = start.skip(MAX_ADDRESS, |c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        (0..=MAX_NESTING).contains(&depth) && !c.is_whitespace()
    });
    let address = start.up_to(end);
    let has_ending = address.split('.').skip(1).any(|ending| ending.starts_with(char::is_alphabetic));
    let is_path = has_ending || address.contains(['/', '#', ':']);
    // Kokoro's library marks a word's stress so.
    let is_stress = ["+1", "+2", "-1", "-2"].contains(&address);
    if !(address.contains("://") || follows_label && (is_path || is_stress)) {
        return None;
    }
    let title = end.strip(" \"").and_then(|title| title.closed_by(MAX_ADDRESS, '"'));
    title.map_or(end, |(_, end)| end).strip(")")
}
