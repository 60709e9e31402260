//! Splits text of any length into pieces that a model can speak in one breath.

/// The longest segment, in characters. Models trained on single sentences drift beyond this.
const MAX_CHARS: usize = 300;
/// A clause mark closer to the start than this would leave a fragment too short to sound natural.
const MIN_CLAUSE_CHARS: usize = 60;

const SENTENCE_MARKS: &[char] = &['.', '?', '!', '।', '॥', '؟', '۔', '։', '።'];
const CLAUSE_MARKS: &[char] = &[',', ';', ':', '—', '–', '…', '،', '؛'];
/// Marks of scripts that put no space after them.
const WIDE_SENTENCE_MARKS: &[char] = &['。', '？', '！'];
const WIDE_CLAUSE_MARKS: &[char] = &['，', '、', '；', '：'];
const CLOSERS: &[char] = &['"', '\'', '”', '’', '»', ')', ']', '」', '』', '）'];
const TITLES: &[&str] = &["Dr", "Jr", "Mr", "Mrs", "Ms", "Mt", "Prof", "Sr", "St", "vs"];

/// What follows a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    /// The rest of an overlong sentence.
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
}

impl Segment {
    /// False for scraps such as `...` or a lone emoji.
    pub fn has_words(&self) -> bool {
        self.text.chars().any(char::is_alphanumeric)
    }
}

/// Yields segments lazily, so the first is ready at once however long the text is.
pub struct Segmenter {
    text: String,
    position: usize,
}

impl Segmenter {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), position: 0 }
    }
}

impl Iterator for Segmenter {
    type Item = Segment;

    fn next(&mut self) -> Option<Segment> {
        let rest = self.text[self.position..].trim_start_matches(is_blank);
        if rest.is_empty() {
            return None;
        }
        let (len, is_whole) = first_cut(rest);
        let (piece, after) = rest.split_at(len);
        let next = after.trim_start_matches(is_blank);
        let boundary = match after {
            _ if next.is_empty() => Boundary::End,
            _ if starts_with_empty_line(after) => Boundary::Paragraph,
            _ if is_whole => Boundary::Sentence,
            _ => Boundary::Continuation,
        };
        let words: Vec<_> = piece.split(is_blank).filter(|word| !word.is_empty()).collect();
        self.position = self.text.len() - next.len();
        Some(Segment { text: words.join(" "), boundary })
    }
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || c.is_control() || c == '\u{feff}'
}

fn starts_with_empty_line(text: &str) -> bool {
    let blanks = text.chars().take_while(|&c| is_blank(c));
    blanks.filter(|&c| c == '\n').nth(1).is_some()
}

/// The length in bytes of the first segment, and whether it ends a sentence.
fn first_cut(text: &str) -> (usize, bool) {
    let (mut last_clause, mut last_word) = (None, None);
    for (count, (at, c)) in text.char_indices().enumerate() {
        if count == MAX_CHARS {
            return (last_clause.or(last_word).unwrap_or(at), false);
        }
        let (before, after) = text.split_at(at);
        let mark = before.trim_end_matches(CLOSERS);
        let is_break = if is_blank(c) {
            !before.ends_with(is_blank)
        } else {
            let follows_wide_mark = mark.ends_with(WIDE_SENTENCE_MARKS) || mark.ends_with(WIDE_CLAUSE_MARKS);
            follows_wide_mark && !CLOSERS.contains(&c) && !WIDE_SENTENCE_MARKS.contains(&c)
        };
        if !is_break {
            continue;
        }
        if ends_sentence(mark, after) || starts_with_empty_line(after) {
            return (at, true);
        }
        if count >= MIN_CLAUSE_CHARS && (mark.ends_with(CLAUSE_MARKS) || mark.ends_with(WIDE_CLAUSE_MARKS)) {
            last_clause = Some(at);
        }
        last_word = Some(at);
    }
    (text.len(), true)
}

fn ends_sentence(before: &str, after: &str) -> bool {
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
        assert_eq!(segments.len(), 3);
        assert!(segments.iter().all(|segment| segment.text.ends_with("train,")));
        assert_eq!(segments[0].boundary, Boundary::Continuation);
    }

    #[test]
    fn no_text_is_lost_and_no_segment_is_overlong() {
        let pieces = ["a", "Word", " ", "\n", ".", "?", ",", "。", "”", "é", "😀", "\0", "Dr", "3"];
        let visible = |text: &str| text.replace(is_blank, "");
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..300 {
            let variety = rng.usize(1..=pieces.len());
            let text: String = (0..rng.usize(0..900)).map(|_| pieces[rng.usize(..variety)]).collect();
            let segments = texts(&text);
            assert_eq!(visible(&segments.concat()), visible(&text));
            assert!(segments.iter().all(|segment| (1..=MAX_CHARS).contains(&segment.chars().count())));
        }
    }
}
