//! Chapter and verse, which are written like a time or a ratio.

use super::numerals::quantity;
use super::token::{Reading, Token};

const BOOKS: &str = "Genesis Exodus Leviticus Numbers Deuteronomy Joshua Judges Ruth Samuel Kings Chronicles Ezra \
    Nehemiah Esther Job Psalm Psalms Proverbs Ecclesiastes Isaiah Jeremiah Lamentations Ezekiel Daniel Hosea Joel Amos \
    Jonah Micah Habakkuk Zechariah Malachi Matthew Mark Luke John Acts Romans Corinthians Galatians Ephesians \
    Philippians Colossians Thessalonians Timothy Titus Hebrews James Peter Revelation Quran Surah";

pub(super) fn verse(chapter: Token) -> Option<Reading> {
    let verse = chapter.then(":")?.then_digits().filter(|_| chapter.prev().is(BOOKS))?;
    // Many of the books are also people, who keep appointments.
    let is_time = verse.text().starts_with('0') || verse.next().is_in_any_case("am pm a p");
    (!is_time).then(|| {
        chapter.say_through(verse, format!("{}, {}", quantity(chapter.text()), quantity(verse.text())))
    })
}
