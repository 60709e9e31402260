//! Digits that name something: phone numbers, codes, versions and IP addresses.

use std::iter::successors;

use super::number::{Number, decimal_comma};
use super::numerals::{in_pairs, one_by_one, quantity};
use super::token::{Reading, Token};
use super::vocabulary::is_plural;
use super::{dates, units};

const PHONE_LABELS: &str = "call dial phone tel telephone fax mobile cell ring text hotline";
const CODE_LABELS: &str =
    "pin code passcode password otp zip postcode id serial ext extension cvv isbn ssn ending";
/// These also stand before quantities, so only a long number after them is a code.
const WEAK_LABELS: &str =
    "account order ticket invoice reference ref tracking confirmation booking card case";
const PAIRED_LABELS: &str = "room rm flight suite route highway apt apartment gate bus error boeing rfc iso";
const VERSION_LABELS: &str = "v version ver release python macos ios ipados android ubuntu linux kernel node ruby \
    php perl java django section chapter clause";
const STREETS: &str = "street st avenue ave road rd drive dr lane ln boulevard blvd way court";
/// What may stand between a label and its number.
const FILLERS: &str = "is was number no us me at on in with : # .";
const MOST_FILLERS: usize = 4;
const MOST_GROUPS: usize = 8;

fn is_labelled(first: Token, labels: &str) -> bool {
    let mut before = successors(Some(first.prev()), |token| Some(token.prev())).take(MOST_FILLERS + 1);
    // A full stop after a whole word ends the sentence, and the label's reach with it.
    let is_filler =
        |token: Token| token.is_in_any_case(FILLERS) && (!token.is(".") || token.prev().width() <= 3);
    before.find(|&token| !is_filler(token)).is_some_and(|label| label.is_in_any_case(labels))
}

/// Digits in groups, which also covers card and serial numbers.
pub(super) fn phone(first: Token) -> Option<Reading> {
    let has_country = first.is("+") && !first.is_attached();
    let start = if has_country || first.is("(") { first.then_digits()? } else { first };
    if !start.is_digits() || first.is("(") != (start.prev().is("(") && start.then(")").is_some()) {
        return None;
    }
    let is_announced = has_country || is_labelled(first, PHONE_LABELS) || is_labelled(first, CODE_LABELS);
    let is_loose =
        is_announced || start.text().starts_with('0') && start.width() > 2 || is_labelled(first, WEAK_LABELS);
    let is_loose =
        is_loose || first.width() == 3 && first.next().width() == 3 && first.next().next().width() == 4;
    let groups: Vec<_> =
        successors(Some(start), |&group| next_group(group, is_loose)).take(MOST_GROUPS).collect();
    let widths: Vec<_> = groups.iter().map(|group| group.width()).collect();
    let (last, digits) = (*groups.last()?, widths.iter().sum::<usize>());
    let is_dotted = last.prev().is(".");
    let is_phone = match widths[..] {
        [3, 3, 4] | [1, 3, 3, 4] => true,
        _ if is_dotted || last.then(": , .").and_then(Token::then_digits).is_some() => false,
        [_] => has_country && digits >= 10,
        // Round ends make a range, as in `500-1000`.
        [3, 4] if !is_loose => !(first.is("(") || start.text().ends_with('0') && last.text().ends_with('0')),
        [5, 4] => true,
        [3, 4] => !is_plural(last.next()),
        [_, _] => is_loose && !dates::is_year(last) && digits >= 6 && !is_plural(last.next()),
        _ => digits >= 7,
    };
    if !is_phone {
        return None;
    }

    let say = |group: Token| {
        let is_bracketed = group.prev().is("(") && group.then(")").is_some();
        let (from, to) = if is_bracketed { (group.prev(), group.next()) } else { (group, group) };
        let (from, plus) = if has_country && group == start { (first, "plus ") } else { (from, "") };
        // The comma gives the pause in which a listener writes the group down.
        let (to, comma) = if group == last { (to, "") } else { (to.then("- .").unwrap_or(to), ",") };
        from.say_through(to, format!("{plus}{}{comma}", one_by_one(group.text())))
    };
    groups.into_iter().map(say).reduce(Reading::and)
}

