//! Numbers with what they count.

use super::fractions::Fraction;
use super::grammar::{Gender, inflected, is_millions};
use super::locale::Locale;
use super::money::{with_cents, without_cents};
use super::number::Number;
use super::units::{Unit, rate};
use crate::spoken::token::{Reading, Token, is_listed};

/// German joins these to a number, as in `80er` and `3fach`.
const SUFFIXES: &str = "er ern fach fache fachen mal";
const BEFORE_DECADE: &str = "les los os anos años années anni";
const BEFORE_YEAR: &str = "en em desde depuis del hasta até año ano";
/// An Italian masculine noun that starts so takes `uno`.
const HARD_ONSETS: [&str; 12] = ["z", "gn", "ps", "sb", "sc", "sf", "sg", "sm", "sp", "sq", "st", "sv"];

/// A number, and any scale and unit after it.
pub(super) fn amount(first: Token, locale: &Locale) -> Option<Reading> {
    let number = Number::at(first, locale)?;
    let say = |gender| first.say_through(number.last, number.words(locale, gender));
    // The digits of `A4` and `MP3` count nothing.
    if first.is_attached() {
        return Some(say(None));
    }
    if let Some(reading) = with_suffix(&number, locale) {
        return Some(reading);
    }
    let next = without_cents(&number).next();
    if let Some(fraction) = Fraction::at(next) {
        return Some(fraction.after(&number, locale));
    }
    if let Some(scale) = Unit::scale(next, locale) {
        let unit = Unit::at(scale.last.next(), locale).map(|unit| {
            unit.say(locale.after(locale.of, inflected(unit.forms, true))).and(rate(unit.last, locale))
        });
        let scale_words = scale.say(inflected(scale.forms, number.is_plural(locale)));
        return Some(say(Some(locale.gender(scale.forms))).and(scale_words).and(unit));
    }
    if let Some(unit) = Unit::at(next, locale) {
        let reading = match with_cents(&number, unit, locale) {
            Some(said) => first.say_through(unit.last, said),
            None => first
                .say_through(next.prev(), number.words(locale, Some(locale.gender(unit.forms))))
                .and(unit.say(number.noun(unit.forms, locale))),
        };
        return Some(reading.and(rate(unit.last, locale)));
    }
    let (gender, next) = (agreement(&number, locale), number.last.next());
    Some(if gender.is_some() && next.is_word() && number.integer().is_some_and(is_millions) {
        say(gender).and(next.say(locale.after(locale.of, next.text())))
    } else {
        say(gender).and(rate(number.last, locale))
    })
}

/// `80er`, `los 80s`, `3x` and `1m80`.
fn with_suffix(number: &Number, locale: &Locale) -> Option<Reading> {
    let (first, suffix) = (number.first, number.last.then_word()?);
    let counted = |noun: &str| {
        format!(
            "{} {}",
            number.words(locale, Some(locale.gender(noun))),
            inflected(noun, number.is_plural(locale))
        )
    };
    let said = match suffix.text() {
        "s" if first.text().ends_with('0') && first.prev().is_in_any_case(BEFORE_DECADE) => {
            number.words(locale, None)
        }
        "x" if !suffix.next().is_digits() => counted(locale.times),
        "m" if suffix.then_digits().is_some_and(|rest| rest.width() == 2) => counted(locale.unit("m")),
        text if locale.is_german() && is_listed(SUFFIXES, text) => {
            number.words(locale, (!suffix.is("er ern")).then_some(Gender::Masculine)) + text
        }
        _ => return None,
    };
    Some(first.say_through(suffix, said))
}

/// The gender of what it counts. A year or a label is often followed by a word that it does not count.
fn agreement(number: &Number, locale: &Locale) -> Option<Gender> {
    let (prev, mut next) = (number.first.prev(), number.last.next());
    if locale.is_german() && next.is("-") && next.then_word().is_some() {
        return Some(Gender::Masculine);
    }
    // The hour, as in `a la 1`.
    if number.first.is("1") && prev.is_in_any_case("la") && locale.code == "es" {
        return Some(Gender::Feminine);
    }
    // An adjective may come between.
    if locale.is_german() && next.is_lowercase() && !locale.is_function_word(next) {
        next = next.next();
    }
    let may_be_year = number.first == number.last && matches!(number.integer(), Some(1100..=2099));
    let is_label = prev.is(".") && prev.prev().is_word() && !prev.prev().is("ca env aprox")
        || !locale.is_german() && locale.is_noun(prev) && prev.prev().is_in_any_case(locale.articles);
    let gender = locale.gender(next.text());
    let is_hard = HARD_ONSETS.iter().any(|onset| next.text().starts_with(onset));
    let may_agree = match locale.code {
        "it" if is_hard && gender == Gender::Masculine => false,
        "de" | "it" => !may_be_year && !is_label,
        _ if may_be_year && prev.is_in_any_case(BEFORE_YEAR) => false,
        _ if number.is_plural(locale) => next.text().ends_with(['s', 'x']) || next.is("mil"),
        _ => !is_label,
    };
    (may_agree && locale.is_noun(next) && !number.last.touches_next()).then_some(gender)
}
