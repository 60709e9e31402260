//! Turns text of any length into pieces that a model can speak in one breath.
//!
//! The text is cleaned, cut into sentences, rewritten as it is said, and cut again if that made it too long.

mod cut;
mod phonetics;
mod rewrite;
mod stops;
#[cfg(test)]
mod tests;
mod tiny;
mod unreadable;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use cut::{Cut, Cutter, GAPS, MAX_CHARS};
pub(crate) use stops::ends_sentence;
pub use unreadable::words_to_read;

use crate::clean::style::MAX_TAG_BYTES;
use crate::clean::{Cleaner, Control, Gap, LINE, PARAGRAPH};
use crate::traced::Traced;
use crate::{Phonetic, Style, TagError, Word, word_ranges};

const SPEAKER_MARK: &str = "<|speaker:";

/// What follows a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Boundary {
    /// The rest of the sentence.
    Continuation,
    Sentence,
    /// The next item of a list, or row of a table.
    Line,
    Paragraph,
    End,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Piece {
    Speech(Segment),
    Silence(Duration),
    /// Who speaks from here on. `None` is whoever began.
    Voice(Option<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    /// What is said. It is single-spaced, has a letter or digit, and is free of control characters.
    pub text: String,
    pub boundary: Boundary,
    /// What it was made from, in characters of the whole text.
    pub span: Range<usize>,
    /// Whether it has directions for the model.
    pub has_tags: bool,
    /// The phonemes that were given for some of `text`, in order and apart.
    pub phonetics: Vec<Phonetic>,
    /// The span of each word.
    spans: Vec<Range<usize>>,
    /// Its sentence as it was written, and the characters before that.
    source: Arc<[char]>,
    offset: usize,
}

impl Segment {
    /// For each word of `text`, the written word that it came from. So `$15` comes twice.
    pub fn words(&self) -> Vec<Word> {
        let word =
            |span: &Range<usize>| Word { text: self.source_of(span), span: span.clone(), time: 0.0..0.0 };
        self.spans.iter().map(word).collect()
    }

    /// Whether it opens with a speaker's mark.
    pub fn starts_turn(&self) -> bool {
        self.text.starts_with(SPEAKER_MARK)
    }

    /// The mark of whoever is speaking at its end, if it has any.
    pub fn last_turn_mark(&self) -> Option<&str> {
        self.text[self.text.rfind(SPEAKER_MARK).filter(|_| self.has_tags)?..].split_inclusive('>').next()
    }

    /// As it was written, but single-spaced.
    pub fn written(&self) -> String {
        let source = self.source_of(&self.span);
        source.split(crate::words::is_blank).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    }

    fn source_of(&self, span: &Range<usize>) -> String {
        self.source[span.start - self.offset..span.end - self.offset].iter().collect()
    }
}

/// Yields pieces lazily, so the first is ready at once however long the text is.
///
/// While it is open, more text may follow, and it yields only pieces that no such text could change. So that
/// speech need not wait for the end of a long first sentence, that is cut at its first clause, open or not.
#[derive(Default)]
pub struct Segmenter {
    style: Style,
    text: String,
    /// Bytes of `text`: those that are in no future segment, and those that have been cleaned.
    spent: usize,
    read: usize,
    /// The characters before `spent`, with those that have been dropped.
    offset: usize,
    cleaner: Cleaner,
    /// The bytes of the cleaned text that are in segments.
    cut: usize,
    /// The character at which the latest sentence ends.
    said_to: usize,
    ready: VecDeque<Segment>,
    is_open: bool,
    /// Whether the text has paused, and whether it was then found to end a sentence.
    is_paused: bool,
    is_settled: bool,
    /// Whether it has paused elsewhere. A sentence then does not wait to learn whether the next is tiny.
    is_stalled: bool,
    /// Set when nothing could be given, until something changes.
    is_starved: bool,
    starts_short: bool,
    chunk: Option<usize>,
    joins_sentences: bool,
    joins_tiny: bool,
    was_english: bool,
}

impl Segmenter {
    pub fn new(text: impl Into<String>, style: Style) -> Self {
        Self { text: text.into(), style, starts_short: true, ..Self::default() }
    }

    pub fn open(text: impl Into<String>, style: Style) -> Self {
        Self { is_open: true, ..Self::new(text, style) }
    }

    /// The first sentence is not cut at a clause, however long it is.
    pub fn starting_whole(self) -> Self {
        Self { starts_short: false, ..self }
    }

    /// No segment has more than `bytes`, which must be at least 100. Unless the text is open, the whole sentences
    /// of a paragraph are joined up to that. With `starts_short`, the first segment is as it would have been.
    pub fn in_chunks(self, bytes: usize, starts_short: bool) -> Self {
        Self { chunk: Some(bytes), joins_sentences: !self.is_open, starts_short, ..self }
    }

    /// From here on, a sentence of a word or two is joined to the next on its line, or else to the one before.
    pub fn join_tiny_sentences(&mut self, joins: bool) {
        self.joins_tiny = joins;
    }

    /// Call this straight after a [`Piece::Voice`], for a voice that reads otherwise.
    pub fn restyle(&mut self, style: Style) {
        self.style = style;
    }

    pub fn push(&mut self, text: &str) {
        // Not at every push, which would move a long backlog over and over.
        if self.spent > self.text.len() / 2 {
            self.text.drain(..self.spent);
            self.read -= std::mem::take(&mut self.spent);
        }
        if !text.is_empty() {
            self.text.push_str(text);
            (self.is_paused, self.is_settled, self.is_starved) = (false, false, false);
            self.is_stalled = false;
        }
    }

    /// Takes the text so far as complete, if it ends a sentence beyond reasonable doubt.
    pub fn settle(&mut self) {
        (self.is_paused, self.is_starved) = (true, false);
    }

    pub fn close(&mut self) {
        (self.is_open, self.is_starved) = (false, false);
    }

    /// Whether `next` is worth calling. This does no work on the text.
    pub fn may_be_ready(&self) -> bool {
        !self.is_starved && !self.is_finished()
    }

    pub fn is_finished(&self) -> bool {
        !self.is_open && self.ready.is_empty() && self.rest().is_empty() && self.is_all_read()
    }

    fn is_all_read(&self) -> bool {
        self.read == self.text.len() && self.cleaner.control.is_none()
    }

    fn rest(&self) -> &str {
        self.cleaner.cleaned.text[self.cut..].trim_start_matches(GAPS)
    }

    fn cutter(&self) -> Cutter<'_> {
        let language = self.style.language.as_deref().unwrap_or_default();
        Cutter { starts_short: self.starts_short, chunk: self.chunk, joins_tiny: self.joins_tiny, language }
    }

    /// Keeps enough cleaned text in hand to decide any cut.
    fn clean_ahead(&mut self) {
        let enough = 2 * self.chunk.unwrap_or(2 * MAX_CHARS) + 2 * MAX_TAG_BYTES;
        if self.rest().len() < enough {
            if self.cut > enough {
                self.cleaner.cleaned.forget(std::mem::take(&mut self.cut));
            }
            let (unread, wanted) = (&self.text[self.read..], self.cut + enough + PARAGRAPH.len_utf8());
            self.read += self.cleaner.read(unread, !self.is_open, wanted, &self.style);
        }
    }

    /// Reads the last few marks as if nothing could follow, and keeps that reading if it ends a sentence.
    fn try_to_settle(&mut self) -> bool {
        let (unread, mut cleaner) = (&self.text[self.read..], self.cleaner.clone());
        if unread.contains(char::is_alphanumeric) && !unread.trim_end().ends_with('>') {
            return false;
        }
        let read = cleaner.read(unread, true, usize::MAX, &self.style);
        if cleaner.gap == Gap::End {
            cleaner.gap = Gap::Space;
        }
        let rest = cleaner.cleaned.text[self.cut..].trim_start_matches(GAPS);
        // With nothing after it, a full stop may be that of `$3.50` or `e.g.`.
        let follows_word = |stem: &str| stem.chars().rev().take(2).filter(|c| c.is_alphabetic()).count() == 2;
        let may_go_on =
            self.text.strip_suffix('.').is_some_and(|stem| !follows_word(stem) && !stem.ends_with(".."));
        let is_in_tag =
            rest.rsplit_once('[').is_some_and(|(_, tag)| tag.len() < MAX_TAG_BYTES && !tag.contains(']'));
        self.is_settled = cleaner.control.is_some()
            || !may_go_on
                && !is_in_tag
                && (cleaner.gap == Gap::Paragraph || ends_sentence(rest, "", self.cutter().language));
        if self.is_settled {
            (self.cleaner, self.read) = (cleaner, self.read + read);
        }
        self.is_settled
    }

    /// The bytes of the next sentence in the cleaned text, once they are certain.
    fn next_sentence(&self) -> Option<(Range<usize>, Boundary)> {
        let (rest, cutter, is_at_control) = (self.rest(), self.cutter(), self.cleaner.control.is_some());
        let may_grow = self.is_open && !self.is_settled && !is_at_control;
        let is_certain = |cut: &Cut| !rest.is_empty() && (cut.decided_at < rest.len() || !may_grow);
        let plain = if self.joins_sentences { cutter.joined(rest) } else { cutter.first(rest) };
        let mut cuts =
            std::iter::once(cutter.with_tiny_rest(rest, plain)).chain(self.is_stalled.then_some(plain));
        let Cut { len, ends_sentence: is_whole, .. } = cuts.find(is_certain)?;
        let boundary = match (rest[len..].chars().next(), self.cleaner.gap) {
            (None, Gap::End) => Boundary::End,
            (None, _) if !self.is_open && !is_at_control => Boundary::End,
            (Some(PARAGRAPH), _) | (None, Gap::Paragraph) => Boundary::Paragraph,
            (Some(LINE), _) | (None, Gap::Line) => Boundary::Line,
            (None, _) if !ends_sentence(rest, "", cutter.language) => Boundary::Continuation,
            _ if is_whole => Boundary::Sentence,
            _ => Boundary::Continuation,
        };
        let start = self.cleaner.cleaned.text.len() - rest.len();
        Some((start..start + len, boundary))
    }

    fn add_segments(&mut self, bytes: Range<usize>, boundary: Boundary) {
        let (cleaned, span) =
            (self.cleaner.cleaned.part(bytes.clone()), self.cleaner.cleaned.origin(bytes.clone()));
        let mut sentence = Traced::default();
        for (at, c) in cleaned.text.char_indices() {
            sentence.push(if GAPS.contains(&c) { ' ' } else { c }, cleaned.origin(at..at + 1));
        }
        let starts_line =
            self.said_to == 0 || self.cleaner.cleaned.text[..bytes.start].ends_with([LINE, PARAGRAPH]);
        let is_whole_line = starts_line && !matches!(boundary, Boundary::Sentence | Boundary::Continuation);
        let (said, listed) = rewrite::rewrite(&sentence, &self.style, is_whole_line, &mut self.was_english);
        let (phonetics, source) = (self.phonetics(&said, &span, listed), self.source(&span));
        let (cutter, before) = (Cutter { starts_short: false, ..self.cutter() }, self.ready.len());
        let (mut rest, mut segments) = (said.text.as_str(), Vec::new());
        while !rest.is_empty() {
            let fits = cutter.fits(rest);
            let (start, len) =
                (said.text.len() - rest.len(), if fits { rest.len() } else { cutter.joined(rest).len });
            let (text, origin) =
                (&rest[..len], |at: Range<usize>| said.origin(start + at.start..start + at.end));
            rest = rest[len..].trim_start();
            segments.extend(text.contains(char::is_alphanumeric).then(|| Segment {
                text: text.to_owned(),
                boundary: if rest.is_empty() { boundary } else { Boundary::Continuation },
                span: origin(0..len),
                has_tags: !self.style.tags.find(text).is_empty(),
                phonetics: phonetics::within(&phonetics, start..start + len),
                spans: united(word_ranges(text).into_iter().map(origin).collect()),
                source: source.clone(),
                offset: span.start,
            }));
        }
        self.ready.extend(segments);
        (self.cut, self.starts_short) = (bytes.end, self.starts_short && self.ready.len() == before);
    }

    /// Spans are asked for in order, so what comes before this one is spent.
    fn source(&mut self, span: &Range<usize>) -> Arc<[char]> {
        let skipped = self.text[self.spent..].chars().take(span.start - self.offset);
        (self.spent, self.offset) = (self.spent + skipped.map(char::len_utf8).sum::<usize>(), span.start);
        self.text[self.spent..].chars().take(span.len()).collect()
    }
}

/// Spans that overlap all become their union.
fn united(mut spans: Vec<Range<usize>>) -> Vec<Range<usize>> {
    for group in spans.chunk_by_mut(|span, next| next.start < span.end) {
        group.fill(group[0].start..group[group.len() - 1].end);
    }
    spans
}

impl Iterator for Segmenter {
    type Item = Result<Piece, TagError>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() {
            self.clean_ahead();
            if let Some((bytes, boundary)) = self.next_sentence() {
                self.add_segments(bytes, boundary);
            } else if let Some(control) = self.cleaner.control.take() {
                self.is_settled = false;
                return Some(control.map(|control| match control {
                    Control::Silence(length) => Piece::Silence(length),
                    Control::Voice(name) => Piece::Voice(name),
                }));
            } else if self.is_open && std::mem::take(&mut self.is_paused) {
                self.is_stalled = !self.try_to_settle();
            } else {
                self.is_starved = true;
                return None;
            }
        }
        self.ready.pop_front().map(Piece::Speech).map(Ok)
    }
}
