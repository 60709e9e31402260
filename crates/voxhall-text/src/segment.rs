//! Splits text of any length into pieces that a model can speak in one breath.

use crate::Word;

/// The longest segment, in characters. Models trained on single sentences drift beyond this.
const MAX_CHARS: usize = 300;
/// A clause mark closer to the start than this would leave a fragment too short to sound natural.
const MIN_CLAUSE_CHARS: usize = 40;
/// A text's opening clause is spoken by itself only if its sentence goes on for this long.
const MIN_REST_CHARS: usize = 16;

/// The most bytes in a `[tag]` that is kept whole. It is less than any chunk.
const MAX_TAG_BYTES: usize = 80;
/// Starts a mark such as `<|speaker:1|>`, which belongs with the words after it.
const TURN_MARK: &str = "<|";

const SENTENCE_MARKS: &[char] = &['.', '?', '!', '।', '॥', '؟', '۔', '։', '።'];
const CLAUSE_MARKS: &[char] = &[',', ';', ':', '—', '–', '…', '،', '؛'];
/// Marks of scripts that put no space after them.
const WIDE_SENTENCE_MARKS: &[char] = &['。', '？', '！'];
const WIDE_CLAUSE_MARKS: &[char] = &['，', '、', '；', '：'];
pub(crate) const CLOSERS: &[char] = &['"', '\'', '”', '’', '»', ')', ']', '」', '』', '）'];
const TITLES: &[&str] = &["Dr", "Jr", "Mr", "Mrs", "Ms", "Mt", "Prof", "Sr", "St", "vs"];

/// What follows a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    /// The rest of the sentence.
    Continuation,
    Sentence,
    Paragraph,
    End,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Single-spaced, and free of control characters.
    pub text: String,
    pub boundary: Boundary,
    /// As it was written, and the characters before it.
    source: String,
    offset: usize,
}

impl Segment {
    /// One for each word of `text`, with its place in the text that was segmented.
    pub fn words(&self) -> Vec<Word> {
        crate::words(&self.source, self.offset)
    }

    /// False for scraps such as `...` or a lone emoji.
    pub fn has_words(&self) -> bool {
        self.text.chars().any(char::is_alphanumeric)
    }
}

/// Yields segments lazily, so the first is ready at once however long the text is.
///
/// While it is open, more text may follow, and it yields only segments that no such text could change. So that
/// speech need not wait for the end of a long first sentence, that is cut at its first clause, open or not.
pub struct Segmenter {
    text: String,
    position: usize,
    /// The characters before `position`, with those that have been dropped.
    offset: usize,
    is_open: bool,
    /// Set while the text so far is to be taken as ending a sentence.
    is_settled: bool,
    is_first: bool,
    /// The most bytes in a segment, in place of [`MAX_CHARS`].
    chunk: Option<usize>,
    joins_sentences: bool,
}

/// Where a text's first segment ends, in bytes.
struct Cut {
    len: usize,
    ends_sentence: bool,
    /// More text cannot move the cut once anything visible stands here or later.
    decided_at: usize,
}

