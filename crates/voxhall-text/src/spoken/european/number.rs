//! A number as it is written: `1.250,5`, `1 250,5`, or in the English way where nothing else can be meant.

use std::iter::successors;

use super::grammar::{Gender, inflected, is_millions};
use super::locale::{Locale, row};
use super::units::Unit;
use crate::spoken::token::Token;

/// Longer numbers are said digit by digit.
const MOST_DIGITS: usize = 15;
/// So many digits in a row, that count nothing, are a telephone number or a code.
const CODE_DIGITS: usize = 8;
/// Or so many, after an area code.
const SUBSCRIBER_DIGITS: usize = 5;
const BEFORE_PHONE: &str = "tel tél telefon teléfono telefono telefone téléphone fax";

pub(super) struct Number<'a> {
    pub first: Token<'a>,
    pub last: Token<'a>,
    digits: String,
    /// Without their mark.
    pub decimals: Option<Token<'a>>,
}

impl<'a> Number<'a> {
    pub fn at(first: Token<'a>, locale: &Locale) -> Option<Self> {
        if !first.is_digits() {
            return None;
        }
        let mut number = Self { first, last: first, digits: first.text().to_owned(), decimals: None };
        // The later parts of `1,2,3` and `2.10.3` stand alone.
        if first.touches_prev() && first.prev().is(". ,") && is_after_digits(first.prev()) {
            return Some(number);
        }
        if first.width() <= 3 && !first.text().starts_with('0') {
            let comma_groups = groups(first, ",");
            let has_point = comma_groups.last().is_some_and(|&last| after(last, ".").is_some());
            // One comma marks thousands wherever prices are written `$1,500`.
            let follows_dollar =
                first.prev().is("$") && !(first.prev().prev().is("R") && first.prev().touches_prev());
            let is_english = follows_dollar || has_point || comma_groups.len() > 1;
            let candidates = [
                groups(first, ". '"),
                if is_english { comma_groups } else { Vec::new() },
                spaced_groups(first, locale),
            ];
            for group in candidates.into_iter().find(|groups| !groups.is_empty()).unwrap_or_default() {
                number.digits.push_str(group.text());
                number.last = group;
            }
        }
        number.decimals = after(number.last, ", .").filter(|&decimals| after(decimals, ", .").is_none());
        number.last = number.decimals.unwrap_or(number.last);
        Some(number)
    }

    /// `None` if it is said digit by digit.
    pub fn whole(&self) -> Option<u64> {
        let is_padded = self.digits.len() > 1 && self.digits.starts_with('0');
        self.digits.parse().ok().filter(|_| !is_padded && self.digits.len() <= MOST_DIGITS)
    }

    pub fn integer(&self) -> Option<u64> {
        self.whole().filter(|_| self.decimals.is_none())
    }

    pub fn is_plural(&self, locale: &Locale) -> bool {
        self.whole().is_none_or(|whole| locale.is_plural(whole, self.decimals.is_some()))
    }

    /// In the number that it calls for, and after millions with "of".
    pub fn noun(&self, forms: &str, locale: &Locale) -> String {
        let of = if self.integer().is_some_and(is_millions) { locale.of } else { "" };
        locale.after(of, inflected(forms, self.is_plural(locale)))
    }

    /// `gender` is that of what it counts.
    pub fn words(&self, locale: &Locale, gender: Option<Gender>) -> String {
        let is_bare = gender.is_none() && self.first == self.last;
        let prev = self.first.prev();
        let least = if prev.is_digits() || prev.is("/") && is_after_digits(prev) {
            SUBSCRIBER_DIGITS
        } else {
            CODE_DIGITS
        };
        let is_code = is_bare && self.digits.len() >= least && !self.digits.ends_with("000");
        let whole = match self.whole().filter(|_| !is_code) {
            Some(whole) if is_bare => locale.year(whole),
            Some(whole) => locale.cardinal(whole, gender.filter(|_| self.decimals.is_none())),
            None => locale.one_by_one(&self.digits),
        };
        let Some(decimals) = self.decimals else { return whole };
        let mark = row(locale.signs, decimals.prev().text()).unwrap_or_default();
        let is_number = decimals.width() <= locale.decimals_as_number && !decimals.text().starts_with('0');
        let decimals = match decimals.value().filter(|_| is_number) {
            Some(value) => locale.cardinal(value.into(), None),
            None => locale.one_by_one(decimals.text()),
        };
        format!("{whole} {mark} {decimals}")
    }
}

/// The digits that one of `marks` joins to `token`.
pub(super) fn after<'a>(token: Token<'a>, marks: &str) -> Option<Token<'a>> {
    token.then(marks)?.then_digits()
}

pub(super) fn is_after_digits(mark: Token) -> bool {
    mark.touches_prev() && mark.prev().is_digits()
}

/// None, unless all have three digits, as those of `192.168.1.1` do not.
fn groups<'a>(first: Token<'a>, marks: &str) -> Vec<Token<'a>> {
    let groups: Vec<_> =
        successors(after(first, marks), |&group| after(group, marks)).take(MOST_DIGITS).collect();
    if groups.iter().all(|group| group.width() == 3) { groups } else { Vec::new() }
}

/// None in a telephone number, which counts nothing.
fn spaced_groups<'a>(first: Token<'a>, locale: &Locale) -> Vec<Token<'a>> {
    let later = successors(Some(first.next()), |token| Some(token.next()));
    let groups: Vec<_> =
        later.take_while(|group| group.is_digits() && group.width() == 3).take(MOST_DIGITS).collect();
    let Some(&last) = groups.last() else { return groups };
    let counts = locale.is_noun(last.next()) || Unit::at(last.next(), locale).is_some() || last.is("000");
    let label =
        successors(Some(first.prev()), |token| Some(token.prev())).take(3).find(|token| !token.is(". :"));
    let may_be_phone = first.width() == 3 && groups.len() == 2 && after(last, ",").is_none()
        || label
            .is_some_and(|label| label.is_digits() || label.is("+") || label.is_in_any_case(BEFORE_PHONE));
    if may_be_phone && !counts { Vec::new() } else { groups }
}
