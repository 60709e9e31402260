//! English without eSpeak: misaki's lexicon, rewritten in eSpeak's conventions.

use std::sync::LazyLock;

use misaki_rs::{G2P, Language};
use unicode_normalization::UnicodeNormalization;

use super::PhonemeError;

const UNKNOWN: char = '❓';
const MARKS: &[char] = &['.', ',', '?', '!', ':', ';'];

/// Spoken forms that the lexicon lacks, as instructions to it.
const ADDITIONS: Rules = &[
    ("et", "[et](/ɛt/)"),
    ("cetera", "[cetera](/sˈɛtəɹə/)"),
    ("Miz", "[Miz](/mˈɪz/)"),
    ("gigahertz", "[gigahertz](/ɡˈɪɡəhˌɜɹts/)"),
];

static AMERICAN: LazyLock<G2P> = LazyLock::new(|| G2P::new(Language::EnglishUS));
static BRITISH: LazyLock<G2P> = LazyLock::new(|| G2P::new(Language::EnglishGB));

/// From misaki's symbols to eSpeak's. At each position the first match wins.
type Rules = &'static [(&'static str, &'static str)];
#[rustfmt::skip]
const SHARED_RULES: Rules = &[
    ("A", "eɪ"), ("I", "aɪ"), ("W", "aʊ"), ("Y", "ɔɪ"), ("O", "oʊ"), ("Q", "əʊ"),
    ("ʤ", "dʒ"), ("ʧ", "tʃ"), ("ᵊ", "ə"), ("T", "ɾ"),
];
#[rustfmt::skip]
const AMERICAN_RULES: Rules = &[
    ("ɜɹ", "ɜː"), ("əɹ", "ɚ"), ("ʔn", "ʔn̩"), ("ˈi", "ˈiː"), ("ˌi", "ˌiː"),
    ("ɑ", "ɑː"), ("ɔ", "ɔː"), ("u", "uː"), ("ɜ", "ɜː"),
];
const BRITISH_RULES: Rules = &[("ɛː", "eə"), ("ɪə", "iə")];

#[derive(Clone, Copy)]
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

pub(super) fn phonemes(accent: Accent, text: &str) -> Result<String, PhonemeError> {
    let (lexicon, rules) = match accent {
        Accent::American => (&*AMERICAN, AMERICAN_RULES),
        Accent::British => (&*BRITISH, BRITISH_RULES),
    };
    let look_up = |text: &str| lexicon.g2p(text).map_err(|error| PhonemeError::Lexicon(error.to_string()));

    let mut spoken = String::new();
    for token in look_up(&plain(text))?.1 {
        match token.phonemes.filter(|phonemes| !phonemes.contains(UNKNOWN)) {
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
    Ok(rewrite(&spoken, rules).split_whitespace().collect::<Vec<_>>().join(" "))
}

/// The lexicon holds unaccented words, and would read `[word](/phonemes/)` as an instruction.
fn plain(text: &str) -> String {
    let is_accent = |c: &char| ('\u{300}'..='\u{36f}').contains(c);
    let text = text.nfkd().filter(|c| !is_accent(c)).map(|c| if matches!(c, '[' | ']') { ' ' } else { c });
    let amend = |word| ADDITIONS.iter().find(|(known, _)| *known == word).map_or(word, |&(_, said)| said);
    let text: String = text.collect();
    let words = text.split_inclusive(|c: char| !c.is_alphabetic());
    let words = words.map(|word| word.split_at(word.trim_end_matches(|c: char| !c.is_alphabetic()).len()));
    words.flat_map(|(word, rest)| [amend(word), rest]).collect()
}

fn rewrite(mut misaki: &str, accent_rules: Rules) -> String {
    let mut espeak = String::new();
    while let Some(c) = misaki.chars().next() {
        let rule = accent_rules.iter().chain(SHARED_RULES).find(|(from, _)| misaki.starts_with(from));
        match (rule, c) {
            (Some((_, to)), _) => espeak.push_str(to),
            (None, '—' | '–') => espeak.push_str("; "),
            (None, c) if c.is_alphabetic() || c == ' ' || MARKS.contains(&c) => espeak.push(c),
            (None, _) => {}
        }
        misaki = &misaki[rule.map_or(c.len_utf8(), |(from, _)| from.len())..];
    }
    espeak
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
    fn an_unknown_word_is_spelled() {
        assert_eq!(phonemes(Accent::British, "bqxv").unwrap(), "bˈiː kjˈuː ˈɛks vˈiː");
    }

    #[test]
    fn odd_text_does_not_panic() {
        let pieces =
            ["a", "I", " ", "'", "’s", ".", "-", "$", "9", "99999999999", "é", "雨", "😀", "th", "/", "٣"];
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let text: String = (0..rng.usize(1..12)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            assert!(!phonemes(Accent::British, &text).unwrap().contains(UNKNOWN), "{text:?}");
        }
    }
}
