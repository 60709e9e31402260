//! Dates, in digits or with the month's name.

use super::grammar::Gender;
use super::locale::Locale;
use super::number::{after, is_after_digits};
use super::ordinals::german_ordinal;
use super::units::Unit;
use crate::spoken::token::{Reading, Token};

const SEPARATORS: &str = "/ . -";
/// Shorter beginnings of a month's name are too many other words.
const LEAST_LETTERS: usize = 3;

/// `3/4/2027`, `2027-04-03`, and `17/06` where a date is expected.
pub(super) fn numeric(first: Token, locale: &Locale) -> Option<Reading> {
    let spaced = [first.next().next(), first.next().next().next().next()];
    let is_spaced = locale.is_german()
        && first.width() <= 2
        && spaced[1].width() == 4
        && spaced.iter().all(|part| part.is_digits() && part.prev().is("."));
    let second = after(first, SEPARATORS).or(is_spaced.then_some(spaced[0]))?;
    let separator = first.next().text();
    let third = after(second, separator).or(is_spaced.then_some(spaced[1]));
    if first.prev().is(SEPARATORS) && is_after_digits(first.prev()) && first.prev().is(separator)
        || third.is_some_and(|third| after(third, separator).is_some())
    {
        return None;
    }
    let (day, month, year, last) = match third {
        Some(third) if first.width() == 4 => (third, second, Some(first), third),
        // No month is so large, so the order is the American one.
        Some(third) if third.width() == 4 && second.value()? > 12 => (second, first, Some(third), third),
        // `2.1.10` is more often a version.
        Some(third)
            if third.width() == 4 || third.width() == 2 && (separator == "/" || second.width() == 2) =>
        {
            (first, second, Some(third), third)
        }
        Some(_) => return None,
        None => {
            let is_expected = first.prev().is_in_any_case(locale.before_date);
            let stop = second.then(".").filter(|_| locale.is_german() && separator == ".");
            let is_date = match stop {
                // Else it numbers a section. A comma follows the day of the week.
                Some(_) => is_expected || second.is_padded() || first.prev().is(","),
                None => {
                    let is_unlike_fraction = separator == "/" && first.value() > second.value();
                    let is_padded =
                        second.is_padded() && (separator == "/" || separator == "." && locale.code == "fr");
                    is_expected
                        && (is_padded || is_unlike_fraction)
                        && Unit::at(second.next(), locale).is_none()
                }
            };
            let last = locale.before_final_stop(stop.unwrap_or(second));
            is_date.then_some((first, second, None, last))?
        }
    };
    let day = day.value().filter(|value| (1..=31).contains(value) && day.width() <= 2)?;
    let index = month.value().filter(|_| month.width() <= 2)?.checked_sub(1)?;
    let mut parts =
        vec![day_words(first, day, locale), locale.months.split(' ').nth(index as usize)?.to_owned()];
    if let Some(year) = year {
        parts.push(if year.width() == 2 && year.is_padded() {
            locale.one_by_one(year.text())
        } else {
            locale.year(year.value()?.into())
        });
    }
    Some(first.say_through(last, parts.join(locale.date_joiner)))
}

/// A number before a month's name.
pub(super) fn day(token: Token, locale: &Locale) -> Option<Reading> {
    let day = token.value().filter(|day| (1..=31).contains(day) && token.width() <= 2)?;
    let last = if locale.is_german() { token.with_stop() } else { token };
    let next = if last.next().is(locale.date_joiner) { last.next().next() } else { last.next() };
    locale.month(next.text(), next.then(".").is_some())?;
    let joiner = if next == last.next() { locale.date_joiner.trim_end() } else { "" };
    Some(token.say_through(last, day_words(token, day, locale) + joiner))
}

/// A shortened month beside a number.
pub(super) fn month(token: Token, locale: &Locale) -> Option<Reading> {
    let stop = token.then(".").filter(|_| token.is_word())?;
    let before =
        if token.prev().is(locale.date_joiner) { token.prev().prev() } else { token.prev_past_stop() };
    let name = locale.month(token.text(), true).filter(|name| name.len() > token.width())?;
    // Without its day, `mar.` may be the sea or Tuesday.
    let is_dated = before.is_digits() && before.width() <= 2
        || stop.next().is_digits()
            && (stop.next().width() == 4 || before.is_edge() && !locale.is_noun(stop.next().next()));
    is_dated.then(|| token.say_through(locale.before_final_stop(stop), name))
}

fn day_words(first: Token, day: u32, locale: &Locale) -> String {
    match day {
        _ if locale.is_german() => german_ordinal(first, day.into(), Gender::Masculine, locale),
        1 => locale.ordinal(1, Gender::Masculine, false),
        _ => locale.cardinal(day.into(), None),
    }
}

impl Locale {
    pub(super) fn month(&self, word: &str, may_be_shortened: bool) -> Option<&'static str> {
        let word = word.to_lowercase();
        let is_start = may_be_shortened && word.chars().count() >= LEAST_LETTERS;
        self.months.split(' ').find(|month| {
            let month = month.to_lowercase();
            month == word || is_start && month.starts_with(&word)
        })
    }
}