impl Segmenter {
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            position: 0,
            offset: 0,
            is_open: false,
            is_settled: false,
            is_first: true,
            chunk: None,
            joins_sentences: false,
        }
    }

    /// No segment has more than `bytes`, which must be at least 100. Unless the text is open, the whole sentences
    /// of a paragraph are joined up to that. With `starts_short`, the first segment is as it would have been.
    pub fn in_chunks(self, bytes: usize, starts_short: bool) -> Self {
        Self { chunk: Some(bytes), joins_sentences: !self.is_open, is_first: starts_short, ..self }
    }

    pub fn open(text: impl Into<String>) -> Self {
        Self { is_open: true, ..Self::new(text) }
    }

    pub fn push(&mut self, text: &str) {
        self.text.drain(..std::mem::take(&mut self.position));
        self.text.push_str(text);
        self.is_settled &= text.is_empty();
    }

    /// Takes the text so far as complete, if it ends a sentence beyond reasonable doubt.
    pub fn settle(&mut self) {
        let words = self.text.trim_end_matches(is_blank);
        let mark = words.trim_end_matches(CLOSERS);
        // With nothing after it, a full stop may be that of `$3.50` or `e.g.`.
        let follows_word = |stem: &str| stem.chars().rev().take(2).filter(|c| c.is_alphabetic()).count() == 2;
        let may_go_on = self.text.strip_suffix('.').is_some_and(|stem| !follows_word(stem));
        let is_in_tag =
            words.rsplit_once('[').is_some_and(|(_, tag)| tag.len() < MAX_TAG_BYTES && !tag.contains(']'));
        self.is_settled = !may_go_on && !is_in_tag && ends_sentence(mark, "");
    }

    pub fn close(&mut self) {
        self.is_open = false;
    }

    /// Whether `next` would give a segment now.
    pub fn is_ready(&self) -> bool {
        let rest = self.rest();
        let is_decided =
            || !rest[first_cut(rest, self.is_first, self.chunk).decided_at..].chars().all(is_blank);
        !rest.is_empty() && (!self.is_open || self.is_settled || is_decided())
    }

    pub fn is_finished(&self) -> bool {
        !self.is_open && self.rest().is_empty()
    }

    /// The first cut, moved on past each whole sentence that may join the segment.
    fn cut(&self, text: &str) -> Cut {
        let mut cut = first_cut(text, self.is_first, self.chunk);
        let room =
            self.chunk.filter(|_| self.joins_sentences && !self.is_first && cut.ends_sentence).unwrap_or(0);
        while cut.len < room.min(text.len()) && !starts_with_empty_line(&text[cut.len..]) {
            let next = text[cut.len..].trim_start_matches(is_blank);
            let Cut { len, ends_sentence, .. } = first_cut(next, false, self.chunk);
            let end = text.len() - next.len() + len;
            if !ends_sentence || end > room || next.starts_with(TURN_MARK) {
                break;
            }
            cut.len = end;
        }
        cut
    }

    fn rest(&self) -> &str {
        self.text[self.position..].trim_start_matches(is_blank)
    }
}

impl Iterator for Segmenter {
    type Item = Segment;

    fn next(&mut self) -> Option<Segment> {
        let rest = self.is_ready().then(|| self.rest())?;
        let Cut { len, ends_sentence, .. } = self.cut(rest);
        let (piece, after) = rest.split_at(len);
        let next = after.trim_start_matches(is_blank);
        let boundary = match after {
            _ if next.is_empty() && !self.is_open => Boundary::End,
            _ if starts_with_empty_line(after) => Boundary::Paragraph,
            _ if ends_sentence => Boundary::Sentence,
            _ => Boundary::Continuation,
        };
        let words: Vec<_> = piece.split(is_blank).filter(|word| !word.is_empty()).collect();
        let offset_of =
            |tail: &str| self.offset + self.text[self.position..self.text.len() - tail.len()].chars().count();
        let segment =
            Segment { text: words.join(" "), boundary, source: piece.to_owned(), offset: offset_of(rest) };
        (self.offset, self.position, self.is_first) = (offset_of(next), self.text.len() - next.len(), false);
        Some(segment)
    }
}

pub(crate) fn is_blank(c: char) -> bool {
    c.is_whitespace() || c.is_control() || c == '\u{feff}'
}

fn starts_with_empty_line(text: &str) -> bool {
    let blanks = text.chars().take_while(|&c| is_blank(c));
    blanks.filter(|&c| c == '\n').nth(1).is_some()
}

