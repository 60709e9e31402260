//! Numbers with what they count: units, money and nouns. Also fractions, and the signs between numbers.

use super::grammar::{Gender, inflected, is_millions};
use super::locale::{Locale, has, longest, row};
use super::number::{Number, after, is_after_digits};
use crate::spoken::minus;
use crate::spoken::token::{Reading, Token};

/// German joins these to a number, as in `80er` and `3fach`.
const SUFFIXES: &str = "er ern fach fache fachen mal";
#[rustfmt::skip]
const VULGAR_FRACTIONS: [(&str, u64, u64); 6] =
    [("½", 1, 2), ("⅓", 1, 3), ("⅔", 2, 3), ("¼", 1, 4), ("¾", 3, 4), ("⅛", 1, 8)];
const LARGEST_DENOMINATOR: u64 = 10;

/// A word of a table, with the tokens that it is written as.
#[derive(Clone, Copy)]
struct Noun<'a> {
    forms: &'static str,
    /// The hundredth part of a currency.
    cents: Option<&'static str>,
    first: Token<'a>,
    last: Token<'a>,
}

impl<'a> Noun<'a> {
    fn at(first: Token<'a>, find: impl Fn(&str) -> Option<&'static str>) -> Option<Self> {
        let (said, last) = longest(first, find)?;
        let (forms, cents) =
            said.split_once(", ").map_or((said, None), |(forms, cents)| (forms, Some(cents)));
        // A full stop at the very end is the sentence's too.
        let last = if last.is(".") && last.next().is_edge() { last.prev() } else { last };
        Some(Self { forms, cents, first, last })
    }

    fn scale(first: Token<'a>, locale: &Locale) -> Option<Self> {
        Self::at(first, |written| row(locale.scales, &written.to_lowercase()))
    }

    fn currency(first: Token<'a>, locale: &Locale) -> Option<Self> {
        Self::at(first, |written| row(locale.currencies, &written.to_uppercase()))
    }

    fn unit(first: Token<'a>, locale: &Locale) -> Option<Self> {
        let unit = Self::at(first, |written| row(locale.units, written));
        unit.or_else(|| Self::currency(first, locale))
    }

    fn say(self, said: impl Into<String>) -> Reading {
        self.first.say_through(self.last, said)
    }
}

/// A number, and any scale and unit after it.
pub(super) fn amount(first: Token, locale: &Locale) -> Option<Reading> {
    let number = Number::at(first, false)?;
    let say = |gender| first.say_through(number.last, number.words(locale, gender));
    if let Some(suffix) = number.last.then(SUFFIXES).filter(|_| locale.is_german()) {
        let gender = (!suffix.is("er ern")).then_some(Gender::Masculine);
        return Some(first.say_through(suffix, number.words(locale, gender) + suffix.text()));
    }
    // The digits of `A4` and `MP3` count nothing.
    if first.is_attached() {
        return Some(say(None));
    }
    let may_be_decade =
        first.text().ends_with('0') && first.prev().is_in_any_case("les los os anos años années anni");
    if let Some(plural) = first.then("s").filter(|_| may_be_decade) {
        return Some(first.say_through(plural, number.words(locale, None)));
    }
    if locale.is_german() && fraction(number.last.next(), locale).is_some() {
        return Some(say(Some(Gender::Masculine)));
    }
    if let Some(scale) = Noun::scale(number.last.next(), locale) {
        let unit = Noun::unit(scale.last.next(), locale);
        return Some(
            say(Some(locale.gender(scale.forms)))
                .and(scale.say(inflected(scale.forms, number.is_plural(locale))))
                .and(unit.map(|unit| {
                    unit.say(locale.after_of(inflected(unit.forms, true))).and(rate(unit.last, locale))
                })),
        );
    }
    let next = without_cents(&number).next();
    if let Some(unit) = Noun::unit(next, locale) {
        let reading = match with_cents(&number, unit, locale) {
            Some(said) => first.say_through(unit.last, said),
            None => first
                .say_through(next.prev(), number.words(locale, Some(locale.gender(unit.forms))))
                .and(unit.say(counted_noun(&number, unit.forms, locale))),
        };
        return Some(reading.and(rate(unit.last, locale)));
    }
    let next = number.last.next();
    let is_counted = counts(&number, next, locale);
    let reading = say(is_counted.then(|| locale.gender(next.text())));
    Some(if is_counted && number.integer().is_some_and(is_millions) {
        reading.and(next.say(locale.after_of(next.text())))
    } else {
        reading.and(rate(number.last, locale))
    })
}

/// A year or a label is often followed by a word that it does not count.
fn counts(number: &Number, next: Token, locale: &Locale) -> bool {
    let may_agree = if has("de it", locale.code) {
        number.first != number.last || !matches!(number.integer(), Some(1100..=2099))
    } else {
        !number.is_plural(locale) || next.text().ends_with(['s', 'x']) || next.is("mil")
    };
    may_agree && locale.is_noun(next) && !number.last.touches_next()
}

