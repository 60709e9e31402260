//! Numbers that only the layout explains: groups of digits, and the Roman numerals of lists and headings.

use super::ahead::Ahead;
use super::characters::{is_line_end, is_space};
use super::{Cleaner, Effect, Gap, Step, lines};
use crate::spoken::roman_value;

const MAX_GROUPS: usize = 6;
const MAX_NUMERAL: usize = 7;

impl Cleaner {
    /// The rest of `10_000`, or of `10 000` with a space that does not break.
    pub(super) fn digit_groups<'a>(&self, mark: char, text: Ahead<'a>, is_english: bool) -> Option<Step<'a>> {
        let head = self.line.last_word().trim_start_matches(['$', '£', '€', '(', '-', '−', '~']);
        if !self.previous.is_ascii_digit() || !head.starts_with(|c| ('1'..='9').contains(&c)) {
            return None;
        }
        head.parse::<u16>().ok().filter(|&head| head < 1000)?;
        let mut end = text;
        for _ in 0..MAX_GROUPS {
            if !end.starts_with(|c| c == mark) {
                break;
            }
            let group = end.after_first();
            let group_end = group.skip(4, |c| c.is_ascii_digit());
            match group.up_to(group_end).len() {
                0 => break,
                3 => end = group_end,
                // A phone number.
                _ => return None,
            }
        }
        // In other languages a comma may start the decimals.
        let groups = text.up_to(end).replace(mark, if is_english { "," } else { "" });
        (!groups.is_empty()).then_some((Effect::Text(groups.into()), end))
    }

    /// A numeral that is alone on its line, or that numbers an item.
    pub(super) fn numeral<'a>(&self, text: Ahead<'a>) -> Option<Step<'a>> {
        if self.line.last.is_some() || self.gap < Gap::Line && self.has_spoken {
            return None;
        }
        let (number, end) = roman(text)?;
        let written = text.up_to(end);
        let is_numeral = match marked_item(end) {
            // Not the initials of `V. Smith` or `I. M. Pei`.
            Some(_) if written.len() > 1 || number > 1 && number == self.numeral + 1 => true,
            Some(item) => number == 1 && !item.after_first().starts_with(|c| c == '.'),
            None if written.starts_with(char::is_lowercase) || written == "XXX" => false,
            None => {
                let rest = end.skip(1, |c| c == '.').skip(MAX_NUMERAL, |c| is_space(c) || "*_".contains(c));
                let ends_paragraph = || rest.strip("\n\n").or_else(|| rest.strip("\r\n\r")).is_some();
                match self.line.kind {
                    lines::Kind::Heading => rest.first().is_none_or(is_line_end),
                    _ => rest.starts_with(is_line_end) && (written.len() > 1 || ends_paragraph()),
                }
            }
        };
        is_numeral.then_some((Effect::Numeral(number), end))
    }
}

/// In one case, and without the letters that more often stand for something else.
pub(super) fn roman(text: Ahead) -> Option<(u32, Ahead)> {
    let letters = if text.starts_with(char::is_lowercase) { "ivx" } else { "IVX" };
    let end = text.skip(MAX_NUMERAL, |c| letters.contains(c));
    Some((roman_value(&text.up_to(end).to_uppercase()).filter(|&number| number > 0)?, end))
}

/// What follows the `. ` or `) ` after an item's number.
pub(super) fn marked_item(text: Ahead) -> Option<Ahead> {
    text.strip(". ").or_else(|| text.strip(") "))
}
