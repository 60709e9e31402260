//! The signs before and between numbers.

use super::locale::{Locale, row};
use super::number::{after, is_after_digits};
use crate::spoken::minus;
use crate::spoken::token::{Reading, Token, is_listed};

const LATEST_YEAR: u32 = 2100;

pub(super) fn sign(token: Token, locale: &Locale) -> Option<Reading> {
    let (prev, next) = (token.prev(), token.next());
    let is_between = prev.is_digits() && next.is_digits();
    let is_joined = is_after_digits(token) && token.then_digits().is_some();
    let said = match token.text() {
        "-" | "–" if is_between && token.is_in_equation() => minus::word(locale.code),
        "-" | "–" if token.touches_prev() == token.touches_next() && is_range(token, locale) => locale.to,
        ":" if is_joined => locale.against,
        "." if is_joined => row(locale.signs, ".")?,
        "," if is_joined => ", ",
        "." | "," => return None,
        "x" if !is_between => return None,
        sign if is_listed("& § = ± ×", sign) || next.is_digits() || minus::is_negative(next) => {
            row(locale.signs, sign)?
        }
        _ => return None,
    };
    Some(token.say(said))
}

/// Two measures, or two numbers that rise. More, or padded ones, are a telephone number or a code.
fn is_range(dash: Token, locale: &Locale) -> bool {
    let (from, to) = (dash.prev(), dash.next());
    let is_measure = from.is("€ $ £ % ° h") || from.is(".") && locale.is_german();
    if is_measure && from.prev().is_digits() || from.prev().is("€ $ £") && to.is("€ $ £") {
        return to.is_digits() || to.is("€ $ £") && to.next().is_digits();
    }
    let follows = |marks| from.prev().is(marks) && is_after_digits(from.prev());
    let is_code =
        from.value() > Some(LATEST_YEAR) && !(from.text().ends_with('0') && to.text().ends_with('0'));
    let rises = from.value() < to.value() && !from.is_padded() && !is_code;
    from.is_digits()
        && to.is_digits()
        && (follows(": h") || (follows(", .") || rises) && !to.is_padded())
        && !follows("- /")
        && after(to, "-").is_none()
}
