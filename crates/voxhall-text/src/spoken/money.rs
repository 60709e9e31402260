//! Prices, whose currency is said after the whole amount wherever it is written.

use super::number::Number;
use super::numerals::{cardinal, quantity};
use super::token::{Reading, Token};
use super::units::per;
use super::vocabulary::{describes_noun, is_plural};

/// A name for one, and for more.
type Name = (&'static str, &'static str);

#[derive(Clone, Copy)]
struct Currency {
    name: Name,
    hundredth: Option<Name>,
}

const CENT: Option<Name> = Some(("cent", "cents"));
#[rustfmt::skip]
const CURRENCIES: &[(&str, Name, Option<Name>)] = &[
    ("$ ＄", ("dollar", "dollars"), CENT),
    ("USD US$", ("U S dollar", "U S dollars"), CENT),
    ("CAD C$ CA$", ("Canadian dollar", "Canadian dollars"), CENT),
    ("AUD A$ AU$", ("Australian dollar", "Australian dollars"), CENT),
    ("NZD NZ$", ("New Zealand dollar", "New Zealand dollars"), CENT),
    ("HKD HK$", ("Hong Kong dollar", "Hong Kong dollars"), CENT),
    ("SGD S$", ("Singapore dollar", "Singapore dollars"), CENT),
    ("€ EUR", ("euro", "euros"), CENT),
    ("£ GBP", ("pound", "pounds"), Some(("penny", "pence"))),
    ("₹ INR Rs", ("rupee", "rupees"), Some(("paisa", "paise"))),
    ("¥ ￥ JPY", ("yen", "yen"), None),
    ("CNY RMB", ("yuan", "yuan"), None),
    ("₩ KRW", ("won", "won"), None),
    ("CHF", ("Swiss franc", "Swiss francs"), None),
    ("R$ BRL", ("real", "reais"), None),
    ("₱ MXN MX$", ("peso", "pesos"), None),
    ("₽", ("ruble", "rubles"), None),
    ("₺", ("lira", "lira"), None),
    ("₪ ILS", ("shekel", "shekels"), None),
    ("₴ UAH", ("hryvnia", "hryvnias"), None),
    ("₦ NGN", ("naira", "naira"), None),
    ("ZAR", ("rand", "rand"), None),
    ("SEK", ("Swedish krona", "Swedish kronor"), None),
    ("₿ BTC", ("bitcoin", "bitcoin"), None),
];
/// Each name, and the letters that stand for it.
#[rustfmt::skip]
const SCALES: &[(&str, &str)] = &[
    ("hundred", ""), ("thousand", "k"), ("lakh", ""), ("million", "m mm mn mil"), ("crore", "cr"),
    ("billion", "b bn"), ("trillion", "t tn"),
];

pub(super) fn money(first: Token) -> Option<Reading> {
    if first.is_digits() { currency_last(first) } else { currency_first(first) }
}

/// The name of a currency that is written with no amount.
pub(super) fn sign_name(sign: Token) -> Option<&'static str> {
    currency(sign).map(|(currency, _)| currency.name.1)
}

pub(super) fn is_currency(token: Token) -> bool {
    currency(token).is_some()
}

fn currency(first: Token) -> Option<(Currency, Token)> {
    let last = first.then("$").filter(|_| first.is_word()).unwrap_or(first);
    let written: String = first.through(last).map(Token::text).collect();
    let &(_, name, hundredth) =
        CURRENCIES.iter().find(|(signs, ..)| signs.split(' ').any(|sign| sign == written))?;
    Some((Currency { name, hundredth }, if first.is("Rs") { first.with_stop() } else { last }))
}

fn currency_first(first: Token) -> Option<Reading> {
    let (currency, sign) = currency(first)?;
    let minus = sign.then("- −");
    let low = Number::at(minus.unwrap_or(sign).next())?;
    let minus = if minus.is_some() { "minus " } else { "" };
    let Some((dash, high)) = upper_end(&low, sign) else {
        return Some(price(first, &low, currency, minus));
    };
    let low = first.say_through(low.last, format!("{minus}{}", low.words()));
    Some(low.and(dash.say("to")).and(price(dash.next(), &high, currency, "")))
}

