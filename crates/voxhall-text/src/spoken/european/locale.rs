//! What the rules need to know of a language.

use std::iter::successors;

use super::locales;
use crate::spoken::token::{Token, is_listed};

/// Rows of written forms, with spaces between them, and what is said for them. A noun is `singular|plural`.
pub(super) type Table = &'static [(&'static str, &'static str)];

/// As in `av. J.-C.`.
const MOST_TOKENS: usize = 8;

/// Each list is a string of items with spaces between them.
pub(crate) struct Locale {
    pub(super) code: &'static str,
    /// Words that are no nouns, so that a number before one counts nothing.
    pub(super) function_words: &'static str,
    /// A number with `°` after one of these is an ordinal.
    pub(super) articles: &'static str,
    /// The longest ending of a noun that is in either list gives its gender. `^` starts a whole word.
    pub(super) feminine_endings: &'static str,
    pub(super) masculine_endings: &'static str,
    /// The endings of masculine and feminine ordinals, in the singular and then the plural.
    pub(super) ordinal_endings: [&'static str; 4],
    /// Decimals of up to so many digits are said as a number, and longer ones digit by digit.
    pub(super) decimals_as_number: usize,
    pub(super) and: &'static str,
    /// Joins millions to what they count.
    pub(super) of: &'static str,
    pub(super) per: &'static str,
    /// Joins the ends of a range.
    pub(super) to: &'static str,
    /// Joins the sides of a score or a ratio.
    pub(super) against: &'static str,
    /// Joins the counts of `page 1/2`.
    pub(super) out_of: &'static str,
    /// The noun for the `x` of `3x`.
    pub(super) times: &'static str,
    /// Joins a sum to its cents.
    pub(super) with_cents: &'static str,
    /// Half of a masculine noun, of a feminine one, and by itself.
    pub(super) half: [&'static str; 3],
    /// The denominators that are not ordinals.
    pub(super) denominators: Table,
    pub(super) signs: Table,
    pub(super) months: &'static str,
    /// Stands between the day, the month and the year.
    pub(super) date_joiner: &'static str,
    /// After one of these, `17/06` is a date.
    pub(super) before_date: &'static str,
    /// After one of these, `13.30` is a time of day.
    pub(super) before_time: &'static str,
    /// What follows a time of day, as `Uhr` does.
    pub(super) clock_words: &'static str,
    /// A full hour and any other time, from the `{hour}`, the `{hours}` with their noun, and the `{minute}`.
    pub(super) clock: [&'static str; 2],
    pub(super) scales: Table,
    pub(super) units: Table,
    /// After a comma comes the hundredth part, if one is in use.
    pub(super) currencies: Table,
    /// Abbreviations that lead up to a word, and so end no sentence.
    pub(super) titles: Table,
    /// Abbreviations only before a number.
    pub(super) labels: Table,
    /// Abbreviations that may end a sentence.
    pub(super) closers: Table,
    /// A Roman numeral after one of these is a cardinal.
    pub(super) before_roman: &'static str,
    /// Names that take a regnal number. After any other, `X` or `V` may be a letter.
    pub(super) kings: &'static str,
    pub(super) queens: &'static str,
}

impl Locale {
    pub fn of(language: &str) -> Option<&'static Self> {
        locales::ALL.into_iter().find(|locale| locale.code == language)
    }

    pub(super) fn unit(&self, symbol: &str) -> &'static str {
        row(self.units, symbol).unwrap_or_default()
    }

    /// German writes ordinals with a full stop, inflects them by case, and capitalises its nouns.
    pub(super) fn is_german(&self) -> bool {
        self.code == "de"
    }
}

pub(super) fn row(table: Table, written: &str) -> Option<&'static str> {
    table.iter().find(|(forms, _)| is_listed(forms, written)).map(|(_, said)| *said)
}

/// The longest form that starts at `first` and that `find` knows, with its last token. A form may have a space after
/// a full stop or a degree sign, which `find` is not shown.
pub(super) fn longest<'a, T>(first: Token<'a>, find: impl Fn(&str) -> Option<T>) -> Option<(T, Token<'a>)> {
    let tokens =
        successors(Some(first), |token| (token.touches_next() || token.is(". °")).then(|| token.next()));
    let (mut written, mut found) = (String::new(), None);
    for last in tokens.take(MOST_TOKENS).take_while(|token| !token.is_edge()) {
        written.push_str(last.text());
        // The `l` of `l'an` and the `m` of `m2` are no forms by themselves.
        let is_cut = last.is_word() && (last.runs_on() || last.then("'").is_some_and(Token::runs_on));
        if !is_cut {
            found = find(&written).map(|said| (said, last)).or(found);
        }
    }
    found
}
