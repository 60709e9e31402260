//! The units, currencies and scales that go with a number.

use super::grammar::inflected;
use super::locale::{Locale, longest, row};
use crate::spoken::token::{Reading, Token};

/// A word of a table, with the tokens that it is written as.
#[derive(Clone, Copy)]
pub(super) struct Unit<'a> {
    pub forms: &'static str,
    /// The hundredth part of a currency.
    pub cents: Option<&'static str>,
    first: Token<'a>,
    pub last: Token<'a>,
}

impl<'a> Unit<'a> {
    fn new(said: &'static str, first: Token<'a>, last: Token<'a>, locale: &Locale) -> Self {
        let (forms, cents) =
            said.split_once(", ").map_or((said, None), |(forms, cents)| (forms, Some(cents)));
        Self { forms, cents, first, last: locale.before_final_stop(last) }
    }

    fn find(first: Token<'a>, locale: &Locale, find: impl Fn(&str) -> Option<&'static str>) -> Option<Self> {
        longest(first, find).map(|(said, last)| Self::new(said, first, last, locale))
    }

    pub fn scale(first: Token<'a>, locale: &Locale) -> Option<Self> {
        Self::find(first, locale, |written| row(locale.scales, &written.to_lowercase()))
    }

    pub fn currency(first: Token<'a>, locale: &Locale) -> Option<Self> {
        Self::find(first, locale, |written| row(locale.currencies, &written.to_uppercase())).or_else(|| {
            // Letters run on into the digits of `USD20`.
            let said =
                first.then_digits().and_then(|_| row(locale.currencies, &first.text().to_uppercase()))?;
            Some(Self::new(said, first, first, locale))
        })
    }

    /// A measure, or a currency that is not that of the next number.
    pub fn at(first: Token<'a>, locale: &Locale) -> Option<Self> {
        // French writes cents so: `20 € 50`.
        let is_own = |currency: &Self| {
            first.touches_prev() || locale.code == "fr" || !currency.last.next().is_digits()
        };
        Self::find(first, locale, |written| row(locale.units, written))
            .or_else(|| Self::currency(first, locale).filter(is_own))
    }

    pub fn say(self, said: impl Into<String>) -> Reading {
        self.first.say_through(self.last, said)
    }
}

/// The `/s` of `5 m/s`.
pub(super) fn rate(last: Token, locale: &Locale) -> Option<Reading> {
    let slash = Some(last.next()).filter(|slash| slash.is("/"))?;
    let unit = Unit::at(slash.next(), locale)?;
    Some(slash.say_through(unit.last, locale.after(locale.per, inflected(unit.forms, false))))
}
