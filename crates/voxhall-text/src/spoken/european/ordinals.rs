//! Ordinals with their agreement, and Roman numerals.

use super::grammar::Gender;
use super::locale::Locale;
use super::number::Number;
use crate::spoken::token::{Reading, Token, is_listed};
use crate::spoken::{minus, roman};

/// German words after which an ordinal ends in `en`.
const OBLIQUE: &str = "am im vom zum zur beim dem den des einem einen einer eines meinem meinen meiner seinem seinen \
    seiner seines ihrem ihren ihrer ihres deinem deinen deiner unserem unseren unserer jedem jeden";
/// And in `e`, unless a preposition comes before `der`.
const DEFINITE: &str = "der die das ins ans jede jeder jedes eine meine seine ihre deine unsere";
/// These show no gender, so the ordinal does.
const INDEFINITE: &str = "ein mein sein ihr dein unser";
const PREPOSITIONS: &str = "an auf aus bei bis ab seit in mit nach von vor zu unter während";
/// With no article, `3.` may as well number an item or end a sentence, unless one of these follows.
const RANKED: &str = "Platz Preis Geburtstag Jahrestag Jahrhundert Jahrhunderts Jh Stock Etage Klasse Kapitel Auflage \
    Liga Bundesliga Runde Spieltag Quartal Advent Weltkrieg Teil Akt";
/// After one of these, `30º` is a temperature.
const BEFORE_DEGREES: &str =
    "a de di e y com con entre hasta até unos uns hace hacía hará fa faceva faz fazia fará";
/// And after one of these, `2°` is a place.
const BEFORE_PLACE: &str = "quedó terminó llegó ficou terminou chegou arrivato arrivò classificato finito";

pub(super) fn ordinal(first: Token, locale: &Locale) -> Option<Reading> {
    let number =
        Number::at(first, locale).filter(|_| !first.is_attached() && !minus::is_negative(first.prev()))?;
    let value = number.integer()?;
    if locale.is_german() {
        let Some(ending) = number.last.then("te ten ter tem tes ste sten ster stem stes") else {
            return dotted(&number, value, locale);
        };
        let (_, case) = ending.text().split_once('e')?;
        return Some(first.say_through(ending, locale.ordinal(value, Gender::Masculine, false) + case));
    }
    let mut last = number.last.with_stop().joined()?;
    let mut ending = last.text().to_owned();
    if let Some(plural) = last.then("s").filter(|_| last.is("°")) {
        ending.push('s');
        last = plural;
    }
    let form = locale.ordinal_endings.iter().position(|endings| is_listed(endings, &ending))?;
    let next = last.next();
    // A plain letter after a full stop starts a sentence, unless it is the `er` of `1.er`.
    let is_dotted = number.last.next().is(".");
    if last.runs_on() || is_dotted && ending.is_ascii() && ending != "er" {
        return None;
    }
    if ending == "°" && !is_dotted && is_degrees(first, last, locale) {
        return None;
    }
    let gender = if form % 2 == 0 { Gender::Masculine } else { Gender::Feminine };
    let mut said = locale.ordinal(value, gender, form >= 2);
    let is_shortened = locale.is_noun(next) || is_listed("er ᵉʳ", &ending);
    if locale.code == "es" && is_shortened && (said.ends_with("primero") || said.ends_with("tercero")) {
        said.pop();
    }
    Some(first.say_through(last, said))
}

/// People write the degree sign and the ordinal's `º` for each other.
fn is_degrees(first: Token, sign: Token, locale: &Locale) -> bool {
    let (prev, next) = (first.prev(), sign.next());
    let (is_written_so, is_expected) = (sign.written_initial() == '°', prev.is_in_any_case(BEFORE_DEGREES));
    let is_day =
        locale.month(if next.is(locale.date_joiner) { next.next() } else { next }.text(), false).is_some();
    // Not every word that seems a noun is one, and few things are ranked beyond the tenth without an article.
    let is_place = locale.is_noun(next) && first.value() <= Some(10) && !(is_expected && is_written_so);
    let is_ranked = is_place || prev.is_in_any_case(locale.articles) || prev.is_in_any_case(BEFORE_PLACE);
    next.is("C F") || !(is_day || is_ranked && locale.code != "fr") && (is_written_so || is_expected)
}

