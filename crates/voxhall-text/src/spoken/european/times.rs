//! Times of day: `08:00`, `7h30` and `2.30 Uhr`.

use super::grammar::{Gender, inflected};
use super::locale::Locale;
use super::number::after;
use super::units::Unit;
use crate::spoken::token::{Reading, Token};

/// After one of these, `21:18` is a score or a ratio.
const BEFORE_RATIO: &str =
    "mit endete endet gewann gewinnt verlor verliert siegte führt Endstand Verhältnis Maßstab";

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
    let starts_range =
        after(last, "- –").and_then(|to| after(to, ".")).is_some_and(|to| to.next().is(locale.clock_words));
    let is_expected = starts_range
        || first.prev().is_in_any_case(locale.before_time)
            && !locale.is_noun(last.next())
            && Unit::at(last.next(), locale).is_none();
    let is_ratio = first.prev().is_in_any_case(BEFORE_RATIO) || after(last, ".").is_some();
    if word.is_none() && (is_ratio || mark.is(".") && !is_half_day && !is_expected) {
        return None;
    }

    let noun = |symbol| locale.unit(symbol);
    if mark.is(":") && (last.next().is("min Min") || last.next().is(inflected(noun("min"), true))) {
        let said = format!("{} {}", locale.counted(hour, noun("min")), locale.counted(minute, noun("s")));
        return Some(first.say_through(last.next(), said));
    }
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