/// The rest of `$10-15` or `$2-$3 million`, where the currency is said once.
fn upper_end<'a>(low: &Number<'a>, sign: Token) -> Option<(Token<'a>, Number<'a>)> {
    if low.last.next().is("to") && low.whole.len() <= 3 {
        let high = Number::at(low.last.next().next())?;
        // Not `gave $20 to 30 million people`.
        return scale(&high).filter(|(_, word)| !is_plural(word.next())).map(|_| (low.last.next(), high));
    }
    let dash = low.last.then("- –")?;
    let repeated = dash.then(sign.text());
    let high = Number::at(repeated.unwrap_or(dash).joined()?)?;
    (repeated.is_none() || scale(&high).is_some()).then_some((dash, high))
}

fn price(first: Token, number: &Number, written: Currency, minus: &str) -> Reading {
    let scale = scale(number);
    let last = scale.map_or(number.last, |(_, last)| last);
    // As in `$5 USD` and `$5 million dollars`.
    let code = currency(last.next()).filter(|(_, code)| code.is_capitals() && !code.next().is_digits());
    let repeated = Some(last.next()).filter(|name| name.is(written.name.0) || name.is(written.name.1));
    let (currency, end) = code.unwrap_or((written, repeated.unwrap_or(last)));
    let is_adjective = describes_noun(first, end);
    let reading = match scale {
        Some((scale, word)) => {
            let name = if is_adjective { currency.name.0 } else { currency.name.1 };
            let amount = first.say_through(number.last, format!("{minus}{}", number.words()));
            amount.and(word.say_through(end, format!("{scale} {name}")))
        }
        None => first.say_through(end, format!("{minus}{}", sum(number, currency, is_adjective))),
    };
    reading.and(per(end))
}

fn currency_last(first: Token) -> Option<Reading> {
    let number = Number::at(first)?;
    let scale = scale(&number);
    let sign = scale.map_or(number.last, |(_, last)| last).next();
    // In `2 $5 bills` the sign belongs to the next number.
    let (currency, last) = currency(sign).filter(|&(_, last)| Number::at(last.next()).is_none())?;
    let reading = match scale {
        Some((scale, word)) => {
            number.reading().and(word.say(scale)).and(sign.say_through(last, currency.name.1))
        }
        None => first.say_through(last, sum(&number, currency, describes_noun(first, last))),
    };
    Some(reading.and(per(last)))
}

fn scale<'a>(number: &Number<'a>) -> Option<(&'static str, Token<'a>)> {
    let word = number.last.next();
    let may_be_short =
        word.touches_prev() || word.is("bn mn M B K") || word.is("b k") && word.then("/ )").is_none();
    let is_written = |(name, short): &&(&str, &str)| {
        word.is_in_any_case(name) || may_be_short && word.is_in_any_case(short)
    };
    SCALES.iter().find(is_written).map(|(name, _)| (*name, word))
}

fn sum(number: &Number, currency: Currency, is_adjective: bool) -> String {
    let named = |words: String, (one, more): Name| {
        let name = if words == "one" || is_adjective { one } else { more };
        format!("{words} {name}")
    };
    let hundredths = format!("{:0<2}", number.decimals).parse::<u32>().ok();
    let hundredths = hundredths.filter(|_| matches!(number.decimals.len(), 1 | 2));
    let is_under_one = matches!(number.whole.as_str(), "" | "0");
    match (hundredths, currency.hundredth) {
        (Some(0), _) if !number.whole.is_empty() => named(quantity(&number.whole), currency.name),
        (Some(count), Some(name)) if is_under_one => named(cardinal(count), name),
        (Some(count), Some(name)) => {
            format!("{} and {}", named(quantity(&number.whole), currency.name), named(cardinal(count), name))
        }
        _ => named(number.words(), currency.name),
    }
}