fn dotted(number: &Number, value: u64, locale: &Locale) -> Option<Reading> {
    let stop = number.last.then(".").filter(|stop| stop.then_digits().is_none())?;
    let (prev, next) = (number.first.prev(), stop.next());
    let is_pair = next.is("und bis oder - – /") && next.next().is_digits() && next.next().then(".").is_some();
    // Such a number is a year, as in `der Sommer 1990.`
    let has_article = value < 1100 && is_determiner(&prev.text().to_lowercase());
    let is_heading =
        prev.is_edge() && next.is_edge() && stop.is_whole_line() && !(1100..2100).contains(&value);
    if is_heading {
        return Some(
            number.first.say_through(number.last, locale.ordinal(value, Gender::Masculine, false) + "ns"),
        );
    }
    if !(has_article || is_pair || next.is(RANKED) || next.is_lowercase() && !prev.is_edge()) {
        return None;
    }
    let said = german_ordinal(number.first, value, locale.gender(next.text()), locale);
    Some(number.first.say_through(locale.before_final_stop(stop), said))
}

pub(super) fn is_determiner(word: &str) -> bool {
    [OBLIQUE, DEFINITE, INDEFINITE].iter().any(|list| is_listed(list, word))
}

/// In the case that the words before `first` call for.
pub(super) fn german_ordinal(first: Token, value: u64, gender: Gender, locale: &Locale) -> String {
    // The second of `am 3. und 4. Mai` follows the first.
    let is_second = first.prev().is("und oder - – /") && first.prev().prev().is(".");
    let prev = if is_second { first.prev().prev().prev().prev() } else { first.prev() };
    let is_oblique = prev.is_in_any_case(OBLIQUE)
        || prev.is_in_any_case(PREPOSITIONS)
        || prev.is("der") && prev.prev().is_in_any_case(PREPOSITIONS);
    let ending = match gender {
        _ if is_oblique => "n",
        Gender::Masculine if !prev.is_in_any_case(DEFINITE) => "r",
        _ => "",
    };
    locale.ordinal(value, gender, false) + ending
}

/// `siglo XIX`, `XIXe siècle` and `XIX secolo`.
pub(super) fn roman(token: Token, locale: &Locale) -> Option<Reading> {
    let value = |letters: &str| {
        let is_small = !letters.is_empty() && letters.chars().all(|c| "IVXL".contains(c));
        roman::value(letters)
            .filter(|_| is_small && !token.runs_on() && token.then("'").is_none())
            .map(u64::from)
    };
    let is_ranked = token.next().is("siècle siècles arrondissement République secolo");
    let said = if is_ranked {
        let value =
            value(token.text().trim_end_matches(['e', 'r', 'è', 'm', 'ᵉ'])).filter(|_| !token.is("Le Il"))?;
        locale.ordinal(value, locale.gender(token.next().text()), false)
    } else if token.is_word() && is_listed(locale.before_roman, &token.prev().text().to_lowercase()) {
        // In lower case, `vi` and `li` are words.
        let is_article = token.is("I") && locale.code == "it" && locale.is_noun(token.next());
        let is_numeral = token.is_capitals() && !is_article || token.text().starts_with('x');
        locale.cardinal(value(&token.text().to_uppercase()).filter(|_| is_numeral)?, None)
    } else {
        return None;
    };
    Some(token.say(said))
}

/// The number of `Felipe VI`, `François Ier` and `Ludwig XIV.`
pub(super) fn regnal(token: Token, locale: &Locale) -> Option<Reading> {
    let name = Some(token.prev()).filter(|name| name.is(locale.kings) || name.is(locale.queens))?;
    let gender = if name.is(locale.queens) { Gender::Feminine } else { Gender::Masculine };
    let letters = if token.is("Ier Iᵉʳ Ire") { "I" } else { token.text() };
    let value = u64::from(roman::value(letters).filter(|&value| value < 30 && !token.runs_on())?);
    let (stop, is_initial) = (token.then("."), token.width() == 1 && token.next().next().is_capitalised());
    if stop.is_some() && is_initial || !letters.starts_with(char::is_uppercase) {
        return None;
    }
    let ordinal = locale.ordinal(value, gender, false);
    Some(match locale.code {
        "de" => {
            let said = match (gender, name.prev().is_in_any_case(PREPOSITIONS)) {
                (Gender::Feminine, false) => format!("die {ordinal}"),
                (Gender::Feminine, true) => format!("der {ordinal}n"),
                (_, false) if name.prev().is_in_any_case("für gegen durch ohne um") => {
                    format!("den {ordinal}n")
                }
                (_, false) => format!("der {ordinal}"),
                (_, true) => format!("dem {ordinal}n"),
            };
            token.say_through(stop.map_or(token, |stop| locale.before_final_stop(stop)), said)
        }
        "fr" if value > 1 => token.say(locale.cardinal(value, None)),
        "es" | "pt" if value > 10 => token.say(locale.cardinal(value, None)),
        _ => token.say(ordinal),
    })
}
