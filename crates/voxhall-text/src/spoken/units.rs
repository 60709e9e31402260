//! The unit after a number.

use std::iter::successors;

use super::number::Number;
use super::numerals::quantity;
use super::token::{Reading, Token};
use super::vocabulary::{describes_noun, is_function_word, is_plural, with_own_stop};

/// The most tokens in a symbol.
const LONGEST: usize = 3;
/// Symbols and their name, in which `*` stands where the plural has an `s`.
#[rustfmt::skip]
const UNITS: &[(&str, &str)] = &[
    ("%", "percent"), ("‰", "per mille"), ("¢", "cent*"), ("°", "degree*"), ("°C °c ℃", "degree* Celsius"),
    ("°F °f ℉", "degree* Fahrenheit"), ("°N", "degree* north"), ("°S", "degree* south"), ("°E", "degree* east"),
    ("°W", "degree* west"),
    ("nm", "nanometer*"), ("μm", "micrometer*"), ("mm", "millimeter*"), ("cm", "centimeter*"), ("m", "meter*"),
    ("km Km KM kms", "kilometer*"), ("in ″ \" ”", "inch"), ("ft ′", "foot"), ("yd yds", "yard*"), ("mi", "mile*"),
    ("ha", "hectare*"), ("sqft", "square foot"), ("sqm", "square meter*"), ("cc", "cubic centimeter*"),
    ("μg mcg", "microgram*"), ("mg", "milligram*"), ("g", "gram*"), ("kg Kg KG kgs", "kilogram*"),
    ("oz", "ounce*"), ("lb lbs LBS", "pound*"),
    ("ml mL", "milliliter*"), ("cl cL", "centiliter*"), ("dl dL", "deciliter*"), ("l L", "liter*"),
    ("gal", "gallon*"), ("qt", "quart*"), ("tsp", "teaspoon*"), ("tbsp Tbsp", "tablespoon*"),
    ("ns", "nanosecond*"), ("μs", "microsecond*"), ("ms", "millisecond*"), ("s sec secs", "second*"),
    ("min mins", "minute*"), ("h hr hrs", "hour*"), ("wk wks", "week*"), ("mo mos", "month*"), ("yr yrs", "year*"),
    ("mph MPH", "mile* per hour"), ("kph kmh", "kilometer* per hour"), ("mpg MPG", "mile* per gallon"),
    ("rpm RPM", "revolution* per minute"), ("bpm BPM", "beat* per minute"), ("fps FPS", "frame* per second"),
    ("Hz", "hertz"), ("kHz khz KHz", "kilohertz"), ("MHz Mhz", "megahertz"), ("GHz Ghz", "gigahertz"),
    ("kB KB kb", "kilobyte*"), ("MB mb", "megabyte*"), ("GB gb", "gigabyte*"), ("TB tb", "terabyte*"),
    ("PB", "petabyte*"), ("KiB", "kibibyte*"), ("MiB", "mebibyte*"), ("GiB", "gibibyte*"), ("TiB", "tebibyte*"),
    ("Kb kbit", "kilobit*"), ("Mb Mbit", "megabit*"), ("Gb Gbit", "gigabit*"), ("kbps Kbps", "kilobit* per second"),
    ("Mbps mbps", "megabit* per second"), ("Gbps", "gigabit* per second"), ("px", "pixel*"), ("MP", "megapixel*"),
    ("mW", "milliwatt*"), ("W", "watt*"), ("kW", "kilowatt*"), ("MW", "megawatt*"), ("GW", "gigawatt*"),
    ("Wh", "watt hour*"), ("kWh kwh KWh", "kilowatt hour*"), ("MWh", "megawatt hour*"), ("GWh", "gigawatt hour*"),
    ("TWh", "terawatt hour*"), ("mV", "millivolt*"), ("V", "volt*"), ("kV", "kilovolt*"), ("mA", "milliamp*"),
    ("A", "amp*"), ("mAh", "milliamp hour*"), ("Ah", "amp hour*"), ("Ω", "ohm*"), ("kΩ", "kilohm*"),
    ("J", "joule*"), ("kJ", "kilojoule*"), ("cal", "calorie*"), ("kcal", "kilocalorie*"), ("hp", "horsepower"),
    ("Nm", "newton meter*"), ("Pa", "pascal*"), ("hPa", "hectopascal*"), ("kPa", "kilopascal*"),
    ("MPa", "megapascal*"), ("psi", "pound* per square inch"), ("mmHg", "millimeter* of mercury"),
    ("dB", "decibel*"), ("ppm", "part* per million"), ("mol", "mole*"), ("mmol", "millimole*"),
    ("pts", "point*"), ("pcs", "piece*"),
];
/// These may have a full stop of their own.
const SHORTENED: &str =
    "in ft yd yds mi oz lb lbs gal qt tsp tbsp Tbsp sec secs min mins hr hrs wk mo yr yrs";
