//! Signs that are said, and those that only the tokens around them explain.

use super::dates::{is_calendar_name, is_year};
use super::money::{is_currency, sign_name};
use super::number::Number;
use super::numerals::quantity;
use super::token::{Reading, Token};
use super::vocabulary::is_function_word;

#[rustfmt::skip]
const ALWAYS: &[(&str, &str)] = &[
    ("& ＆", "and"), ("@", "at"), ("%", "percent"), ("°", "degrees"), ("±", "plus or minus"), ("÷", "divided by"),
    ("−", "minus"), ("≈", "approximately"), ("≠", "is not equal to"), ("≤", "is less than or equal to"),
    ("≥", "is greater than or equal to"), ("√", "the square root of"), ("∞", "infinity"), ("§", "section"),
    ("¶", "paragraph"), ("№", "number"), ("©", "copyright"), ("→", "to"), ("℃", "degrees Celsius"),
    ("℉", "degrees Fahrenheit"),
];
#[rustfmt::skip]
const PAIRS: &[(&str, &str, &str)] = &[
    ("<", "=", "is less than or equal to"), (">", "=", "is greater than or equal to"), ("!", "=", "is not equal to"),
    ("=", "=", "equals"), ("&", "&", "and"), ("- =", ">", "to"),
];
const SUPERSCRIPTS: &str = "⁰ ¹ ² ³ ⁴ ⁵ ⁶ ⁷ ⁸ ⁹";
const SUBSCRIPTS: &str = "₀ ₁ ₂ ₃ ₄ ₅ ₆ ₇ ₈ ₉";

pub(super) fn sign(sign: Token) -> Option<Reading> {
    compound(sign).or_else(|| menu_step(sign)).or_else(|| small_digits(sign)).or_else(|| {
        let always = ALWAYS.iter().find(|(written, _)| sign.is(written)).map(|(_, said)| *said);
        let said = always.or_else(|| by_neighbours(sign)).or_else(|| sign_name(sign))?;
        Some(sign.say(said))
    })
}

/// The `x` of `3 x 4`.
pub(super) fn letter(word: Token) -> Option<Reading> {
    let follows_size = word.prev().is_digits() || word.prev().is("in ft cm mm m");
    (word.is("x") && follows_size && word.next().is_digits() && !word.prev().is("0"))
        .then(|| word.say(product(word)))
}

fn compound(first: Token) -> Option<Reading> {
    if let Some(last) = first.then("amp").and_then(|name| name.then(";")).filter(|_| first.is("&")) {
        return Some(first.say_through(last, "and"));
    }
    if let Some(last) = first.then("/").and_then(|slash| slash.then("- −")).filter(|_| first.is("+")) {
        return Some(first.say_through(last, "plus or minus"));
    }
    let (.., said) = PAIRS.iter().find(|(left, right, _)| first.is(left) && first.then(right).is_some())?;
    let last = first.next().then("=").unwrap_or(first.next());
    let is_rule = first.prev().is("= - <") || last.next().is("= >");
    (!is_rule && !first.prev().is_edge() && !last.next().is_edge()).then(|| first.say_through(last, *said))
}

/// The `>` of `Settings > Privacy`.
fn menu_step(sign: Token) -> Option<Reading> {
    let (prev, next) = (sign.prev(), sign.next());
    let is_between_names = prev.is_word() && prev.width() > 1 && next.is_capitalised() && next.width() > 1;
    (sign.is("> › »")
        && is_between_names
        && !sign.touches_prev()
        && !sign.touches_next()
        && !(prev.is_capitals() && next.is_capitals()))
    .then(|| sign.say_closely(","))
}

/// A run of raised or lowered digits, as plain ones, and its last token.
pub(super) fn small_number(first: Token<'_>, is_raised: bool) -> Option<(String, Token<'_>)> {
    let list = if is_raised { SUPERSCRIPTS } else { SUBSCRIPTS };
    let last =
        std::iter::successors(Some(first).filter(|first| first.is(list)), |digit| digit.then(list)).last()?;
    let digit =
        |token: Token| list.split(' ').position(|digit| digit == token.text()).map(|digit| digit.to_string());
    Some((first.through(last).filter_map(digit).collect(), last))
}

fn small_digits(first: Token) -> Option<Reading> {
    let is_raised = !first.is(SUBSCRIPTS);
    let start = if first.is("⁻") { first.joined()? } else { first };
    let (digits, last) = small_number(start, is_raised)?;
    let (number, base) = (quantity(&digits), first.prev());
    let is_variable =
        base.is_word() && (base.text().chars().count() == 1 || base.width() == 2 && !is_function_word(base));
    let said = match number.as_str() {
        _ if !is_raised => number,
        // After a word or a year it marks a footnote.
        _ if !(base.is_digits() && !is_year(base) || base.is(")") || is_variable) => {
            if last.runs_on() { " " } else { "" }.to_owned()
        }
        _ if first != start => format!("to the power of minus {number}"),
        "two" => "squared".to_owned(),
        "three" => "cubed".to_owned(),
        _ => format!("to the power of {number}"),
    };
    Some(first.say_through(last, said))
}

fn starts_amount(token: Token) -> bool {
    Number::at(token).is_some() || is_currency(token) && Number::at(token.next()).is_some()
}

/// A number, or a number with a short unit.
fn ends_amount(token: Token) -> bool {
    let is_unit = token.is("% ° ½ ¼ ¾ €") || token.is_word() && token.touches_prev() && token.width() <= 3;
    token.is_digits()
        || (is_unit || token.is_in_any_case("am pm")) && (token.prev().is_digits() || token.prev().is("°"))
        || token.is(".") && token.prev().is("m") && token.prev().prev().is(".")
}

