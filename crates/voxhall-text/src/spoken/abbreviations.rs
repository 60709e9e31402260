//! Shortened words, some of which depend on their neighbours.

use super::dates::is_calendar_name;
use super::money::is_currency;
use super::token::{Reading, Token};
use super::vocabulary::{is_name, with_own_stop};

type Table = &'static [(&'static str, &'static str)];

#[rustfmt::skip]
const BEFORE_NAMES: Table = &[
    ("Mr MR", "Mister"), ("Mrs MRS", "Missus"), ("Ms", "Miz"), ("Dr DR", "Doctor"), ("Drs", "Doctors"),
    ("Prof", "Professor"), ("St ST", "Saint"), ("Mt", "Mount"), ("Ft", "Fort"), ("Capt", "Captain"),
    ("Lt", "Lieutenant"), ("Sgt", "Sergeant"), ("Cpl", "Corporal"), ("Pvt", "Private"), ("Cmdr", "Commander"),
    ("Supt", "Superintendent"), ("Mme", "Madame"),
];
/// Without the full stop these are words or names.
#[rustfmt::skip]
const DOTTED_BEFORE_NAMES: Table = &[
    ("Gen", "General"), ("Col", "Colonel"), ("Maj", "Major"), ("Adm", "Admiral"), ("Gov", "Governor"),
    ("Sen", "Senator"), ("Rep", "Representative"), ("Pres", "President"), ("Rev", "Reverend"), ("Fr", "Father"),
    ("Hon", "Honorable"), ("v", "versus"),
];
#[rustfmt::skip]
const AFTER_NAMES: Table = &[
    ("St ST", "Street"), ("Dr DR", "Drive"), ("Ave AVE", "Avenue"), ("Rd RD", "Road"), ("Blvd BLVD", "Boulevard"),
    ("Ln", "Lane"), ("Ct", "Court"), ("Pl", "Place"), ("Sq", "Square"), ("Pkwy", "Parkway"), ("Hwy hwy", "Highway"),
    ("Expy", "Expressway"), ("Fwy", "Freeway"),
    ("Jr JR", "Junior"), ("Sr", "Senior"), ("Inc INC", "Incorporated"), ("Ltd LTD", "Limited"),
    ("Corp", "Corporation"), ("Bros", "Brothers"), ("Esq", "Esquire"),
];
#[rustfmt::skip]
const DIRECTIONS: Table = &[
    ("N", "North"), ("S", "South"), ("E", "East"), ("W", "West"), ("NE", "Northeast"), ("NW", "Northwest"),
    ("SE", "Southeast"), ("SW", "Southwest"),
];
/// These need their full stop, and match in any case.
#[rustfmt::skip]
const BEFORE_NUMBERS: Table = &[
    ("no nr", "number"), ("nos", "numbers"), ("p pg", "page"), ("pp", "pages"), ("vol", "volume"),
    ("vols", "volumes"), ("ch chap", "chapter"), ("fig", "figure"), ("figs", "figures"), ("sec", "section"),
    ("art", "article"), ("para", "paragraph"), ("eq", "equation"), ("ext", "extension"), ("apt", "apartment"),
    ("ste", "suite"), ("rm", "room"), ("rte", "route"), ("hwy", "highway"), ("tel", "telephone"),
    ("ref", "reference"), ("ver", "version"), ("c ca", "circa"), ("est", "established"), ("op", "opus"),
    ("max", "maximum"), ("min", "minimum"),
];
#[rustfmt::skip]
const ANYWHERE: Table = &[
    ("etc Etc ETC", "et cetera"), ("vs Vs", "versus"), ("approx Approx", "approximately"),
    ("dept Dept", "department"), ("govt Govt", "government"), ("misc Misc", "miscellaneous"),
    ("incl", "including"), ("excl", "excluding"), ("avg Avg", "average"), ("qty Qty", "quantity"),
    ("appt Appt", "appointment"), ("Univ", "University"), ("Assn", "Association"), ("PhD", "P H D"),
];
/// Forms of several tokens, in lower case and without the last full stop.
#[rustfmt::skip]
const COMPOUNDS: Table = &[
    ("e.g", "for example"), ("i.e", "that is"), ("a.k.a", "also known as"), ("ph.d", "P H D"), ("w/o", "without"),
    ("n/a", "not applicable"), ("c/o", "care of"), ("and/or", "and or"), ("w/", "with"),
];

fn look_up(table: Table, is_written: impl Fn(&str) -> bool) -> Option<&'static str> {
    table.iter().find(|(written, _)| is_written(written)).map(|(_, said)| *said)
}

pub(super) fn abbreviation(word: Token) -> Option<Reading> {
    if word.is_attached() || word.touches_prev() && word.prev().is("/ . '") && word.prev().is_attached() {
        return None;
    }
    let rules = [compound, direction, before_name, after_name, before_number, anywhere];
    rules.iter().find_map(|rule| rule(word))
}

