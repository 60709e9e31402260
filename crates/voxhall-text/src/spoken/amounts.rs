//! Numbers that count, measure or rank.

use super::number::Number;
use super::numerals::{in_pairs, one_by_one, quantity, to_ordinal};
use super::token::{Reading, Token};
use super::vocabulary::is_plural;
use super::{dates, units};

/// From this many digits, a number with no commas is an identifier unless it is round.
const IDENTIFIER_DIGITS: usize = 9;
const IDIOMS: &[(&str, &str, &str)] =
    &[("24", "7", "twenty-four seven"), ("9", "11", "nine eleven"), ("50", "50", "fifty-fifty")];

pub(super) fn amount(first: Token) -> Option<Reading> {
    let number = Number::at(first)?;
    if let Some(rest) = exponent(&number).or_else(|| units::after(&number)) {
        return Some(number.reading().and(rest));
    }
    if let Some(rate) = units::per(number.last).filter(|_| number.last.next().next().width() > 1) {
        return Some(number.reading().and(rate));
    }
    let is_identifier =
        first.width() >= IDENTIFIER_DIGITS && !first.text().ends_with("000") && !is_plural(first.next());
    Some(match first.value() {
        Some(year) if number.is_bare() && dates::is_year(first) => first.say(in_pairs(year)),
        _ if number.is_bare() && is_identifier => first.say(one_by_one(first.text())),
        _ => number.reading(),
    })
}

/// The `e-5` of `1e-5`.
fn exponent(number: &Number) -> Option<Reading> {
    let mark = number.last.then("e E").filter(|_| number.whole.len() == 1 && !number.first.is_attached())?;
    let sign = mark.then("- − +").unwrap_or(mark);
    let power = sign.then_digits().filter(|power| power.width() <= 3 && !power.runs_on())?;
    let minus = if sign.is("- −") { "minus " } else { "" };
    let size = quantity(&power.value()?.to_string());
    Some(mark.say_through(power, format!("times ten to the power of {minus}{size}")))
}

pub(super) fn ordinal(first: Token) -> Option<Reading> {
    let number =
        Number::at(first).filter(|number| number.decimals.is_empty() && number.fraction.is_none())?;
    let ending = number.last.joined().filter(|ending| ending.is_in_any_case("st nd rd th ˢᵗ ⁿᵈ ʳᵈ ᵗʰ"))?;
    (!ending.runs_on()).then(|| first.say_through(ending, to_ordinal(&number.words())))
}

/// The second number of `pp. 151-3`, which stands for 153.
pub(super) fn last_page(last: Token) -> Option<Reading> {
    let (dash, first) = (last.prev(), last.prev().prev());
    let is_range = dash.is("- –") && first.is_digits() && first.prev_past_stop().is_in_any_case("pp pages");
    let kept = first.width().checked_sub(last.width()).filter(|&kept| is_range && kept > 0)?;
    Some(last.say(quantity(&format!("{}{}", &first.text()[..kept], last.text()))))
}

pub(super) fn idiom(first: Token) -> Option<Reading> {
    if first.is("401 403")
        && let Some(letter) = first.then("(").unwrap_or(first).then("k b")
    {
        let last = letter.then(")").filter(|_| letter.prev().is("(")).unwrap_or(letter);
        return Some(
            first.say_through(last, format!("{} {}", in_pairs(first.value()?), letter.text().to_uppercase())),
        );
    }
    let last = first.then("/")?.then_digits()?;
    let (.., said) = IDIOMS.iter().find(|(left, right, _)| first.is(left) && last.is(right))?;
    Some(first.say_through(last, *said))
}
