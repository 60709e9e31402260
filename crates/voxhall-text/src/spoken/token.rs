//! A sentence as runs of letters, runs of digits and single signs, each of which can see its neighbours.

use std::iter::successors;
use std::ops::Range;

use unicode_normalization::char::is_combining_mark;

use super::{Edit, Setting};
use crate::duration::is_syllable;

/// ASCII, Arabic, Persian, Devanagari and full-width.
const ZEROS: [u32; 5] = [0x30, 0x660, 0x6f0, 0x966, 0xff10];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Word,
    Digits,
    Sign,
    /// Lies beyond both ends, so that no rule has to check for them.
    Edge,
}

struct Piece {
    kind: Kind,
    /// With plain digits, hyphens and apostrophes.
    text: String,
    written_initial: char,
    range: Range<usize>,
}

static EDGE: Piece = Piece { kind: Kind::Edge, text: String::new(), written_initial: ' ', range: 0..0 };

pub(super) struct Sentence {
    pieces: Vec<Piece>,
    pub setting: Setting,
    is_equation: bool,
    opens_quotation: bool,
}

impl Sentence {
    pub fn new(text: &str) -> Self {
        let mut pieces: Vec<Piece> = Vec::new();
        for (at, written) in text.char_indices().filter(|(_, c)| !c.is_whitespace()) {
            let (c, end) = (plain(written), at + written.len_utf8());
            let kind = match c {
                '0'..='9' => Kind::Digits,
                _ if is_spaced_letter(c) => Kind::Word,
                _ => Kind::Sign,
            };
            match pieces.last_mut() {
                Some(last) if last.kind == kind && kind != Kind::Sign && last.range.end == at => {
                    last.text.push(c);
                    last.range.end = end;
                }
                _ => pieces.push(Piece { kind, text: c.into(), written_initial: written, range: at..end }),
            }
        }
        let opens = |(at, _)| !text[..at].ends_with(char::is_numeric);
        Self {
            pieces,
            setting: Setting::default(),
            is_equation: text.contains('='),
            opens_quotation: text.match_indices(['"', '“']).any(opens),
        }
    }

    pub fn first(&self) -> Token<'_> {
        Token { sentence: self, index: 0 }
    }

    pub fn after(&self, reading: &Reading) -> Token<'_> {
        Token { sentence: self, index: reading.last }.next()
    }
}

fn plain(c: char) -> char {
    let digit = |zero: &u32| char::from_digit(u32::from(c).checked_sub(*zero)?, 10);
    match c {
        '’' | '‘' => '\'',
        '‐' | '‑' => '-',
        '‒' => '–',
        '⁄' => '/',
        'µ' => 'μ',
        'º' => '°',
        _ => ZEROS.iter().find_map(digit).unwrap_or(c),
    }
}

/// A letter of a script that puts spaces around its words.
pub(crate) fn is_spaced_letter(c: char) -> bool {
    let is_thai_or_lao = ('\u{e00}'..='\u{eff}').contains(&c);
    (c.is_alphabetic() || is_combining_mark(c)) && !is_syllable(c) && !is_thai_or_lao
}

/// `list` is a string of items with spaces between them.
pub(super) fn is_listed(list: &str, item: &str) -> bool {
    list.split_ascii_whitespace().any(|known| known == item)
}

/// What is said for some tokens in a row.
pub(super) struct Reading {
    pub edits: Vec<Edit>,
    last: usize,
}

impl Reading {
    pub fn and(mut self, later: impl Into<Option<Self>>) -> Self {
        if let Some(later) = later.into() {
            self.edits.extend(later.edits);
            self.last = later.last;
        }
        self
    }
}

/// Each `list` that its methods take is a string of items with spaces between them.
#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    sentence: &'a Sentence,
    index: usize,
}

impl PartialEq for Token<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.index == other.index
    }
}

