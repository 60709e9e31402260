//! German, Spanish, French, Italian and Portuguese: one set of rules over a table for each language.

mod abbreviations;
mod amounts;
mod dates;
mod fractions;
mod grammar;
mod locale;
mod locales;
mod money;
mod number;
mod ordinals;
mod signs;
mod times;
mod units;

pub(crate) use locale::Locale;

use super::token::{Reading, Token};

type Rule = fn(Token, &Locale) -> Option<Reading>;

/// From the narrowest form to the widest. `amounts::amount` takes any digits that are left.
const NUMBER_RULES: &[Rule] = &[
    abbreviations::abbreviation,
    dates::numeric,
    times::clock,
    dates::day,
    ordinals::ordinal,
    fractions::fraction,
    amounts::amount,
];
const OTHER_RULES: &[Rule] = &[
    money::price,
    fractions::fraction,
    dates::month,
    abbreviations::abbreviation,
    ordinals::roman,
    ordinals::regnal,
    signs::sign,
];

pub(super) fn reading(token: Token, locale: &Locale) -> Option<Reading> {
    let rules = if token.is_digits() { NUMBER_RULES } else { OTHER_RULES };
    rules.iter().find_map(|rule| rule(token, locale))
}
