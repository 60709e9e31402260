//! English from misaki's lexicon, in its own symbols or rewritten in eSpeak's.

use std::sync::OnceLock;

use misaki_rs::{G2P, Language};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::PhonemeError;

const UNKNOWN: char = '❓';
/// Takes the place of a word that has been guessed, since an instruction holds only for one that the lexicon lacks.
const STAND_IN: &str = "qxzj";
const MARKS: &[char] = &['.', ',', '?', '!', ':', ';'];
const ENCLOSERS: &[char] = &['"', '“', '”', '(', ')', '—'];

/// Spoken forms that the lexicon lacks, as instructions to it.
const ADDITIONS: Rules = &[
    ("et", "[et](/ɛt/)"),
    ("cetera", "[cetera](/sˈɛtəɹə/)"),
    ("Miz", "[Miz](/mˈɪz/)"),
    ("gigahertz", "[gigahertz](/ɡˈɪɡəhˌɜɹts/)"),
];

/// For a machine with no eSpeak NG.
static STAND_BY: Lexicons = Lexicons::new();

/// Each accent's is large. It is read when it is first needed, and freed with this.
#[derive(Default)]
pub struct Lexicons([OnceLock<G2P>; 2]);

impl Lexicons {
    pub const fn new() -> Self {
        Self([OnceLock::new(), OnceLock::new()])
    }

    fn of(&self, accent: Accent) -> &G2P {
        let language = if accent == Accent::American { Language::EnglishUS } else { Language::EnglishGB };
        self.0[accent as usize].get_or_init(|| G2P::new(language))
    }
}

pub(super) type Rules = &'static [(&'static str, &'static str)];
/// From misaki's symbols to eSpeak's.
#[rustfmt::skip]
pub(super) const SHARED_RULES: Rules = &[
    ("A", "eɪ"), ("I", "aɪ"), ("W", "aʊ"), ("Y", "ɔɪ"), ("O", "oʊ"), ("Q", "əʊ"),
    ("ʤ", "dʒ"), ("ʧ", "tʃ"), ("ᵊ", "ə"), ("T", "ɾ"), ("—", "; "), ("–", "; "),
];
#[rustfmt::skip]
const AMERICAN_RULES: Rules = &[
    ("ɜɹ", "ɜː"), ("əɹ", "ɚ"), ("ʔn", "ʔn̩"), ("ˈi", "ˈiː"), ("ˌi", "ˌiː"),
    ("ɑ", "ɑː"), ("ɔ", "ɔː"), ("u", "uː"), ("ɜ", "ɜː"),
];
const BRITISH_RULES: Rules = &[("ɛː", "eə"), ("ɪə", "iə")];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Accent {
    American,
    British,
}

impl Accent {
    /// The accent of an eSpeak voice, if it is English. Plain `en` is British there.
    pub fn of(voice: &str) -> Option<Self> {
        match voice.to_ascii_lowercase().as_str() {
            voice if voice.starts_with("en-us") => Some(Self::American),
            voice if voice == "en" || voice.starts_with("en-") => Some(Self::British),
            _ => None,
        }
    }
}