impl<'a> Token<'a> {
    fn piece(self) -> &'a Piece {
        self.sentence.pieces.get(self.index).unwrap_or(&EDGE)
    }

    pub fn text(self) -> &'a str {
        &self.piece().text
    }

    /// Its first character before it was made plain.
    pub fn written_initial(self) -> char {
        self.piece().written_initial
    }

    pub fn width(self) -> usize {
        self.text().len()
    }

    pub fn value(self) -> Option<u32> {
        self.text().parse().ok()
    }

    pub fn next(self) -> Self {
        Self { index: self.index.wrapping_add(1), ..self }
    }

    pub fn prev(self) -> Self {
        Self { index: self.index.wrapping_sub(1), ..self }
    }

    pub fn through(self, last: Self) -> impl Iterator<Item = Self> {
        successors(Some(self), move |token| (token.index < last.index).then(|| token.next()))
    }

    pub fn is_edge(self) -> bool {
        self.piece().kind == Kind::Edge
    }

    pub fn is_word(self) -> bool {
        self.piece().kind == Kind::Word
    }

    pub fn is_digits(self) -> bool {
        self.piece().kind == Kind::Digits
    }

    /// Whether it has a leading zero.
    pub fn is_padded(self) -> bool {
        self.width() > 1 && self.text().starts_with('0')
    }

    pub fn is_alphanumeric(self) -> bool {
        self.is_word() || self.is_digits()
    }

    pub fn is_capitalised(self) -> bool {
        self.text().starts_with(char::is_uppercase)
    }

    pub fn is_lowercase(self) -> bool {
        self.text().starts_with(char::is_lowercase)
    }

    pub fn is_capitals(self) -> bool {
        self.is_word() && self.text().chars().all(char::is_uppercase)
    }

    pub fn is_in_equation(self) -> bool {
        self.sentence.is_equation
    }

    pub fn is_day_first(self) -> bool {
        self.sentence.setting.is_day_first
    }

    pub fn is_whole_line(self) -> bool {
        self.sentence.setting.is_whole_line
    }

    pub fn may_be_quoted(self) -> bool {
        self.sentence.opens_quotation
    }

    pub fn is(self, list: &str) -> bool {
        is_listed(list, self.text())
    }

    pub fn is_in_any_case(self, list: &str) -> bool {
        list.split_ascii_whitespace().any(|item| item.eq_ignore_ascii_case(self.text()))
    }

    pub fn touches_next(self) -> bool {
        !self.is_edge() && !self.next().is_edge() && self.piece().range.end == self.next().piece().range.start
    }

    pub fn touches_prev(self) -> bool {
        self.prev().touches_next()
    }

    /// The next token, if no space comes before it.
    pub fn joined(self) -> Option<Self> {
        self.touches_next().then(|| self.next())
    }

    pub fn then(self, list: &str) -> Option<Self> {
        self.joined().filter(|next| next.is(list))
    }

    pub fn then_digits(self) -> Option<Self> {
        self.joined().filter(|next| next.is_digits())
    }

    pub fn then_word(self) -> Option<Self> {
        self.joined().filter(|next| next.is_word())
    }

    /// Whether a letter or digit touches it on the left.
    pub fn is_attached(self) -> bool {
        self.touches_prev() && self.prev().is_alphanumeric()
    }

    /// Whether a letter or digit touches it on the right.
    pub fn runs_on(self) -> bool {
        self.joined().is_some_and(Self::is_alphanumeric)
    }

    /// The full stop that follows it, or else itself.
    pub fn with_stop(self) -> Self {
        self.then(".").unwrap_or(self)
    }

    /// The token before it, looking past the full stop of an abbreviation.
    pub fn prev_past_stop(self) -> Self {
        if self.prev().is(".") { self.prev().prev() } else { self.prev() }
    }

    pub fn say(self, said: impl Into<String>) -> Reading {
        self.say_through(self, said)
    }

    pub fn say_through(self, last: Self, said: impl Into<String>) -> Reading {
        let range = self.piece().range.start..last.piece().range.end;
        Reading { edits: vec![Edit { range, said: said.into() }], last: last.index }
    }

    /// Takes the space before it too, as a comma must.
    pub fn say_closely(self, said: &str) -> Reading {
        let range = self.prev().piece().range.end..self.piece().range.end;
        Reading { edits: vec![Edit { range, said: said.into() }], last: self.index }
    }

    /// Leaves everything up to and including this token as it is.
    pub fn keep(self) -> Reading {
        Reading { edits: Vec::new(), last: self.index }
    }
}
