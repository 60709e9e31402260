//! Takes out what nobody would read aloud, as the text arrives.
//!
//! What is left has one character between words: a space, [`LINE`] or [`PARAGRAPH`].

mod ahead;
mod characters;
mod code;
mod figures;
mod formulas;
pub(crate) mod hyphens;
mod lines;
mod links;
mod marks;
pub(crate) mod openings;
mod phonetics;
mod pronunciations;
mod scripts;
pub(crate) mod style;
mod tags;

use std::borrow::Cow;
use std::cell::Cell;
use std::ops::Range;

pub(crate) use ahead::Ahead;
use characters::{Kind, is_line_end};
pub(crate) use code::guarded;
use lines::Line;
pub(crate) use phonetics::Respelling;
pub(crate) use scripts::script;
pub(crate) use tags::Control;
pub use tags::{TagError, voices_named};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::traced::Traced;
pub use pronunciations::{PronunciationError, Pronunciations};
pub use style::{Style, Tags};

pub(crate) const LINE: char = '\n';
pub(crate) const PARAGRAPH: char = '\u{2029}';
/// In characters: the longest link, comment or HTML tag.
const MAX_ADDRESS: usize = 2048;
const MAX_BLANKS: usize = 16;

/// What stands between two visible characters. The greatest counts.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Gap {
    #[default]
    None,
    Space,
    Line,
    Paragraph,
    /// Nothing more follows.
    End,
}

/// What some of the text comes to, and the rest of the text.
type Step<'a> = (Effect<'a>, Ahead<'a>);

