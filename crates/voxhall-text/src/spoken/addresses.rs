//! Web and mail addresses, and file names, in any language.

use std::iter::successors;

use super::capitals::spelled;
use super::european::Locale;
use super::numerals::{in_pairs, one_by_one, quantity};
use super::token::{Reading, Token};

/// What may join the parts of a host or a mailbox.
const JOINERS: &str = ". - _ + @";
const PATH_SIGNS: &str = "/ . - _ + @ ? = & # % : ~";
const ENDINGS: &str = "com org net edu gov mil int info biz io ai app dev co me tv fm ly gg xyz tech cloud shop site \
    online blog news uk us ca au nz ie de fr es it nl be ch at se no dk fi pl cz pt br mx ar ru ua tr cn jp kr tw hk \
    in eu za example test local";
const FILE_ENDINGS: &str = "txt pdf doc docx xls xlsx csv json yaml yml toml xml html css js ts py rs md sh exe zip \
    png jpg jpeg gif svg wav log";
/// Parts with a vowel that are spelled even so.
const SPELLED: &str = "edu api faq";
const SIGNS: [&str; 6] = [".", "/", "@", "-", "_", ":"];
/// The names of `SIGNS`.
#[rustfmt::skip]
const SIGN_NAMES: &[(&str, [&str; 6])] = &[
    ("en", ["dot", "slash", "at", "dash", "underscore", "colon"]),
    ("de", ["Punkt", "Schrägstrich", "ät", "Bindestrich", "Unterstrich", "Doppelpunkt"]),
    ("es", ["punto", "barra", "arroba", "guion", "guion bajo", "dos puntos"]),
    ("fr", ["point", "slash", "arobase", "tiret", "tiret bas", "deux-points"]),
    ("it", ["punto", "barra", "chiocciola", "trattino", "trattino basso", "due punti"]),
    ("nl", ["punt", "slash", "apenstaartje", "streepje", "liggend streepje", "dubbele punt"]),
    ("pl", ["kropka", "ukośnik", "małpa", "myślnik", "podkreślnik", "dwukropek"]),
    ("pt", ["ponto", "barra", "arroba", "hífen", "sublinhado", "dois pontos"]),
    ("sv", ["punkt", "snedstreck", "snabel-a", "bindestreck", "understreck", "kolon"]),
    ("tr", ["nokta", "eğik çizgi", "et", "tire", "alt çizgi", "iki nokta"]),
    ("ru", ["точка", "слэш", "собака", "дефис", "подчёркивание", "двоеточие"]),
    ("uk", ["крапка", "слеш", "равлик", "дефіс", "підкреслення", "двокрапка"]),
    ("hi", ["डॉट", "स्लैश", "ऐट", "डैश", "अंडरस्कोर", "कोलन"]),
    ("ja", ["ドット", "スラッシュ", "アット", "ハイフン", "アンダーバー", "コロン"]),
    ("ko", ["점", "슬래시", "골뱅이", "하이픈", "밑줄", "콜론"]),
    ("zh", ["点", "斜杠", "艾特", "横杠", "下划线", "冒号"]),
];
#[rustfmt::skip]
const ENGLISH_SIGN_NAMES: &[(&str, &str)] = &[
    ("?", "question mark"), ("=", "equals"), ("&", "and"), ("#", "hash"), ("%", "percent"), ("+", "plus"),
    ("~", "tilde"),
];

pub(super) fn address(first: Token, language: &str) -> Option<Reading> {
    let scheme = scheme(first);
    // Trying only the start of a run keeps the time linear.
    let is_inside =
        first.is_attached() || first.touches_prev() && first.prev().is(JOINERS) && first.prev().is_attached();
    if !first.is_alphanumeric() || is_inside && scheme.is_none() {
        return None;
    }
    let start = scheme.map_or(first, Token::next);
    let host_end = successors(Some(start), |&part| next_part(part)).last()?;
    if scheme.is_none() && !is_host(start, host_end) {
        return None;
    }
    let last = path_end(host_end);
    let silence = scheme.map(|scheme| first.say_through(scheme, ""));
    let parts = start.through(last).map(|token| part(token, token == host_end, language));
    let slash = last.then("/").map(|slash| slash.say(""));
    silence.into_iter().chain(parts).chain(slash).reduce(Reading::and)
}

/// The last token of `https://` or `mailto:`.
fn scheme(first: Token) -> Option<Token> {
    let colon = first.then(":").filter(|_| first.is_word())?;
    let last = if first.is("mailto") { colon } else { colon.then("/")?.then("/")? };
    // A file's address has no host.
    let last = last.then("/").filter(|_| first.is("file")).unwrap_or(last);
    last.runs_on().then_some(last)
}

fn next_part(part: Token) -> Option<Token> {
    part.then(JOINERS).unwrap_or(part).joined().filter(|next| next.is_alphanumeric())
}

fn is_host(first: Token, last: Token) -> bool {
    if first == last || !last.is_word() || !last.prev().is(".") || last.width() < 2 {
        return false;
    }
    // A capital after the dot more likely starts a sentence that lacks its space.
    let has_ending = last.is(ENDINGS) || last.is(FILE_ENDINGS) || last.is("COM ORG NET EDU GOV");
    // The German `z.B.` and its like have single letters.
    let is_shortened =
        first.width() == 1 && first.next().next() == last && last.width() == 2 && last.then("/").is_none();
    first.is_in_any_case("www")
        || first.through(last).any(|token| token.is("@"))
        || has_ending && !is_shortened
}

/// The last letter or digit of the port, path and query.
fn path_end(host_end: Token) -> Token {
    let has_port = host_end.then(":").and_then(Token::then_digits).is_some();
    if !has_port && host_end.then("/ ? #").is_none() {
        return host_end;
    }
    let path = successors(Some(host_end), |token| {
        token.joined().filter(|next| next.is_alphanumeric() || next.is(PATH_SIGNS))
    });
    path.filter(|token| token.is_alphanumeric()).last().unwrap_or(host_end)
}

fn part(token: Token, ends_host: bool, language: &str) -> Reading {
    let text = token.text();
    let Some((_, names)) = SIGN_NAMES.iter().find(|(code, _)| *code == language) else { return token.keep() };
    if let Some(index) = SIGNS.iter().position(|sign| *sign == text) {
        return token.say(names[index]);
    }
    if let Some(locale) = Locale::of(language).filter(|_| token.is_digits()) {
        return token.say(locale.in_name(text));
    }
    if language != "en" {
        return if token.is_alphanumeric() { token.keep() } else { token.say(" ") };
    }
    let has_vowel = text.contains(|c: char| "aeiouyAEIOUY".contains(c) || !c.is_ascii());
    let is_country = ends_host && text.len() == 2 && !token.is("co me ly");
    token.say(match token.value() {
        Some(year @ 1900..2100) if text.len() == 4 => in_pairs(year),
        _ if token.is_digits() && text.len() <= 2 => quantity(text),
        _ if token.is_digits() => one_by_one(text),
        _ if !token.is_word() => {
            ENGLISH_SIGN_NAMES.iter().find(|(sign, _)| *sign == text).map_or(" ", |(_, name)| name).to_owned()
        }
        _ if text.eq_ignore_ascii_case("a") && token.next().is(PATH_SIGNS) && token.next().runs_on() => {
            "A-".to_owned()
        }
        _ if !has_vowel || is_country || token.is(SPELLED) => spelled(text),
        _ if token.is_capitals() => text.to_lowercase(),
        _ => text.to_owned(),
    })
}
