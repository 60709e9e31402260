//! Times of day: `08:00`, `7h30` and `2.30 Uhr`.

use super::grammar::{Gender, inflected};
use super::locale::{Locale, row};
use super::number::after;
use crate::spoken::token::{Reading, Token};

pub(super) fn clock(first: Token, locale: &Locale) -> Option<Reading> {
    let hour = u64::from(first.value().filter(|&hour| hour <= 24 && first.width() <= 2)?);
    let sixtieths =
        |token: Token| token.value().filter(|&value| value < 60 && token.width() == 2).map(u64::from);
    let (mark, mut last) = (first.next(), first.next().next());
    let is_lettered = mark.is("h H");
    let minute = match sixtieths(last) {
        Some(minute) if is_lettered || after(first, ": .").is_some() => minute,
        // A padded hour is a time, and any other may be a duration.
        _ if is_lettered && first.text().starts_with('0') => {
            last = mark;
            0
        }
        _ => return None,
    };
    let (mut second, mut is_duration) = (0, false);
    if is_lettered
        && let Some(letter) = last.then("m min").or(Some(last.next()).filter(|next| next.is("min")))
    {
        (last, is_duration) = (letter, true);
        if let Some((digits, letter)) =
            letter.then_digits().and_then(|digits| Some((digits, digits.then("s")?)))
        {
            (second, last) = (sixtieths(digits)?, letter);
        }
    } else if let Some(digits) = after(last, ":") {
        (second, last) = (sixtieths(digits)?, digits);
    }
    let word = Some(last.next()).filter(|word| word.is(locale.clock_words));
    let is_half_day = last.next().is("a p") && last.next().then(".").is_some();
    let is_expected = first.prev().is_in_any_case(locale.before_time)
        && !locale.is_noun(last.next())
        && !last.next().is("% € $ °");
    if mark.is(".") && word.is_none() && !is_half_day && !is_expected {
        return None;
    }

    let noun = |symbol| row(locale.units, symbol).unwrap_or_default();
    let (hour_words, hours) = if locale.is_german() {
        (locale.cardinal(hour, Some(Gender::Masculine)), "Uhr")
    } else {
        (locale.cardinal(hour, Some(Gender::Feminine)), inflected(noun("h"), locale.is_plural(hour, false)))
    };
    let hours = if is_duration { locale.counted(hour, noun("h")) } else { format!("{hour_words} {hours}") };
    let said = if second > 0 {
        let (minutes, seconds) = (locale.counted(minute, noun("min")), locale.counted(second, noun("s")));
        format!("{hours} {minutes} {} {seconds}", locale.and)
    } else if is_duration {
        format!("{hours} {}", locale.counted(minute, noun("min")))
    } else if minute == 0 && (word.is_some() || is_lettered) {
        hours
    } else {
        let gender = (locale.code == "fr").then_some(Gender::Feminine);
        locale.clock[usize::from(minute > 0)]
            .replace("{hours}", &hours)
            .replace("{hour}", &hour_words)
            .replace("{minute}", &locale.cardinal(minute, gender))
    };
    Some(first.say_through(word.unwrap_or(last), said))
}
