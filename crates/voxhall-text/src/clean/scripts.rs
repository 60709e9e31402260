//! Raised and lowered text, which must not run into the word or number before it.

use super::ahead::Ahead;
use super::{Effect, Step};

use crate::words::RAISED_DIGITS;

const LOWERED_DIGITS: [char; 10] = ['₀', '₁', '₂', '₃', '₄', '₅', '₆', '₇', '₈', '₉'];
const ORDINAL_ENDINGS: &[&str] = &["st", "nd", "rd", "th", "d", "e", "er", "re", "ère", "ème", "o", "a"];
const MAX_SCRIPT: usize = 16;

/// The plain text for what a `<sup>` or `<sub>` holds.
pub(crate) fn script(text: &str, is_raised: bool, previous: char) -> String {
    let digits = if is_raised { RAISED_DIGITS } else { LOWERED_DIGITS };
    let small = |(at, c): (usize, char)| match c {
        '-' | '−' | '–' if is_raised && at == 0 && text.len() > c.len_utf8() => Some('⁻'),
        _ => Some(digits[c.to_digit(10)? as usize]),
    };
    // As in `4th` and `Mme`.
    let ends_word = match previous.is_ascii_digit() {
        true => ORDINAL_ENDINGS.contains(&text.to_lowercase().as_str()),
        false => previous.is_uppercase() && text.chars().all(char::is_lowercase),
    };
    let is_parted = !(is_raised && ends_word) && text.starts_with(char::is_alphanumeric);
    let plain = || if is_parted { format!(" {text}") } else { text.to_owned() };
    text.char_indices().map(small).collect::<Option<_>>().unwrap_or_else(plain)
}

pub(super) fn element(text: Ahead, previous: char) -> Option<Step> {
    let raised = text.strip("<sup>");
    let start = raised.or_else(|| text.strip("<sub>"))?;
    let end = start.skip(MAX_SCRIPT, |c| c.is_alphanumeric() || "-−–".contains(c));
    Some(match end.strip(if raised.is_some() { "</sup>" } else { "</sub>" }) {
        Some(rest) => (Effect::Text(script(start.up_to(end), raised.is_some(), previous).into()), rest),
        None => (Effect::Hole, start),
    })
}