/// The digits of `1-800-FLOWERS`.
pub(super) fn lettered_phone(first: Token) -> Option<Reading> {
    let area = first.then("-")?.then_digits().filter(|area| first.is("1") && area.width() == 3)?;
    let dash = area.then("-").filter(|dash| dash.then_word().is_some_and(Token::is_capitalised))?;
    let said = if area.is("800 900") { quantity(area.text()) } else { one_by_one(area.text()) };
    Some(first.say_through(first.next(), "one,").and(area.say_through(dash, format!("{said},"))))
}

fn next_group(group: Token, is_loose: bool) -> Option<Token> {
    let next = match group.then(")").filter(|_| group.prev().is("(")) {
        Some(bracket) => bracket.then("-").unwrap_or(bracket).next(),
        None if group.next().is("(") && group.next().next().then(")").is_some() => group.next().next(),
        None => group.then("- .").and_then(Token::joined).or(is_loose.then(|| group.next()))?,
    };
    next.is_digits().then_some(next)
}

/// `2.10.3`, `version 2.10` and `10.0.0.1`.
pub(super) fn version(first: Token) -> Option<Reading> {
    let parts: Vec<_> = successors(Some(first), |part| part.then(".")?.then_digits()).collect();
    let is_announced = first.prev().is_in_any_case(VERSION_LABELS);
    if parts.len() < 2 || parts.len() == 2 && !is_announced || decimal_comma(first).is_some() {
        return None;
    }
    let is_ip = parts.len() == 4 && parts.iter().all(|part| part.value().is_some_and(|byte| byte < 256));
    let is_ip = is_ip && !first.prev().is_in_any_case("v version");
    let say = |part: Token| match part.value() {
        _ if is_ip && part.width() == 3 => part.say(one_by_one(part.text())),
        Some(year) if dates::is_year(part) => part.say(in_pairs(year)),
        _ => part.say(quantity(part.text())),
    };
    let mark = if is_ip { "dot" } else { "point" };
    let reading = parts[1..]
        .iter()
        .fold(say(first), |reading, &part| reading.and(part.prev().say(mark)).and(say(part)));
    let port = parts.last()?.then(": /").filter(|_| is_ip).and_then(|mark| {
        let number = mark.then_digits()?;
        Some(match mark.is(":") {
            true => mark.say("port").and(number.say(one_by_one(number.text()))),
            false => mark.say("slash").and(number.say(quantity(number.text()))),
        })
    });
    Some(reading.and(port))
}

/// One run of digits that a label or its letters show to be no quantity.
pub(super) fn code(token: Token) -> Option<Reading> {
    let number = Number::at(token).filter(|number| number.is_bare() && token.width() > 1)?;
    if units::after(&number).is_some() {
        return None;
    }
    let (prev, next) = (token.prev(), token.next());
    let has_letters = token.is_attached() && !prev.is("x X")
        || prev.is("-") && prev.is_attached() && prev.prev().is_capitals() && prev.touches_next();
    let state = if prev.is(",") { prev.prev() } else { prev };
    let is_zip = token.width() == 5 && state.is_capitals() && state.width() == 2 && state.prev().is(",");
    let is_year = prev.is("in") && dates::is_year(token) && !prev.prev().is("ending");
    let is_named = is_labelled(token, CODE_LABELS) && !is_year
        || token.width() >= 3 && is_labelled(token, PHONE_LABELS) && !prev.is("in")
        || token.width() >= 5 && (is_labelled(token, WEAK_LABELS) || prev.is("#"))
        || token.is("911");
    let is_serial = has_letters && (token.width() > 4 || token.width() > 2 && token.runs_on());
    if is_serial || (is_named || is_zip) && !is_plural(next) {
        return Some(token.say(one_by_one(token.text())));
    }
    let name = token.then_word().unwrap_or(token).next();
    // Without a pause, `350 5th Avenue` would be heard as "355th".
    if name.is_digits() && name.then("st nd rd th").is_some_and(|end| end.next().is_in_any_case(STREETS)) {
        return Some(token.say(format!("{},", in_pairs(token.value()?))));
    }
    let is_house =
        name.is_capitalised() && name.next().is_capitalised() && name.next().is_in_any_case(STREETS);
    let is_paired = has_letters
        || is_house
        || is_labelled(token, PAIRED_LABELS) && !prev.is("is was in with at on")
        || token.then("p k").is_some() && token.is("360 480 720 1080 1440 2160 401")
        || (prev.is("x ×") || next.is("x ×")) && token.width() == 4 && !token.is_in_equation();
    let value = token.value().filter(|_| is_paired && !token.text().starts_with('0'))?;
    Some(token.say(in_pairs(value)))
}