const DIMENSIONS: &str = "x × wide long tall thick deep";
const PERIODS: &str = "second minute hour day night week month year person user seat unit item share gallon \
    adult child student guest head ticket piece page word mile";
const PLACES: &str =
    "seat row gate room apt apartment flat unit section figure fig table platform exit class";

/// The reading of the unit that follows `number`.
pub(super) fn after(number: &Number) -> Option<Reading> {
    if number.first.is_attached() && !number.first.prev().is("h hr m min ft x") {
        return None;
    }
    height(number).or_else(|| multiple(number)).or_else(|| unit(number)).or_else(|| after_scale(number))
}

/// The `kg` of `100 million kg`.
fn after_scale(number: &Number) -> Option<Reading> {
    let first =
        Some(number.last.next()).filter(|scale| scale.is("thousand million billion trillion"))?.next();
    let (name, last) = symbol(first).filter(|(_, last)| {
        first.is_word()
            && first.width() > 1
            && !last.is("in")
            && !last.runs_on()
            && last.then("² ³").is_none()
    })?;
    Some(first.say_through(last, inflected(name, false)).and(per(last)))
}

fn unit(number: &Number) -> Option<Reading> {
    let hyphen =
        number.last.then("-").filter(|hyphen| hyphen.then_word().is_some_and(|unit| !unit.is("in A")));
    let first = hyphen.unwrap_or(number.last).next();
    let kind =
        [("sq", "square "), ("cu", "cubic "), ("fl", "fluid ")].iter().find(|(short, _)| first.is(short));
    let start = if kind.is_some() { first.with_stop().next() } else { first };
    let (mut name, symbol) =
        symbol(start).filter(|&(_, last)| kind.is_some() || is_unit_here(number, last))?;
    let is_in_duration =
        number.first.prev().is("h") || symbol.next().is_digits() && symbol.next().then("s").is_some();
    if start.is("m") && is_in_duration {
        name = "minute*";
    }
    let (kind, last) =
        match symbol.then("² ³ 2 3").filter(|_| symbol.is("mm cm m km ft mi in") && !is_in_duration) {
            Some(power) => (if power.is("² 2") { "square " } else { "cubic " }, power),
            None if symbol.then_digits().is_some() && !symbol.is("h hr m min ft ′") => return None,
            None => (
                kind.map_or("", |(_, kind)| kind),
                if symbol.is(SHORTENED) { with_own_stop(symbol) } else { symbol },
            ),
        };

    let is_part = number.whole.is_empty() && number.fraction.is_some();
    let is_singular = number.is_one() || is_part || hyphen.is_some() || describes_noun(number.first, last);
    let is_singular = is_singular
        || symbol.is("\" ”") && (number.first.prev().is_in_any_case("the") || is_plural(symbol.next()));
    let name = format!("{kind}{}", inflected(name, is_singular));
    let article = match is_part && !first.is("%") {
        true if name.starts_with(['i', 'o', 'a']) || name == "hour" => "of an ",
        true => "of a ",
        false => "",
    };
    Some(first.say_through(last, format!("{article}{name}")).and(per(last)))
}