fn first_cut(text: &str, is_first: bool, chunk: Option<usize>) -> Cut {
    let (mut last_clause, mut last_word, mut limit) = (None, None, chunk.map_or(MAX_CHARS, |_| usize::MAX));
    // The latest `[tag]`, and how far ahead anything has been looked for.
    let (mut tag, mut horizon) = (0..0, 0);
    for (count, (at, c)) in text.char_indices().enumerate() {
        if count == limit || !is_blank(c) && chunk.is_some_and(|bytes| at + c.len_utf8() > bytes) {
            let anywhere = if tag.contains(&at) { tag.start } else { at };
            return Cut {
                len: last_clause.or(last_word).unwrap_or(anywhere),
                ends_sentence: false,
                decided_at: horizon.max(at),
            };
        }
        let (before, after) = text.split_at(at);
        if tag.contains(&at) {
            continue;
        }
        if c == '[' {
            let mut ahead = after.char_indices().skip(1);
            let stop = ahead.find(|&(len, c)| len >= MAX_TAG_BYTES || matches!(c, '[' | ']' | '\n'));
            horizon = horizon.max(stop.map_or(text.len(), |(len, _)| at + len));
            if let Some((len, ']')) = stop {
                tag = at..at + len + 1;
            }
        }
        let mark = before.trim_end_matches(CLOSERS);
        let is_break = if is_blank(c) {
            !before.ends_with(is_blank)
        } else if after.starts_with(TURN_MARK) {
            at > 0 && !before.ends_with(is_blank)
        } else {
            let follows_wide_mark = mark.ends_with(WIDE_SENTENCE_MARKS) || mark.ends_with(WIDE_CLAUSE_MARKS);
            follows_wide_mark && !CLOSERS.contains(&c) && !WIDE_SENTENCE_MARKS.contains(&c)
        };
        // A speaker's mark belongs with the words after it.
        if !is_break || before.ends_with("|>") && !after.starts_with(TURN_MARK) {
            continue;
        }
        // A tag such as `<laugh>` belongs with the words before it.
        let next = after.trim_start_matches(is_blank);
        let is_tagged = next.starts_with('<') && !next.starts_with(TURN_MARK);
        if next.starts_with('<') {
            horizon = horizon.max(text.len() - next.len() + 1);
        }
        if ends_sentence(mark, after) && !is_tagged || starts_with_empty_line(after) {
            return Cut { len: at, ends_sentence: true, decided_at: horizon.max(at) };
        }
        if count >= MIN_CLAUSE_CHARS && (mark.ends_with(CLAUSE_MARKS) || mark.ends_with(WIDE_CLAUSE_MARKS)) {
            last_clause = Some(at);
            if is_first {
                limit = limit.min(count + MIN_REST_CHARS);
            }
        }
        last_word = Some(at);
    }
    Cut { len: text.len(), ends_sentence: true, decided_at: text.len() }
}