/// In eSpeak's symbols.
pub(super) fn phonemes(accent: Accent, text: &str) -> Result<String, PhonemeError> {
    let rules = if accent == Accent::American { AMERICAN_RULES } else { BRITISH_RULES };
    let mut espeak = rewrite(&read(&STAND_BY, accent, text, |_| None)?, &[rules, SHARED_RULES]);
    espeak.retain(|c| c.is_alphabetic() || is_combining_mark(c) || c == ' ' || MARKS.contains(&c));
    Ok(espeak.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// In misaki's symbols. A word that both the lexicon and `guess` lack is spelled.
pub(super) fn read(
    lexicons: &Lexicons,
    accent: Accent,
    text: &str,
    guess: impl Fn(&str) -> Option<String>,
) -> Result<String, PhonemeError> {
    let lexicon = lexicons.of(accent);
    let look_up = |text: &str| lexicon.g2p(text).map_err(|error| PhonemeError::Lexicon(error.to_string()));

    let (plain, guessed) = plain(text, &guess);
    let (mut spoken, mut guessed) = (String::new(), guessed.into_iter());
    for token in look_up(&plain)?.1 {
        // The lexicon forgets the instruction if it merges odd punctuation with the stand-in.
        let guessed = token.text.contains(STAND_IN).then(|| guessed.next()).flatten();
        let known = token.phonemes.filter(|phonemes| !phonemes.contains(UNKNOWN));
        match known.or(guessed).or_else(|| guess(&token.text)) {
            Some(phonemes) => spoken.push_str(&phonemes),
            None => {
                for letter in token.text.chars().filter(char::is_ascii_alphanumeric) {
                    spoken.push_str(&look_up(&letter.to_ascii_uppercase().to_string())?.0);
                    spoken.push(' ');
                }
            }
        }
        spoken.push_str(&token.whitespace);
    }
    // The lexicon takes the full stop after a capital for that of an abbreviation.
    if text.ends_with('.') && spoken.trim_end().ends_with(char::is_alphabetic) {
        spoken = spoken.trim_end().to_owned() + ".";
    }
    Ok(spoken)
}

/// The text for the lexicon, which would read `[word](/phonemes/)` as an instruction, and the phonemes of each
/// [`STAND_IN`]. It holds only unaccented words, and without its accent a word may be another, as "résumé" is, so
/// `guess` has the first say on those, with all that is joined to them.
fn plain(text: &str, guess: impl Fn(&str) -> Option<String>) -> (String, Vec<String>) {
    let is_edge = |c: char| c.is_whitespace() || MARKS.contains(&c) || ENCLOSERS.contains(&c);
    let (mut plain, mut guessed) = (String::new(), Vec::new());
    for run in text.nfkc().collect::<String>().replace(['[', ']'], " ").split_inclusive(char::is_whitespace) {
        let word = run.trim_matches(is_edge);
        let is_accented = word.contains(|c: char| c.is_alphabetic() && !c.is_ascii());
        match is_accented.then(|| guess(word)).flatten() {
            Some(phonemes) => {
                plain += &run.replacen(word, &format!("[{STAND_IN}](/{phonemes}/)"), 1);
                guessed.push(phonemes);
            }
            None => plain += &unaccented(run),
        }
    }
    // The lexicon panics at "ing" straight after anything but ASCII, even across the apostrophes that it drops.
    for (at, _) in plain.to_ascii_lowercase().rmatch_indices("ing") {
        if plain[..at].trim_end_matches('\'').ends_with(|c: char| !c.is_ascii()) {
            plain.insert(at, ' ');
        }
    }
    (plain, guessed)
}

fn unaccented(run: &str) -> String {
    let amend = |word: &str| match ADDITIONS.iter().find(|(known, _)| *known == word) {
        Some((_, said)) => (*said).to_owned(),
        None => word.nfd().filter(|&c| !is_combining_mark(c)).collect(),
    };
    let words = run.split_inclusive(|c: char| !c.is_alphabetic());
    let words = words.map(|word| word.split_at(word.trim_end_matches(|c: char| !c.is_alphabetic()).len()));
    words.map(|(word, rest)| amend(word) + rest).collect()
}

/// At each position the first rule that matches wins.
pub(super) fn rewrite(mut text: &str, rules: &[Rules]) -> String {
    let mut result = String::new();
    while !text.is_empty() {
        let first = &text[..text.ceil_char_boundary(1)];
        let (from, to) = rules
            .iter()
            .copied()
            .flatten()
            .copied()
            .find(|(from, _)| text.starts_with(from))
            .unwrap_or((first, first));
        result.push_str(to);
        text = &text[from.len()..];
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected strings are eSpeak's own.
    #[test]
    fn a_spoken_form_that_the_lexicon_lacks_is_not_spelled_out() {
        assert_eq!(phonemes(Accent::American, "et cetera.").unwrap().replace(" .", "."), "ɛt sˈɛtɚə.");
    }

    #[test]
    fn known_words_come_out_as_espeak_writes_them() {
        assert_eq!(phonemes(Accent::American, "Hello, “green” world!").unwrap(), "həlˈoʊ, ɡɹˈiːn wˈɜːld!");
        assert_eq!(phonemes(Accent::British, "Change 9 boats.").unwrap(), "tʃˈeɪndʒ nˈaɪn bˈəʊts.");
    }

    #[test]
    fn a_curly_quote_does_not_split_the_word_after_it() {
        for word in ["King", "Sing", "Bingo", "Ingot"] {
            let read = |text: &str| phonemes(Accent::American, text).unwrap();
            assert_eq!(read(&format!("“{word}”")), read(word));
        }
    }

    #[test]
    fn ing_is_read_after_any_character() {
        for text in ["4—'ing", "dog”'ing", "dog“ing", "dog٣''ing", "dog\u{200b}'ing"] {
            assert!(phonemes(Accent::American, text).unwrap().ends_with('ŋ'), "{text:?}");
        }
    }

    #[test]
    fn the_stand_in_for_an_accented_word_is_never_spoken() {
        let pieces: Vec<_> =
            "Müller|café|Lyer|the|-|/|'s|’|“|”|\"|(|)|—|,|.|?|%|§|_|4| | ".split('|').collect();
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let text: String = (0..rng.usize(1..7)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            let guess = |word: &str| Some(if word.contains(STAND_IN) { "ʒʒ" } else { "ɑ" }.to_owned());
            assert!(!read(&STAND_BY, Accent::American, &text, guess).unwrap().contains("ʒʒ"), "{text:?}");
        }
    }

    #[test]
    fn an_unknown_word_is_spelled() {
        assert_eq!(phonemes(Accent::British, "bqxv").unwrap(), "bˈiː kjˈuː ˈɛks vˈiː");
    }

    #[test]
    fn odd_text_does_not_panic() {
        let pieces = [
            "a",
            "I",
            " ",
            "'",
            "’s",
            ".",
            "-",
            "$",
            "9",
            "99999999999",
            "é",
            "雨",
            "😀",
            "th",
            "ing",
            "“",
            "K",
            "—",
            "ß",
            "/",
            "٣",
        ];
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let text: String = (0..rng.usize(1..12)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            assert!(!phonemes(Accent::British, &text).unwrap().contains(UNKNOWN), "{text:?}");
        }
    }
}