/// A sum whose currency is written first.
pub(super) fn price(first: Token, locale: &Locale) -> Option<Reading> {
    let currency = Noun::currency(first, locale).filter(|_| !first.is_attached()).or_else(|| {
        // Letters run on into the digits of `USD20`.
        let said = row(locale.currencies, first.text()).filter(|_| first.then_digits().is_some())?;
        Noun::at(first.next(), |_| Some(said)).map(|noun| Noun { first, last: first, ..noun })
    })?;
    let sign = Some(currency.last.next()).filter(|&sign| minus::is_dash(sign) && sign.touches_next());
    let number = Number::at(sign.unwrap_or(currency.last).next(), first.is("$ US"))?;
    let scale = Noun::scale(number.last.next(), locale);
    let said = match scale {
        Some(scale) => format!(
            "{} {} {}",
            number.words(locale, Some(locale.gender(scale.forms))),
            inflected(scale.forms, number.is_plural(locale)),
            locale.after_of(inflected(currency.forms, true))
        ),
        None => with_cents(&number, currency, locale).unwrap_or_else(|| {
            let words = number.words(locale, Some(locale.gender(currency.forms)));
            format!("{words} {}", counted_noun(&number, currency.forms, locale))
        }),
    };
    let said = if sign.is_some() { format!("{} {said}", minus::word(locale.code)) } else { said };
    let last = scale.map_or(without_cents(&number), |scale| scale.last);
    Some(first.say_through(last, said).and(rate(last, locale)))
}

/// The number's last token, or the dash of `5,-`.
fn without_cents<'a>(number: &Number<'a>) -> Token<'a> {
    let dash = number.last.then(", .").and_then(|mark| mark.then("- –"));
    dash.filter(|dash| !dash.runs_on()).unwrap_or(number.last)
}

fn counted_noun(number: &Number, forms: &str, locale: &Locale) -> String {
    let noun = inflected(forms, number.is_plural(locale));
    if number.integer().is_some_and(is_millions) { locale.after_of(noun) } else { noun.to_owned() }
}

fn with_cents(number: &Number, currency: Noun, locale: &Locale) -> Option<String> {
    let decimals = number.decimals.filter(|decimals| decimals.width() <= 2)?;
    let count = u64::from(decimals.value()?) * if decimals.width() == 1 { 10 } else { 1 };
    let (whole, cents) = (number.whole()?, locale.counted(count, currency.cents?));
    Some(match (whole, count) {
        (_, 0) => locale.counted(whole, currency.forms),
        (0, _) => cents,
        _ => format!("{} {} {cents}", locale.counted(whole, currency.forms), locale.with_cents),
    })
}

/// The `/s` of `5 m/s`.
fn rate(last: Token, locale: &Locale) -> Option<Reading> {
    let slash = Some(last.next()).filter(|slash| slash.is("/"))?;
    let unit = Noun::unit(slash.next(), locale)?;
    Some(slash.say_through(unit.last, format!("{} {}", locale.per, inflected(unit.forms, false))))
}

pub(super) fn fraction(first: Token, locale: &Locale) -> Option<Reading> {
    let (above, below, last) = match VULGAR_FRACTIONS.iter().find(|(sign, ..)| *sign == first.text()) {
        Some(&(_, above, below)) => (above, below, first),
        None => {
            let last = after(first, "/").filter(|&last| after(last, "/ . ,").is_none())?;
            (Number::at(first, false)?.integer()?, Number::at(last, false)?.integer()?, last)
        }
    };
    if above == 0 || above >= below || below > LARGEST_DENOMINATOR || first.prev().is("/") {
        return None;
    }
    let (unit, is_mixed) = (Noun::unit(last.next(), locale), first.prev().is_digits());
    let noun =
        unit.map(|unit| unit.forms).or(Some(last.next()).filter(|&n| locale.is_noun(n)).map(Token::text));
    let said = match noun {
        Some(noun) if below == 2 && !is_mixed => locale.half[locale.gender(noun) as usize].to_owned(),
        _ if below == 2 => locale.half[2].to_owned(),
        _ => {
            let named = row(locale.denominators, &below.to_string()).map(|forms| inflected(forms, above > 1));
            let ordinal = locale.ordinal(below, Gender::Masculine, above > 1);
            let denominator =
                named.map_or(ordinal + if locale.is_german() { "l" } else { "" }, str::to_owned);
            format!("{} {denominator}", locale.cardinal(above, Some(Gender::Masculine)))
        }
    };
    let said = if is_mixed && !locale.is_german() { format!("{} {said}", locale.and) } else { said };
    Some(first.say_through(last, said).and(unit.map(|unit| {
        let noun = inflected(unit.forms, is_mixed);
        unit.say(if below == 2 || is_mixed { noun.to_owned() } else { locale.after_of(noun) })
    })))
}

pub(super) fn sign(token: Token, locale: &Locale) -> Option<Reading> {
    let (prev, next) = (token.prev(), token.next());
    let is_between = prev.is_digits() && next.is_digits();
    let is_joined = is_after_digits(token) && token.then_digits().is_some();
    let said = match token.text() {
        "-" | "–" if is_between && token.is_in_equation() => minus::word(locale.code),
        "-" | "–" if is_between && token.touches_prev() == token.touches_next() && is_range(token) => {
            locale.to
        }
        ":" if is_joined => locale.against,
        "." if is_joined => row(locale.signs, ".")?,
        "," if is_joined => ", ",
        "." | "," => return None,
        "x" if !is_between => return None,
        sign if has("& § = ± ×", sign) || next.is_digits() || minus::is_negative(next) => {
            row(locale.signs, sign)?
        }
        _ => return None,
    };
    Some(token.say(said))
}

/// Two numbers that rise. More, or padded ones, are a telephone number or a code.
fn is_range(dash: Token) -> bool {
    let (from, to) = (dash.prev(), dash.next());
    let is_padded = |end: Token| end.width() > 1 && end.text().starts_with('0');
    let has_parts = from.prev().is(", . :") && is_after_digits(from.prev());
    (has_parts || from.value() < to.value() && !is_padded(from) && !is_padded(to))
        && !(from.prev().is("- /") && is_after_digits(from.prev()))
        && after(to, "-").is_none()
}
