//! Clock times, and durations that are written like them.

use super::capitals::spelled;
use super::numerals::{cardinal, one_by_one, second_pair};
use super::token::{Reading, Token};
use super::vocabulary::with_own_stop;

const BEFORE_DURATIONS: &str = "in took lasts lasted length duration";
const BEFORE_TIMES: &str = "at T until by since from to before after";
const ZONES: &str = "UTC GMT Z EST EDT CST CDT PST PDT CET BST";

pub(super) fn clock(first: Token) -> Option<Reading> {
    let hour = first.value().filter(|_| first.width() <= 2)?;
    let Some((minute, last)) = sixtieths(first, ": .") else {
        return Some(first.say(cardinal(hour)).and(half_of_day(first).filter(|_| (1..=12).contains(&hour))?));
    };
    let second = sixtieths(last, ":");
    let end = second.map_or(last, |(_, end)| end);
    let half = half_of_day(end);
    if last.prev().is(".") && half.is_none() {
        return None;
    }
    let decimals = end.then(".").and_then(Token::then_digits);
    let is_time = half.is_some() || end.next().is(ZONES) || first.prev().is_in_any_case(BEFORE_TIMES);
    let is_duration = second.is_some() || decimals.is_some() || first.prev().is_in_any_case(BEFORE_DURATIONS);
    if is_duration && !is_time {
        let counts = second.map_or([0, hour, minute], |(second, _)| [hour, minute, second]);
        return Some(first.say_through(decimals.unwrap_or(end), duration(counts, decimals)));
    }

    let mut said = match (hour, minute) {
        (_, 0) if half.is_some() => cardinal(hour),
        (0 | 24, 0) => "midnight".to_owned(),
        (1..=12, 0) if end.next().is_in_any_case("o noon midnight") => cardinal(hour),
        (1..=12, 0) => format!("{} o'clock", cardinal(hour)),
        (_, 0) => format!("{} hundred", cardinal(hour)),
        _ => format!("{} {}", cardinal(hour), second_pair(minute)),
    };
    if let Some((second, _)) = second.filter(|&(second, _)| second > 0 || decimals.is_some()) {
        said = format!("{said} and {}", duration([0, 0, second], decimals));
    }
    let end = decimals.filter(|_| second.is_some()).unwrap_or(end);
    Some(first.say_through(end, said).and(half.or_else(|| Some(end.then("Z")?.say("U T C")))))
}

fn sixtieths<'a>(before: Token<'a>, marks: &str) -> Option<(u32, Token<'a>)> {
    let digits = before.then(marks)?.then_digits().filter(|digits| digits.width() == 2)?;
    Some((digits.value().filter(|&count| count < 60)?, digits))
}

/// The `PM` or `p.m.` after a time.
fn half_of_day(time: Token) -> Option<Reading> {
    let first = time.next();
    let last = match first.is_in_any_case("am pm") {
        true => first,
        false => with_own_stop(first.then(".").filter(|_| first.is_in_any_case("a p"))?.then("m M")?),
    };
    let letters = if first.text().starts_with(['a', 'A']) { "AM" } else { "PM" };
    Some(first.say_through(last, spelled(letters)))
}

fn duration(counts: [u32; 3], decimals: Option<Token>) -> String {
    let mut parts = Vec::new();
    for (count, unit) in counts.into_iter().zip(["hour", "minute", "second"]) {
        match (count, decimals.filter(|_| unit == "second")) {
            (_, Some(digits)) => {
                parts.push(format!("{} point {} seconds", cardinal(count), one_by_one(digits.text())))
            }
            (0, _) => {}
            (1, _) => parts.push(format!("one {unit}")),
            _ => parts.push(format!("{} {unit}s", cardinal(count))),
        }
    }
    match parts.split_last() {
        None => "zero seconds".to_owned(),
        Some((only, [])) => only.clone(),
        Some((last, others)) => format!("{} and {last}", others.join(", ")),
    }
}