fn compound(first: Token) -> Option<Reading> {
    first.then(". /")?;
    let (mut written, mut found) = (String::new(), None);
    for last in std::iter::successors(Some(first), |token| token.joined()).take(5) {
        written.push_str(&last.text().to_lowercase());
        found = look_up(COMPOUNDS, |form| form == written).map(|said| (said, last)).or(found);
    }
    let (said, last) =
        found.filter(|(_, last)| !last.runs_on() || last.is("/") && last.next().width() > 1)?;
    let last = match last.then(".").filter(|_| last.prev().is(".")) {
        // What introduces an example never ends a sentence.
        Some(stop) if !first.is("Ph") && !stop.next().is_edge() => stop,
        Some(_) => with_own_stop(last),
        None => last,
    };
    Some(first.say_through(last, said))
}

/// The `N` of `708 N 1st St`.
fn direction(word: Token) -> Option<Reading> {
    let said = look_up(DIRECTIONS, |written| word.is(written))
        .filter(|_| word.prev().is_digits() && !word.is_attached())?;
    let name = word.with_stop().next();
    let street = name.then("st nd rd th").unwrap_or(name).next();
    street
        .is_in_any_case("St Street Ave Avenue Rd Road Blvd Boulevard Dr Drive Ln Lane")
        .then(|| word.say_through(word.with_stop(), said))
}

fn before_name(word: Token) -> Option<Reading> {
    let dotted = || word.then(".").and(look_up(DOTTED_BEFORE_NAMES, |written| word.is(written)));
    let said = look_up(BEFORE_NAMES, |written| word.is(written)).or_else(dotted)?;
    let (prev, next) = (word.prev(), word.with_stop().next());
    let has_name = is_name(next) || next.is_capitals() && next.then(".").is_some();
    if word.is("St ST Dr DR") && follows_name(word) {
        let is_on_street = prev.prev().is("on") && !is_calendar_name(prev);
        if !has_name || prev.prev().is_digits() || is_on_street {
            return None;
        }
    }
    let is_title = has_name || word.is("Mr Mrs Dr Prof") || word.is("Ms") && word.then(".").is_some();
    let is_title = is_title && (!word.is_capitals() || next.is_capitals() || word.then(".").is_some());
    let last =
        if next.is_word() && !word.is("Dr") || has_name { word.with_stop() } else { with_own_stop(word) };
    is_title.then(|| word.say_through(last, said))
}

fn follows_name(word: Token) -> bool {
    let prev = if word.prev().is(",") && !word.is("St ST Dr DR") { word.prev().prev() } else { word.prev() };
    is_name(prev) || prev.is("st nd rd th") && prev.is_attached()
}

fn after_name(word: Token) -> Option<Reading> {
    let company = || (word.is("Co") && word.then(".").is_some()).then_some("Company");
    let street = || (word.is("st") && word.prev().is_attached()).then_some("Street");
    let said = look_up(AFTER_NAMES, |written| word.is(written)).or_else(company).or_else(street)?;
    (follows_name(word) || word.prev().is("&")).then(|| word.say_through(with_own_stop(word), said))
}

fn before_number(word: Token) -> Option<Reading> {
    let stop = word.then(".")?;
    let said = look_up(BEFORE_NUMBERS, |written| word.is_in_any_case(written))?;
    let next = stop.next();
    let is_roman = word.is_in_any_case("vol ch") && next.is_capitals();
    let is_price = word.is_in_any_case("max min est") && is_currency(next);
    let said = if is_price && word.is_in_any_case("est") { "estimated" } else { said };
    // `She said no. 5 people left.`
    let is_answer = word.is("no") && word.prev().is("said say says or");
    let is_initial = word.is("C P");
    ((next.is_digits() || is_roman || is_price) && !is_answer && !is_initial)
        .then(|| word.say_through(stop, said))
}

fn anywhere(word: Token) -> Option<Reading> {
    // A capital with one number is an engine or a model, as in `V8`.
    let is_dotted = |number: Token| number.then(".").is_some_and(Token::runs_on);
    if word.then_digits().is_some_and(|number| word.is("v") || word.is("V") && is_dotted(number)) {
        return Some(word.say("version"));
    }
    let said = look_up(ANYWHERE, |written| word.is(written))
        .filter(|_| !(word.touches_prev() && word.prev().is("/")))?;
    let next = word.with_stop().next();
    let last = match said {
        "versus" if !next.is_edge() => word.with_stop(),
        "et cetera" if next.is_capitalised() => word,
        "P H D" => word,
        _ => with_own_stop(word),
    };
    Some(word.say_through(last, said))
}
