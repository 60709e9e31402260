//! Fractions, alone and after a whole number.

use super::grammar::{Gender, inflected};
use super::locale::{Locale, row};
use super::number::{Number, after};
use super::units::Unit;
use crate::spoken::number::FRACTION_SIGNS;
use crate::spoken::token::{Reading, Token};

const LARGEST_DENOMINATOR: u32 = 10;
/// After one of these, `4/5` is four out of five.
const BEFORE_COUNT: &str =
    "seite schritt teil note noté notée nota voto page pagina página étape paso passo parte";

pub(super) struct Fraction<'a> {
    above: u64,
    below: u64,
    first: Token<'a>,
    last: Token<'a>,
}

pub(super) fn fraction(first: Token, locale: &Locale) -> Option<Reading> {
    if let Some(last) = after(first, "/").filter(|_| first.prev().is_in_any_case(BEFORE_COUNT)) {
        let [part, whole] = [first, last].map(|count| locale.in_name(count.text()));
        return Some(first.say_through(last, format!("{part} {} {whole}", locale.out_of)));
    }
    let fraction = Fraction::at(first)?;
    let (unit, noun) = fraction.what_follows(locale);
    let is_half = fraction.below == 2;
    let said = match noun.filter(|_| is_half) {
        Some(noun) => locale.half[locale.gender(noun) as usize].to_owned(),
        None => fraction.words(locale),
    };
    let unit = unit.map(|unit| {
        unit.say(locale.after(if is_half { "" } else { locale.of }, inflected(unit.forms, false)))
    });
    Some(first.say_through(fraction.last, said).and(unit))
}

impl<'a> Fraction<'a> {
    pub fn at(first: Token<'a>) -> Option<Self> {
        let (above, below, last) = match FRACTION_SIGNS.iter().find(|(sign, ..)| *sign == first.text()) {
            Some(&(_, above, below)) => (above, below, first),
            None => {
                let last = after(first, "/").filter(|&last| after(last, "/ . ,").is_none())?;
                (first.value().filter(|_| first.width() == 1)?, last.value()?, last)
            }
        };
        let is_proper = (1..below).contains(&above) && below <= LARGEST_DENOMINATOR;
        (is_proper && !last.is_padded() && !first.prev().is("/")).then_some(Self {
            above: above.into(),
            below: below.into(),
            first,
            last,
        })
    }

    /// A unit, and that or any other noun.
    fn what_follows(&self, locale: &Locale) -> (Option<Unit<'a>>, Option<&'a str>) {
        let (next, unit) = (self.last.next(), Unit::at(self.last.next(), locale));
        (unit, unit.map(|unit| unit.forms).or(locale.is_noun(next).then(|| next.text())))
    }

    fn words(&self, locale: &Locale) -> String {
        if self.below == 2 {
            return locale.half[2].to_owned();
        }
        let named =
            row(locale.denominators, &self.below.to_string()).map(|forms| inflected(forms, self.above > 1));
        let ordinal = locale.ordinal(self.below, Gender::Masculine, self.above > 1);
        let denominator = named.map_or(ordinal + if locale.is_german() { "l" } else { "" }, str::to_owned);
        format!("{} {denominator}", locale.cardinal(self.above, Some(Gender::Masculine)))
    }

    /// With the whole number before it. Outside German the noun comes between them: `una taza y media`.
    pub fn after(&self, whole: &Number, locale: &Locale) -> Reading {
        let (unit, noun) = self.what_follows(locale);
        let Some(noun) = noun.filter(|_| !locale.is_german()) else {
            let (gender, and) =
                if locale.is_german() { (Some(Gender::Masculine), "") } else { (None, locale.and) };
            return (whole.first.say_through(whole.last, whole.words(locale, gender)))
                .and(self.first.say_through(self.last, locale.after(and, &self.words(locale))))
                .and(unit.map(|unit| unit.say(inflected(unit.forms, true))));
        };
        let gender = locale.gender(noun);
        let part = match locale.code {
            "fr" if self.below == 2 && gender == Gender::Feminine => "demie".to_owned(),
            "es" | "it" | "pt" if self.below == 2 => locale.half[gender as usize].to_owned(),
            _ => self.words(locale),
        };
        let is_plural = whole.is_plural(locale);
        // `1 1/2 tazas` is written in the plural.
        let noun = if unit.is_some() || is_plural { inflected(noun, is_plural) } else { singular(noun) };
        let said = format!("{} {noun} {} {part}", whole.words(locale, Some(gender)), locale.and);
        whole.first.say_through(unit.map_or(self.last.next(), |unit| unit.last), said)
    }
}

fn singular(noun: &str) -> &str {
    noun.strip_suffix('s').filter(|stem| stem.ends_with(['a', 'o'])).unwrap_or(noun)
}
