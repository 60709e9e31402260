//! Dates, years and decades.

use super::number::Number;
use super::numerals::{cardinal, in_pairs, ordinal, second_pair, to_plural};
use super::token::{Reading, Token};
use super::vocabulary::{is_plural, with_own_stop};
use super::{times, units};

#[rustfmt::skip]
const MONTHS: [(&str, &str); 12] = [
    ("January", "Jan"), ("February", "Feb"), ("March", "Mar"), ("April", "Apr"), ("May", ""), ("June", "Jun"),
    ("July", "Jul"), ("August", "Aug"), ("September", "Sep Sept"), ("October", "Oct"), ("November", "Nov"),
    ("December", "Dec"),
];
#[rustfmt::skip]
const WEEKDAYS: [(&str, &str); 7] = [
    ("Monday", "Mon"), ("Tuesday", "Tue Tues"), ("Wednesday", "Wed Weds"), ("Thursday", "Thu Thur Thurs"),
    ("Friday", "Fri"), ("Saturday", "Sat"), ("Sunday", "Sun"),
];
/// Short forms that are no word or name as well.
const UNMISTAKABLE: &str = "Feb Apr Aug Sept Oct Nov Dec Tues Thurs Fri";
const BEFORE_YEARS: &str =
    "in since until till by from before after during year circa early late mid the ad ©";
const BEFORE_COUNTS: &str = "about over than only nearly almost total exactly approximately is are has have \
    population score count #";
const DETERMINERS: &str = "the a an this my your his her its our their";
const BEFORE_DECADES: &str = "the his her their my your our its early mid late and or to -";

