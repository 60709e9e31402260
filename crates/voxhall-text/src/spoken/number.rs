//! Finds where a written number ends, with its groups, decimals and fraction.

use std::iter::successors;

use super::numerals::{cardinal, one_by_one, parts, quantity};
use super::signs::small_number;
use super::token::{Reading, Token};

/// Keeps the time linear in a long list of numbers with commas and no spaces.
const MOST_GROUPS: usize = 16;
#[rustfmt::skip]
pub(super) const FRACTION_SIGNS: &[(&str, u32, u32)] = &[
    ("½", 1, 2), ("⅓", 1, 3), ("⅔", 2, 3), ("¼", 1, 4), ("¾", 3, 4), ("⅕", 1, 5), ("⅖", 2, 5), ("⅗", 3, 5),
    ("⅘", 4, 5), ("⅙", 1, 6), ("⅚", 5, 6), ("⅛", 1, 8), ("⅜", 3, 8), ("⅝", 5, 8), ("⅞", 7, 8), ("⅒", 1, 10),
];
const RATINGS: &str = "rated rating score scored scores got page step stars points";

pub(super) struct Number<'a> {
    pub first: Token<'a>,
    pub last: Token<'a>,
    /// Empty in `.5` and `½`.
    pub whole: String,
    pub decimals: &'a str,
    pub fraction: Option<(u32, u32)>,
}

impl<'a> Number<'a> {
    pub fn at(first: Token<'a>) -> Option<Self> {
        let empty = Self { first, last: first, whole: String::new(), decimals: "", fraction: None };
        if let Some((fraction, last)) = fraction(first) {
            return Some(Self { last, fraction: Some(fraction), ..empty });
        }
        if !first.is_digits() {
            let is_point = first.is(".") && (!first.touches_prev() || first.prev().is("( - − + = $ £ € < >"));
            let last = first.then_digits().filter(|_| is_point)?;
            return Some(Self { last, decimals: last.text(), ..empty });
        }
        if let Some((whole_end, last)) = decimal_comma(first) {
            return Some(Self { last, whole: digits(first, whole_end), decimals: last.text(), ..empty });
        }
        let last = last_group(first);
        let whole = digits(first, last);
        if let Some(last) = last.then(".").and_then(Token::then_digits) {
            return Some(Self { last, whole, decimals: last.text(), ..empty });
        }
        Some(match fraction(last.then("-").unwrap_or(last).next()).filter(|_| first.width() <= 3) {
            Some((fraction, last)) => Self { last, whole, fraction: Some(fraction), ..empty },
            None => Self { last, whole, ..empty },
        })
    }

    /// Whether it is one run of digits.
    pub fn is_bare(&self) -> bool {
        self.first.is_digits() && self.first == self.last
    }

    pub fn is_one(&self) -> bool {
        self.whole == "1" && self.is_bare()
    }

    pub fn words(&self) -> String {
        let whole = quantity(&self.whole);
        match self.fraction {
            Some((count, of)) if whole.is_empty() => format!("{} {}", cardinal(count), parts(count, of)),
            Some((1, 8)) => format!("{whole} and an eighth"),
            Some((1, of)) => format!("{whole} and a {}", parts(1, of)),
            Some((count, of)) => format!("{whole} and {} {}", cardinal(count), parts(count, of)),
            None if self.decimals.is_empty() => whole,
            None => format!("{whole} point {}", one_by_one(self.decimals)).trim_start().to_owned(),
        }
    }

    pub fn reading(&self) -> Reading {
        self.first.say_through(self.last, self.words())
    }
}

fn digits(first: Token, last: Token) -> String {
    first.through(last).filter(|token| token.is_digits()).map(Token::text).collect()
}

/// The end of the whole part and the decimals, in `1.234,56`, `€3,50` and `1,5 mg`.
pub(super) fn decimal_comma(first: Token<'_>) -> Option<(Token<'_>, Token<'_>)> {
    let groups =
        successors(Some(first), |group| group.then(".")?.then_digits().filter(|group| group.width() == 3));
    let end = groups.take(MOST_GROUPS).last()?;
    let decimals = end.then(",")?.then_digits().filter(|decimals| decimals.width() <= 2)?;
    let is_grouped = end != first && first.width() <= 3 && !first.text().starts_with('0');
    let goes_on = decimals.then(". ,").and_then(Token::then_digits).is_some();
    let is_listed = first.touches_prev() && first.prev().is(",");
    let is_metric = decimals.next().is("mg g kg ml mL l L mm cm m km") && !is_listed;
    ((is_grouped || is_metric || first.prev().is("€") || decimals.next().is("€")) && !goes_on)
        .then_some((end, decimals))
}

/// India writes pairs before the last three digits: `12,50,000`.
fn last_group(first: Token) -> Token {
    if first.width() > 3 || first.text().starts_with('0') {
        return first;
    }
    let groups = || successors(Some(first), |group| group.then(",")?.then_digits()).skip(1).take(MOST_GROUPS);
    let indian =
        || groups().find(|group| group.width() != 2).filter(|last| last.width() == 3 && first.width() < 3);
    groups().take_while(|group| group.width() == 3).last().or_else(indian).unwrap_or(first)
}

fn fraction(first: Token) -> Option<((u32, u32), Token)> {
    if let Some(&(_, count, of)) = FRACTION_SIGNS.iter().find(|(sign, ..)| *sign == first.text()) {
        return Some(((count, of), first));
    }
    // As in `¹/₂`.
    if let Some(slash) = first.then("/")
        && let Some((count, _)) = small_number(first, true)
        && let Some((of, last)) = small_number(slash.joined()?, false)
    {
        return Some(((count.parse().ok()?, of.parse().ok()?), last));
    }
    let last = first.then("/")?.then_digits()?;
    let (count, of) = (first.value()?, last.value()?);
    let is_usual = matches!(of, 2..=9 | 16 | 32 | 64) || of <= 1000 && last.next().is("of th ths");
    let label =
        successors(Some(first.prev()), |token| Some(token.prev())).take(3).find(|token| !token.is(": ("));
    let is_rating =
        label.is_some_and(|label| label.is_in_any_case(RATINGS)) || last.next().is_in_any_case(RATINGS);
    let goes_on = last.then("/ . ,").and_then(Token::then_digits).is_some() || first.prev().is("/");
    let is_proper = count < of && !first.text().starts_with('0');
    let last = last.then("th ths rd rds TH RD").unwrap_or(last);
    (is_usual && is_proper && !is_rating && !goes_on).then_some(((count, of), last))
}