pub(crate) fn ends_sentence(before: &str, after: &str) -> bool {
    let Some(stem) = before.strip_suffix('.') else {
        return before.ends_with(SENTENCE_MARKS) || before.ends_with(WIDE_SENTENCE_MARKS);
    };
    let word = stem.rsplit(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
    let is_initial = word.chars().count() == 1 && word != "I" && word.starts_with(char::is_uppercase);
    let runs_on = after.trim_start_matches(is_blank).starts_with(char::is_lowercase);
    !(is_initial || runs_on || TITLES.contains(&word))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(text: &str) -> Vec<String> {
        Segmenter::new(text).map(|segment| segment.text).collect()
    }

    #[test]
    fn splits_at_sentence_ends_only() {
        assert_eq!(
            texts("Dr. Vale paid $3.50, e.g. in coins. \"Why?\" J. Doe asked!"),
            ["Dr. Vale paid $3.50, e.g. in coins.", "\"Why?\"", "J. Doe asked!"]
        );
        assert_eq!(texts("<|speaker:1|>\n\nHello."), ["<|speaker:1|> Hello."]);
        assert_eq!(texts("Funny! <laugh>"), ["Funny! <laugh>"]);
        assert_eq!(texts("雨停了。「走吧！」好吗？"), ["雨停了。", "「走吧！」", "好吗？"]);
    }

    #[test]
    fn an_empty_line_ends_a_paragraph_and_a_wrapped_line_does_not() {
        let segments: Vec<_> = Segmenter::new("Title\r\n\r\nOne\nline. Two\0\u{1}words.\n\n").collect();
        let found: Vec<_> =
            segments.iter().map(|segment| (segment.text.as_str(), segment.boundary)).collect();
        assert_eq!(
            found,
            [
                ("Title", Boundary::Paragraph),
                ("One line.", Boundary::Sentence),
                ("Two words.", Boundary::End)
            ]
        );
    }

    #[test]
    fn a_run_on_sentence_is_cut_at_clause_marks_before_words() {
        let segments: Vec<_> = Segmenter::new("we waited for the slow train, ".repeat(25)).collect();
        assert_eq!(segments.len(), 4);
        assert!(segments.iter().all(|segment| segment.text.ends_with("train,")));
        assert_eq!(segments[0].boundary, Boundary::Continuation);
    }

    #[test]
    fn only_a_long_opening_clause_with_more_to_come_is_spoken_by_itself() {
        let (clause, rest) = ("Well, when the last of the boats had come in,", "we went home to bed.");
        let sentence = format!("{clause} {rest}");
        assert_eq!(texts(&format!("{sentence} {sentence}")), [clause, rest, &sentence]);
        assert_eq!(texts(&format!("{clause} we left.")).len(), 1);
        assert_eq!(Segmenter::open(format!("{clause} we went home to b")).next().unwrap().text, clause);
    }

    #[test]
    fn text_in_any_pieces_gives_the_segments_of_the_whole() {
        let pieces = ["a", "Word", " ", "\n", ".", "?", ",", "。", "”", "é", "Dr", "3", "[", "<", "|", "]"];
        let mut rng = fastrand::Rng::with_seed(8);
        for _ in 0..400 {
            let variety = rng.usize(1..=pieces.len());
            let parts: Vec<_> = (0..rng.usize(0..400)).map(|_| pieces[rng.usize(..variety)]).collect();
            let (mut segmenter, mut found) = (Segmenter::open(""), Vec::new());
            for part in &parts {
                segmenter.push(part);
                found.extend(segmenter.by_ref());
            }
            segmenter.close();
            found.extend(segmenter.by_ref());
            assert!(segmenter.is_finished());
            assert_eq!(found, Segmenter::new(parts.concat()).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_speaker_starts_a_segment_and_a_tag_is_never_cut() {
        assert_eq!(
            texts("Hi. <|speaker:1|>Yes?<|speaker:0|>No."),
            ["Hi.", "<|speaker:1|>Yes?", "<|speaker:0|>No."]
        );
        assert_eq!(
            texts("[Sighs. Then, loudly] Go. [Open. End"),
            ["[Sighs. Then, loudly] Go.", "[Open.", "End"]
        );
        for start in ["word ".repeat(58), "语".repeat(290)] {
            assert_eq!(texts(&format!("{start}[in a low voice] on")), [start.trim(), "[in a low voice] on"]);
        }
        let mut open = Segmenter::open("[Sighs. Then stops.");
        open.settle();
        assert!(!open.is_ready());
    }

    #[test]
    fn whole_sentences_are_joined_up_to_a_chunk() {
        let lengths = |segmenter: Segmenter| segmenter.map(|segment| segment.text.len()).collect::<Vec<_>>();
        let text = "Four and twenty blackbirds sang. ".repeat(7);
        assert_eq!(lengths(Segmenter::new(&text).in_chunks(100, false)), [98, 98, 32]);
        assert_eq!(lengths(Segmenter::new(&text).in_chunks(100, true)), [32, 98, 98]);
        let mut dictated = Segmenter::open(&text).in_chunks(100, false);
        dictated.close();
        assert_eq!(lengths(dictated), [32; 7]);
        let chunks = |text: &str, bytes| lengths(Segmenter::new(text).in_chunks(bytes, false));
        assert_eq!(chunks("One. Two.\n\nSix. <|speaker:1|>Ten. Go.", 100), [9, 4, 21]);
        assert_eq!(chunks(&"语".repeat(70), 100), [99, 99, 12]);
        assert_eq!(chunks(&"word ".repeat(100), 1000), [499]);
    }

    #[test]
    fn a_pause_lets_out_only_what_is_surely_a_sentence() {
        let after_pause = |text| {
            let mut segmenter = Segmenter::open(text);
            assert!(!segmenter.is_ready());
            segmenter.settle();
            segmenter.next().is_some()
        };
        assert_eq!(["It is.", "Is it?", "好。", "\"Go.\""].map(after_pause), [true; 4]);
        assert_eq!(["It costs $3.", "Ask Dr. ", "And then ", " "].map(after_pause), [false; 4]);
    }

    #[test]
    fn no_text_is_lost_and_no_segment_is_overlong() {
        let pieces =
            ["a", "Word", " ", "\n", ".", "?", ",", "。", "”", "é", "😀", "\0", "Dr", "3", "[", "]", "<|"];
        let visible = |text: &str| text.replace(is_blank, "");
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..300 {
            let variety = rng.usize(1..=pieces.len());
            let text: String = (0..rng.usize(0..900)).map(|_| pieces[rng.usize(..variety)]).collect();
            let segments = texts(&text);
            assert_eq!(visible(&segments.concat()), visible(&text));
            assert!(segments.iter().all(|segment| (1..=MAX_CHARS).contains(&segment.chars().count())));
            let chunks: Vec<_> =
                Segmenter::new(&text).in_chunks(100, rng.bool()).map(|chunk| chunk.text).collect();
            assert_eq!(visible(&chunks.concat()), visible(&text));
            assert!(chunks.iter().all(|chunk| (1..=100).contains(&chunk.len())));
        }
    }
}