fn symbol(first: Token<'_>) -> Option<(&'static str, Token<'_>)> {
    let named = |last| {
        let written: String = first.through(last).map(Token::text).collect();
        let (_, name) =
            UNITS.iter().find(|(symbols, _)| symbols.split(' ').any(|symbol| symbol == written))?;
        Some((*name, last))
    };
    // A space may follow the degree sign.
    let joined =
        |token: &_| Token::joined(*token).or(Some(Token::next(*token)).filter(|next| next.is("C F")));
    successors(Some(first), joined).take(LONGEST).filter_map(named).last()
}

/// Some symbols are also words, or the letters of seats and flats.
fn is_unit_here(number: &Number, symbol: Token) -> bool {
    let (is_joined, next) = (number.last.touches_next(), symbol.with_stop().next());
    let is_initial =
        symbol.is_capitals() && symbol.width() == 1 && symbol.then(". - &").is_some_and(Token::runs_on);
    match symbol.text() {
        _ if symbol.is_word() && number.first.prev_past_stop().is_in_any_case(PLACES) => false,
        _ if is_initial => false,
        "in" => is_joined || next.is(DIMENSIONS) || symbol.then(".").is_some() && next.is_lowercase(),
        // Anywhere else it may close a quotation.
        "\"" | "”" => {
            let is_unpaired =
                !symbol.may_be_quoted() && next.is_lowercase() && !is_function_word(next) && !next.is("said");
            is_joined
                && (is_unpaired || next.is(DIMENSIONS) || number.first.prev().is_in_any_case("a an the x ×"))
        }
        "A" | "J" if number.decimals.is_empty() => !is_joined && symbol.next().is(". , of at"),
        "A" | "J" => !next.is_capitalised(),
        // West, in a street address.
        "W" => is_joined || !next.is_capitalised() && !next.is_digits(),
        _ => true,
    }
}

fn inflected(name: &str, is_singular: bool) -> String {
    match name {
        _ if is_singular => name.replace('*', ""),
        "inch" => "inches".to_owned(),
        _ => name.replace('*', "s").replace("foot", "feet"),
    }
}

/// The `/h` or `/month` after a unit or a price.
pub(super) fn per(before: Token) -> Option<Reading> {
    let slash = Some(before.next()).filter(|slash| slash.is("/"))?;
    if slash.next().is(PERIODS) {
        return Some(slash.say("per"));
    }
    if let Some(day) = slash.then("d").filter(|day| !day.runs_on()) {
        return Some(slash.say_through(day, "per day"));
    }
    let (name, last) = symbol(slash.next()).filter(|(_, last)| !last.runs_on())?;
    let name = inflected(name, true);
    let (name, last) = match last.then("²") {
        Some(power) if last.is("s") => (format!("{name} squared"), power),
        Some(power) => (format!("square {name}"), power),
        None => (name, last),
    };
    Some(slash.say("per").and(slash.next().say_through(last, name)))
}

/// The rest of `5'10"`.
fn height(number: &Number) -> Option<Reading> {
    let mark = number.last.then("' ′").filter(|_| number.is_bare() && number.first.width() == 1)?;
    let inches = Some(mark.next()).filter(|inches| inches.value().is_some_and(|inches| inches < 12))?;
    let end = inches.then("\" ” ″").or_else(|| inches.then("'")?.then("'"));
    let end =
        end.or(mark.then_digits().filter(|inches| inches.then(".").and_then(Token::then_digits).is_none()))?;
    Some(mark.say("foot").and(inches.say_through(end, quantity(inches.text()))))
}

/// The letter of `3x`, `50p` or `2.5M users`.
fn multiple(number: &Number) -> Option<Reading> {
    let letter = number.last.then_word().filter(|letter| !letter.runs_on())?;
    let is_count = is_plural(letter.next()) && !number.first.prev().is_in_any_case(PLACES);
    let said = match letter.text() {
        "x" if !letter.is_in_equation() => "times",
        "k" if is_count => "thousand",
        "m" | "M" if is_count => "million",
        "M" if !number.decimals.is_empty() => "million",
        "B" if is_count || !number.decimals.is_empty() => "billion",
        "bn" => "billion",
        "p" if number.is_one() => "penny",
        "p" if number.is_bare() && number.first.width() <= 2 => "pence",
        _ => return None,
    };
    Some(letter.say(said))
}