fn named(token: Token, names: &[(&'static str, &str)]) -> Option<&'static str> {
    let is_written =
        |(name, short): &&(&str, &str)| token.is_in_any_case(name) || token.is_in_any_case(short);
    (token.is_capitalised() || is_beside_day(token))
        .then(|| names.iter().find(is_written))
        .flatten()
        .map(|(name, _)| *name)
}

/// People type `25 july` and `jan. 15`. A name that is also a verb or a noun needs a year too.
fn is_beside_day(word: Token) -> bool {
    let (prev, next) = (word.prev(), word.with_stop().next());
    let follows_day = day_number(if prev.is("st nd rd th") { prev.prev() } else { prev }).is_some();
    let after = if day_number(next).is_some() { next.next() } else { next };
    let year = if after.is(",") { after.next() } else { after };
    let is_sure =
        !word.is("may march mar august dec sep sat sun wed mon") || year.is_digits() && year.width() == 4;
    (follows_day || day_number(next).is_some()) && is_sure && !is_plural(after) && !word.is_attached()
}

fn is_month(token: Token) -> bool {
    named(token, &MONTHS).is_some()
}

pub(super) fn is_calendar_name(token: Token) -> bool {
    is_month(token) || named(token, &WEEKDAYS).is_some()
}

fn day_number(token: Token) -> Option<u32> {
    token.value().filter(|day| (1..=31).contains(day) && token.width() <= 2)
}

/// `Oct.` and `Fri.`
pub(super) fn name(word: Token) -> Option<Reading> {
    let name =
        named(word, &MONTHS).or_else(|| named(word, &WEEKDAYS)).filter(|name| !word.is_in_any_case(name))?;
    let (next, prev) = (word.with_stop().next(), word.prev());
    let follows_day = prev.is_digits() || prev.is("st nd rd th") || prev.is("-") && prev.prev().is_digits();
    let is_in_date = next.is_digits() || is_month(word) && follows_day;
    let is_in_list = is_calendar_name(if next.is(", - – / & to through and") { next.next() } else { next })
        || prev.is(", - – / & to through and") && is_calendar_name(prev.prev_past_stop())
        || !is_month(word) && next.is(",") && next.next().is_digits();
    let is_marked = word.then(".").is_some() && !is_month(word) && prev.is("on next last every until");
    (is_in_date || is_in_list || is_marked || word.is(UNMISTAKABLE))
        .then(|| word.say_through(with_own_stop(word), name))
}

/// The number in `March 9` and `9 March`, and both in `March 9-12`.
pub(super) fn day(token: Token) -> Option<Reading> {
    let day = ordinal(day_number(token)?);
    let number = Number::at(token).filter(|number| number.is_bare() && !token.is_attached())?;
    let last = token
        .joined()
        .filter(|ending| ending.is("st nd rd th") || is_old_ending(token, *ending))
        .unwrap_or(token);
    if last.runs_on()
        || last.then(":").is_some_and(Token::runs_on)
        || last == token && units::after(&number).is_some()
    {
        return None;
    }
    let is_second = token.prev().is("- – to through and") && day_number(token.prev().prev()).is_some();
    let start = if is_second { token.prev().prev() } else { token };
    let before = start.prev_past_stop();
    // After `May.` a new sentence has begun.
    let is_open = !start.prev().is(".") || MONTHS.iter().any(|(_, short)| before.is_in_any_case(short));
    if is_month(before) && is_open && day_number(before.prev()).is_none() && !is_plural(last.next()) {
        return Some(token.say_through(last, day));
    }
    let the = if token.prev().is_in_any_case("the") { "" } else { "the " };
    if is_month(last.next()) && !last.next().is("MAY") {
        return Some(token.say_through(last, format!("{the}{day} of")));
    }
    let end = last.then("- –").and_then(Token::then_digits).filter(|&end| day_number(end).is_some())?;
    is_month(end.next()).then(|| token.say_through(last, format!("{the}{day}")))
}

/// Older books write `August 3d`.
fn is_old_ending(day: Token, ending: Token) -> bool {
    ending.is("d") && day.is("2 3 22 23") && is_month(day.prev_past_stop())
}

/// `Jan-15-2020` and `Jan-15`.
pub(super) fn hyphenated(month: Token) -> Option<Reading> {
    let day = month.then("-")?.then_digits()?;
    let Some(year) = day.then("-").and_then(Token::then_digits) else {
        return Some(month.say_through(day, month_and_day(month, month, day).filter(|_| !day.runs_on())?));
    };
    let year = Some(year).filter(|year| year.width() == 4)?;
    Some(
        month
            .say_through(year, format!("{}, {}", month_and_day(month, month, day)?, in_pairs(year.value()?))),
    )
}

/// `2027-03-09`, `3/9/2027` and `9-Mar-2027`. The month comes before the day unless it cannot, dots part them, or
/// the reader's custom is otherwise.
pub(super) fn numeric(first: Token) -> Option<Reading> {
    let mark = first.then("- / .")?;
    let second = mark.joined()?;
    let Some(third) = second.then(mark.text()).and_then(Token::then_digits) else {
        return without_year(first, mark, second);
    };
    if third.then(mark.text()).and_then(Token::then_digits).is_some()
        || first.prev().is_in_any_case("v version")
    {
        return None;
    }
    let is_day_first =
        mark.is(".") || first.value()? > 12 || second.is_word() || is_day_by_custom(first, second);
    let (year, month, day) = match (first.width(), third.width()) {
        (4, _) if !mark.is(".") || second.width() == 2 => (first, second, third),
        (_, 2) if !mark.is("/") && !second.is_word() => return None,
        (_, 2 | 4) if is_day_first => (third, second, first),
        (_, 2 | 4) => (third, first, second),
        _ => return None,
    };
    let year = match year.value()? {
        full @ 1000..3000 => in_pairs(full),
        short if year.width() == 2 => second_pair(short),
        _ => return None,
    };
    let date = first.say_through(third, format!("{}, {year}", month_and_day(first, month, day)?));
    let time = third.then("T").and_then(|mark| Some(mark.say("at").and(times::clock(mark.then_digits()?)?)));
    Some(date.and(time))
}

fn is_day_by_custom(first: Token, second: Token) -> bool {
    first.is_day_first() && second.value().is_some_and(|month| month <= 12)
}

/// `on 3/9`, which is a fraction anywhere else.
fn without_year(first: Token, mark: Token, second: Token) -> Option<Reading> {
    let is_aside = first.prev().is("( ,") && is_calendar_name(first.prev().prev());
    let before = if is_aside { first.prev().prev() } else { first.prev() };
    let is_announced = before.is_in_any_case("on due until since dated") || is_calendar_name(before);
    let is_date = mark.is("/") && is_announced && !second.next().is("of") && !second.runs_on();
    let (month, day) = if is_day_by_custom(first, second) { (second, first) } else { (first, second) };
    is_date.then(|| month_and_day(first, month, day)).flatten().map(|said| first.say_through(second, said))
}

/// `first` starts the date.
fn month_and_day(first: Token, month: Token, day: Token) -> Option<String> {
    let numbered = || Some(MONTHS.get(day_number(month)? as usize - 1)?.0);
    let (month, day) = (named(month, &MONTHS).or_else(numbered)?, ordinal(day_number(day)?));
    let the = if first.prev().is_in_any_case(DETERMINERS) { "" } else { "the " };
    Some(if first.is_day_first() { format!("{the}{day} of {month}") } else { format!("{month} {day}") })
}

pub(super) fn is_year(token: Token) -> bool {
    let Some(year @ 1000..2200) = token.value().filter(|_| token.width() == 4) else { return false };
    let (prev, next) = (token.prev(), token.next());
    let is_in_date = is_month(token.prev_past_stop()) || prev.is(",") && day_number(prev.prev()).is_some();
    let is_announced = is_in_date || prev.is_in_any_case(BEFORE_YEARS) || next.is("AD BC CE BCE");
    let is_counted =
        is_plural(next) || prev.is_in_any_case(BEFORE_COUNTS) && year < 1900 || token.is_in_equation();
    is_announced || !is_counted && (1100..2100).contains(&year)
}

/// `1960s`, `'90s` and `'08`.
pub(super) fn decade(first: Token) -> Option<Reading> {
    let is_shortened = first.is("'") && !first.is_attached();
    let digits = if is_shortened { first.then_digits()? } else { first };
    let number = digits.value()?;
    let Some(last) = digits.then("'").unwrap_or(digits).then("s S") else {
        let is_year =
            is_shortened && digits.width() == 2 && digits.joined().is_none_or(|next| next.is(". , ; ! ?"));
        let is_announced = first.prev().is_in_any_case("of in since") || is_month(first.prev());
        return (is_year && is_announced && !digits.next().runs_on())
            .then(|| first.say_through(digits, second_pair(number)));
    };
    let is_announced = is_shortened || last.prev().is("'") || first.prev().is_in_any_case(BEFORE_DECADES);
    let dash = first.prev();
    let is_model = dash.is("-") && dash.is_attached() && dash.touches_next() && dash.prev().is_capitals();
    let words = match digits.width() {
        // As in `B-52s`.
        1..=3 if is_model && !last.runs_on() => in_pairs(number),
        _ if number % 10 != 0 || last.runs_on() => return None,
        2 if number == 0 => "two thousand".to_owned(),
        2 if is_announced || last.next().is("music style fashion") => cardinal(number),
        3 | 4 if last.next().is("of") => cardinal(number).trim_start_matches("one ").to_owned(),
        4 => in_pairs(number),
        _ => return None,
    };
    Some(first.say_through(last, to_plural(&words)))
}