enum Effect<'a> {
    Text(Cow<'a, str>),
    /// The written form of a pronunciation, with its marks.
    Verbatim,
    Nothing,
    /// The start of so many characters in which a tag is only words.
    Literal(usize),
    /// The stars that are now open.
    Emphasis(usize),
    /// A hole, after which a formula is open or not.
    Formula(bool),
    /// Whether a model's reasoning is now open.
    Reasoning(bool),
    Numeral(u32),
    Gap(Gap),
    /// Something has been taken out, which parts words but leaves no space before punctuation.
    Hole,
    /// A comma, if words follow on this line.
    Separator,
    /// A hyphen and a line's end within a word.
    Rejoin,
    /// A silent `[`.
    Bracket,
    /// The start of words whose phonemes these are.
    Phonemes(&'a str),
    /// The end of such words, with their phonemes unless those came first.
    PhonemesEnd(Option<&'a str>),
    /// A silent `<`, whose `>` will be silent too.
    Angle,
    NewLine {
        gap: Gap,
        kind: lines::Kind,
        is_fence: bool,
    },
    Control(Result<Control, TagError>, Gap),
}

#[derive(Clone, Default)]
pub(crate) struct Cleaner {
    pub cleaned: Traced,
    /// It is added to `cleaned` when something visible follows.
    pub gap: Gap,
    /// Nothing more is read until this has been taken.
    pub control: Option<Result<Control, TagError>>,
    /// In order, until they are taken.
    pub respellings: Vec<Respelling>,
    /// Where the latest label or `<phoneme>` started, and the phonemes that it gave.
    label: (usize, String),
    /// The characters read so far, and the last of them.
    offset: usize,
    previous: char,
    has_begun: bool,
    line: Line,
    has_hole: bool,
    has_separator: bool,
    /// Whether the latest `[` started a word.
    is_in_label: bool,
    is_in_angles: bool,
    is_in_formula: bool,
    is_fenced: bool,
    is_reasoning: bool,
    has_spoken: bool,
    /// The offset at which the latest code span ends.
    literal_end: usize,
    emphasis: usize,
    /// The latest Roman numeral to start a line.
    numeral: u32,
}

/// All of a text, without its controls.
pub(crate) fn whole(mut text: &str, style: &Style) -> Traced {
    let mut cleaner = Cleaner::default();
    while !text.is_empty() {
        text = &text[cleaner.read(text, true, usize::MAX, style)..];
        cleaner.control = None;
    }
    cleaner.cleaned
}

impl Cleaner {
    /// Reads until `cleaned` has `wanted` bytes, a control comes, or `text` does not yet show what comes next.
    /// Gives the bytes read.
    pub fn read(&mut self, text: &str, is_complete: bool, wanted: usize, style: &Style) -> usize {
        let mut done = 0;
        while done < text.len() && self.cleaned.text.len() < wanted && self.control.is_none() {
            let ran_out = Cell::new(false);
            let rest = Ahead::new(&text[done..], &ran_out);
            let (effect, end) = self.step(rest, style);
            if ran_out.get() && !is_complete {
                break;
            }
            self.apply(effect, rest.up_to(end), style);
            done += rest.up_to(end).len();
        }
        done
    }

    fn step<'a>(&self, text: Ahead<'a>, style: &Style) -> Step<'a> {
        let (c, after) = (text.first().unwrap_or_default(), text.after_first());
        if self.is_reasoning {
            let end = text.strip("</think>");
            return (Effect::Reasoning(end.is_none()), end.unwrap_or(after));
        }
        if !self.has_begun || is_line_end(c) {
            let next = if self.has_begun { text.strip("\r\n").unwrap_or(after) } else { text };
            let start = lines::start(next, &self.line);
            let gap = if c == PARAGRAPH { Gap::Paragraph } else { self.line.ending(&start) };
            // What goes on from a wrapped item is still that item.
            let kind =
                if gap < Gap::Line && start.kind == lines::Kind::Prose { self.line.kind } else { start.kind };
            let is_fence = code::is_fence(next);
            return (
                Effect::NewLine { gap, kind, is_fence },
                if style.as_written { next } else { start.text },
            );
        }
        // Where controls count must not depend on the style, since `voices_named` knows none.
        if !self.is_literal() {
            if let Some((control, end)) = tags::control(text) {
                return (Effect::Control(control, gap_at(end)), end);
            }
            let literal = |end| Effect::Literal(text.up_to(end).chars().count());
            if c == '`' && !self.previous.is_ascii_alphanumeric() {
                let (start, end) = code::span(text);
                return (literal(end.unwrap_or(start)), start);
            }
            // Later in a text the tag may be only spoken of, and all that follows would be lost.
            if !self.has_spoken
                && let Some(end) = text.strip("<think>")
            {
                return (Effect::Reasoning(true), end);
            }
            if let Some(end) = tags::unseen(text, self.line.expects_noun()) {
                return if style.as_written { (literal(end), after) } else { (Effect::Hole, end) };
            }
        }
        let marked = if style.as_written { None } else { self.marked(c, text, style) };
        marked.unwrap_or((Effect::Text(text.up_to(after).into()), after))
    }

    fn marked<'a>(&self, c: char, text: Ahead<'a>, style: &Style) -> Option<Step<'a>> {
        if let Some(end) = self.listed(text, style) {
            return Some((Effect::Verbatim, end));
        }
        let is_english = style.language.as_deref() == Some("en");
        match c {
            '<' if self.is_literal() || code::is_guarded(text) => code::angle(text),
            '<' => (self.picture(text).map(|end| (Effect::Hole, end)))
                .or_else(|| phonetics::element(text))
                .or_else(|| scripts::element(text, self.previous))
                .or_else(|| {
                    tags::markup(text, self.previous.is_whitespace(), self.line.expects_noun(), style.tags)
                }),
            '>' if self.is_in_angles || self.previous == '>' && self.has_hole => {
                Some((Effect::Hole, text.after_first()))
            }
            '_' | '\u{a0}' | '\u{2009}' | '\u{202f}' => {
                self.digit_groups(c, text, is_english).or_else(|| self.mark(c, text, style.tags))
            }
            'I' | 'V' | 'X' | 'i' | 'v' | 'x' if !self.is_literal() => self.numeral(text),
            _ => self.mark(c, text, style.tags),
        }
    }

    fn is_literal(&self) -> bool {
        self.is_fenced || self.offset < self.literal_end
    }

    /// What follows a pronunciation's written form that cleaning would spoil, such as `A*` or an emoji.
    fn listed<'a>(&self, text: Ahead<'a>, style: &Style) -> Option<Ahead<'a>> {
        let len = style.pronunciations.iter().filter_map(|list| list.marked_len(text.chars())).max()?;
        let end = text.skip(len, |_| true);
        let (written, is_in_word) = (text.up_to(end), |c: char| c.is_ascii_alphanumeric());
        let is_part = is_in_word(self.previous) && written.starts_with(|c: char| c.is_ascii())
            || written.ends_with(|c: char| c.is_ascii()) && end.starts_with(is_in_word)
            // The star of `*A*` is no part of `A*`.
            || written.ends_with('*') && self.emphasis > 0 && end.up_to(end.skip(3, |c| c == '*')).len() < self.emphasis;
        (!is_part).then_some(end)
    }

    fn apply(&mut self, effect: Effect, written: &str, style: &Style) {
        let origin = self.offset..self.offset + written.chars().count();
        let mut last = written.chars().next_back().unwrap_or(' ');
        self.is_in_angles &= last != '>';
        match effect {
            Effect::Text(text) => text.chars().for_each(|c| self.character(c, &origin, style)),
            Effect::Verbatim => written.chars().for_each(|c| match c.is_whitespace() {
                true => self.gap = self.gap.max(Gap::Space),
                false => self.visible(c, &origin),
            }),
            Effect::Nothing => {}
            Effect::Literal(len) => {
                self.literal_end = origin.start + len;
                if style.as_written {
                    written.chars().for_each(|c| self.visible(c, &origin));
                }
            }
            Effect::Emphasis(len) => self.emphasis = len,
            Effect::Formula(is_open) => (self.has_hole, self.is_in_formula) = (true, is_open),
            Effect::Reasoning(is_open) => self.is_reasoning = is_open,
            Effect::Numeral(number) => {
                self.numeral = number;
                number.to_string().chars().for_each(|c| self.visible(c, &origin));
            }
            Effect::Gap(gap) => self.gap = self.gap.max(gap),
            Effect::Rejoin => (self.line, last) = (Line::of(self.line.kind), self.previous),
            Effect::Hole => self.has_hole = true,
            Effect::Separator => self.has_separator = true,
            Effect::Phonemes(phonemes) => self.label = (origin.end, phonemes.to_owned()),
            Effect::PhonemesEnd(phonemes) => self.respell(phonemes, origin.start),
            Effect::Bracket => {
                self.label = (origin.end, String::new());
                self.is_in_label = !self.previous.is_ascii_alphanumeric() && self.previous != ']';
                self.has_hole |= !self.is_in_label || self.previous.is_alphanumeric();
            }
            Effect::Angle => (self.has_hole, self.is_in_angles) = (true, true),
            Effect::NewLine { gap, kind, is_fence } => {
                self.is_fenced ^= is_fence;
                if gap >= Gap::Line {
                    (self.emphasis, self.is_in_formula) = (0, false);
                }
                (self.gap, self.line, self.has_begun, last) = (self.gap.max(gap), Line::of(kind), true, ' ');
            }
            Effect::Control(control, gap) => {
                (self.control, self.gap, self.has_separator) = (Some(control), self.gap.max(gap), false);
            }
        }
        (self.offset, self.previous) = (origin.end, last);
    }

    fn character(&mut self, c: char, origin: &Range<usize>, style: &Style) {
        match characters::kind(c, self.previous) {
            Kind::Space => self.gap = self.gap.max(Gap::Space),
            Kind::Invisible if c.is_control() || c == '\u{feff}' || !style.as_written => {}
            _ if style.as_written => self.visible(c, origin),
            Kind::Picture => self.has_hole = true,
            Kind::Variant => c.nfkc().for_each(|c| self.visible(c, origin)),
            _ if ['’', 'ʼ'].contains(&c)
                && (self.previous.is_alphabetic() || is_combining_mark(self.previous)) =>
            {
                self.visible('\'', origin)
            }
            _ if ['‐', '‑'].contains(&c) => self.visible('-', origin),
            _ => self.visible(c, origin),
        }
    }

    fn visible(&mut self, c: char, origin: &Range<usize>) {
        let (mut gap, here) = (std::mem::take(&mut self.gap), origin.start..origin.start);
        let (has_hole, has_separator) =
            (std::mem::take(&mut self.has_hole), std::mem::take(&mut self.has_separator));
        if (has_hole || has_separator) && gap <= Gap::Space {
            gap = if ".,;:!?)”…。，！？".contains(c) { Gap::None } else { Gap::Space };
        }
        let is_unmarked = self.line.last.is_some_and(|last| !".,;:!?".contains(last));
        if has_separator && gap == Gap::Space && is_unmarked {
            self.cleaned.push(',', here.clone());
        }
        match gap {
            Gap::None => {}
            Gap::Space => self.cleaned.push(' ', here),
            Gap::Line => self.cleaned.push(LINE, here),
            Gap::Paragraph | Gap::End => self.cleaned.push(PARAGRAPH, here),
        }
        self.line.add(c, gap != Gap::None);
        self.has_spoken = true;
        self.cleaned.push(c, origin.clone());
    }
}

/// A tag at the end of a paragraph, or of the text, must not hide that end from the words before it.
fn gap_at(text: Ahead) -> Gap {
    let end = text.skip(MAX_BLANKS, char::is_whitespace);
    match (text.up_to(end).matches('\n').count(), end.first()) {
        (_, None) => Gap::End,
        (2.., _) => Gap::Paragraph,
        _ => Gap::None,
    }
}