fn by_neighbours(sign: Token) -> Option<&'static str> {
    let (prev, next) = (sign.prev(), sign.next());
    let is_balanced = sign.touches_prev() == sign.touches_next();
    let is_before_amount = starts_amount(next) || next.is("- − +") && starts_amount(next.next());
    let is_between_amounts = ends_amount(prev) && is_before_amount && is_balanced;
    let follows_term = prev.is_alphanumeric() || prev.is(") % ² ³");
    let is_between =
        is_balanced && follows_term && (next.is_alphanumeric() || next.is("(") || is_before_amount);
    let is_suffix = sign.is_attached() || sign.touches_prev() && prev.is("+") && prev.is_attached();
    let is_heart = next.is("3") && !next.next().is_word() && !next.next().is("%");
    let is_term = |token: Token| token.is_digits() || token.is_word() && token.width() == 1;
    let compares = is_between_amounts
        || is_between
            && (!sign.touches_next() || is_term(prev) && is_term(next) || prev.is_word() && next.is_digits());
    Some(match sign.text() {
        "-" | "–" => return dash(sign, is_between_amounts),
        "+" if is_between || is_before_amount || is_suffix => "plus",
        "=" if !prev.is("=") && !next.is("=") => "equals",
        "<" if compares => "is less than",
        ">" if compares => "is greater than",
        "<" if is_before_amount && !sign.is_attached() && !is_heart => "less than",
        ">" if is_before_amount && !sign.touches_prev() => "more than",
        "×" => product(sign),
        "*" | "·" if is_between_amounts => "times",
        "*" if is_between
            && (sign.touches_prev() || is_term(prev) || is_term(next) || sign.is_in_equation()) =>
        {
            "times"
        }
        "*" if prev.is_digits() && next.is_digits() => "times",
        "^" if is_between => "to the power of",
        "~" if is_between_amounts && sign.touches_prev() => "to",
        "~" if is_before_amount && prev.is_in_any_case("about around approximately roughly") => " ",
        "~" if is_before_amount => "about",
        "#" if sign.is_attached() && prev.is("A C D F G") => "sharp",
        "#" if next.is_digits() && prev.is_in_any_case("number") => " ",
        "#" if next.is_digits() => "number",
        "#" if sign.then_word().is_some() && !sign.is_attached() => "hashtag",
        ":" if prev.is_digits() && next.is_digits() && sign.touches_prev() && is_balanced => "to",
        "/" if prev.is_digits() && next.is_digits() => quotient(sign),
        _ => return None,
    })
}

fn dash(dash: Token, is_between_amounts: bool) -> Option<&'static str> {
    let (prev, next) = (dash.prev(), dash.next());
    if is_calendar_name(dash.prev_past_stop()) && is_calendar_name(next) {
        return Some("to");
    }
    if !is_between_amounts {
        let is_free = !dash.touches_prev() || prev.is("( [ = : , / ~ < > ^ \" “ –");
        let is_negative = is_free && dash.touches_next() && starts_amount(next);
        let is_difference =
            dash.is_in_equation() && !dash.touches_prev() && !dash.touches_next() && prev.width() == 1;
        let is_sum = dash.is_in_equation() && prev.is_digits() && next.is_digits();
        return (is_negative || is_difference || is_sum).then_some("minus");
    }
    if dash.is_in_equation() {
        return Some("minus");
    }
    // `4-4-2` and `GPT-4-32` are names, and `2-2` is said as it stands.
    let head = if prev.prev().is(".") && prev.prev().is_attached() { prev.prev().prev() } else { prev };
    let is_chain = head.touches_prev() && head.prev().is("-") && head.prev().is_attached()
        || next
            .then("-")
            .is_some_and(|hyphen| hyphen.then_digits().is_some() || next.width() > prev.width() + 1)
        || head.is_digits() && head.is_attached();
    let is_part_of_number = prev.prev().is(": . ,") && prev.prev().is_attached() && prev.touches_prev();
    let is_plain = prev.is_digits() && next.is_digits() && !is_part_of_number;
    // With spaces, a dash before a smaller number is a pause.
    let is_pause = is_plain && !dash.touches_prev() && prev.width() > next.width();
    let is_draw = is_plain && prev.text() == next.text() && !next.then(". , :").is_some_and(Token::runs_on);
    (!is_chain && !is_pause && !is_draw).then_some("to")
}

fn product(sign: Token) -> &'static str {
    let is_size = sign.is("x")
        || sign.touches_prev() && sign.then_digits().is_some()
        || sign.prev().is("in ft cm mm m");
    let is_power = sign.next().is("10")
        && sign.next().joined().is_some_and(|next| next.is("^ ⁻") || next.is(SUPERSCRIPTS));
    let is_sum = sign.is_in_equation() || sign.next().next().is("is equals ?");
    if is_size && !is_sum && !is_power { "by" } else { "times" }
}

fn quotient(slash: Token) -> &'static str {
    let is_chain = slash.prev().prev().is("/") || slash.next().next().is("/");
    match (slash.prev().value(), slash.next().value()) {
        _ if slash.is_in_equation() => "divided by",
        _ if is_chain || slash.prev().width() == 4 || slash.prev().text().starts_with('0') => "slash",
        (Some(part), Some(whole)) if part <= whole && whole <= 1000 || slash.prev().prev().is(".") => {
            "out of"
        }
        _ if slash.next().width() == 4 => "slash",
        _ => "over",
    }
}
