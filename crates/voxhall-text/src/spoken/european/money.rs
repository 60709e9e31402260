//! Sums of money.

use super::grammar::{Gender, inflected};
use super::locale::Locale;
use super::number::Number;
use super::units::{Unit, rate};
use crate::spoken::minus;
use crate::spoken::token::{Reading, Token};

const THOUSAND: &str = "mil mila mille Tausend tausend";

/// A sum whose currency is written first.
pub(super) fn price(first: Token, locale: &Locale) -> Option<Reading> {
    let symbol = Unit::currency(first, locale).filter(|_| !first.is_attached())?;
    let sign = Some(symbol.last.next()).filter(|&sign| minus::is_dash(sign) && sign.touches_next());
    let number = Number::at(sign.unwrap_or(symbol.last).next(), locale)?;
    let thousand = Some(number.last.next()).filter(|word| word.is(THOUSAND));
    let scale = Unit::scale(thousand.unwrap_or(number.last).next(), locale);
    let last = scale.map(|scale| scale.last).or(thousand).unwrap_or(without_cents(&number));
    // In `$500 MXN` and `$2 millones de pesos`, the word says which currency the sign stands for.
    let later = if last.next().is(locale.of) { last.next().next() } else { last.next() };
    let named =
        Unit::currency(later, locale).filter(|named| later.is_word() && !named.last.next().is_digits());
    let (currency, last) = named.map_or((symbol, last), |named| (named, named.last));

    let mut words = Vec::from_iter(sign.map(|_| minus::word(locale.code).to_owned()));
    let plural = inflected(currency.forms, true);
    if thousand.is_some() || scale.is_some() {
        words.push(
            number.words(locale, Some(scale.map_or(Gender::Masculine, |scale| locale.gender(scale.forms)))),
        );
        words.extend(thousand.map(|word| word.text().to_owned()));
        let is_plural = number.is_plural(locale) || thousand.is_some();
        words.extend(scale.map(|scale| inflected(scale.forms, is_plural).to_owned()));
        words.push(locale.after(if scale.is_some() { locale.of } else { "" }, plural));
    } else if let Some(sum) = with_cents(&number, currency, locale) {
        words.push(sum);
    } else {
        words.push(number.words(locale, Some(locale.gender(currency.forms))));
        words.push(number.noun(currency.forms, locale));
    }
    Some(first.say_through(last, words.join(" ")).and(rate(last, locale)))
}

/// The number's last token, or the dash of `5,-`.
pub(super) fn without_cents<'a>(number: &Number<'a>) -> Token<'a> {
    let dash = number.last.then(", .").and_then(|mark| mark.then("- –"));
    dash.filter(|dash| !dash.runs_on()).unwrap_or(number.last)
}

pub(super) fn with_cents(number: &Number, currency: Unit, locale: &Locale) -> Option<String> {
    let decimals = number.decimals.filter(|decimals| decimals.width() <= 2)?;
    let count = u64::from(decimals.value()?) * if decimals.width() == 1 { 10 } else { 1 };
    let (whole, cents) = (number.whole()?, locale.counted(count, currency.cents?));
    Some(match (whole, count) {
        (_, 0) => locale.counted(whole, currency.forms),
        (0, _) => cents,
        _ => format!("{} {} {cents}", locale.counted(whole, currency.forms), locale.with_cents),
    })
}
