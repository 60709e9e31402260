//! Puts phonemes that are known beforehand in place of those that a word would be given.

use std::ops::Range;

use unicode_normalization::UnicodeNormalization;

use super::PhonemeError;
use super::lexicon::{Rules, rewrite};

/// Real words, so that a lexicon has them. Each pair affects its neighbours alike: the first is for phonemes that
/// start with a consonant, and the second for a vowel, as `the` and `a` must know.
const STAND_INS: [[&str; 2]; 2] = [["topic", "tonic"], ["optic", "attic"]];
const VOWELS: &str = "aeiouyæøœɐɑɒɔəɘɚɛɜɝɞɤɨɪɯɵɶʉʊʌʏᵊᵻAIOQWY";
/// How people type IPA, and the marks of it that no model has.
#[rustfmt::skip]
const TYPED: Rules = &[
    ("'", "ˈ"), ("’", "ˈ"), (",", "ˌ"), (":", "ː"), ("g", "ɡ"), (".", ""), ("\u{361}", ""), ("‿", ""), ("(", ""), (")", ""),
];
/// As dictionaries of English write it.
const DICTIONARY: Rules = &[("eɪ", "eɪ"), ("eə", "eə"), ("e", "ɛ"), ("r", "ɹ"), ("ɝ", "ɜː"), ("ɫ", "l")];

/// How some of a text is to be said.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Phonetic {
    /// In bytes.
    pub range: Range<usize>,
    /// In IPA, or in Kokoro's symbols.
    pub phonemes: String,
}

/// Whether it has a symbol that no word or path would.
pub(crate) fn is_ipa(text: &str) -> bool {
    text.contains(|c| ('\u{250}'..='\u{2ff}').contains(&c) || "æðŋθᵊᵻ".contains(c))
}

/// Reads `text` with the phonetics, which are in order and apart. `translate` gives the reader's own symbols for IPA.
///
/// A reader does not say which of its sounds came from which word. So it reads the text twice, with other words
/// standing in each time, and the words that differ are the places to fill.
pub(super) fn read_with(
    text: &str,
    phonetics: &[Phonetic],
    is_english: bool,
    read: impl Fn(&str) -> Result<String, PhonemeError>,
    translate: impl Fn(&str) -> String,
) -> Result<String, PhonemeError> {
    if phonetics.is_empty() {
        return read(text);
    }
    let (mut versions, mut fillings, mut done) = ([String::new(), String::new()], Vec::new(), 0);
    for Phonetic { range, phonemes } in phonetics {
        let mut phonemes = tidied(phonemes, is_english);
        let is_possessive = is_english
            && text[range.end..].starts_with("'s")
            && !text[range.end + 2..].starts_with(char::is_alphabetic);
        if is_possessive {
            phonemes += possessive(&phonemes);
        }
        let starts_with_vowel = phonemes.trim_start_matches(['ˈ', 'ˌ']).starts_with(|c| VOWELS.contains(c));
        let between = text.get(done..range.start).unwrap_or_default().trim_matches('-');
        done = range.end + if is_possessive { 2 } else { 0 };
        let space = if text[done..].starts_with(|c: char| c.is_alphanumeric() || "-/'".contains(c)) {
            " "
        } else {
            ""
        };
        for (version, word) in versions.iter_mut().zip(STAND_INS[usize::from(starts_with_vowel)]) {
            version.extend([between, " ", word, space]);
        }
        fillings.push(translate(&phonemes));
    }
    let [one, other] = versions.map(|version| read(&(version + text[done..].trim_start_matches('-'))));
    filled(&one?, &other?, fillings).map_or_else(|| read(text), Ok)
}

/// `None` if the two readings do not differ in just one word for each filling.
fn filled(one: &str, other: &str, fillings: Vec<String>) -> Option<String> {
    let is_sound = |c: char| c.is_alphabetic() || unicode_normalization::char::is_combining_mark(c);
    let (mut others, mut fillings) = (other.split_inclusive(|c| !is_sound(c)), fillings.into_iter());
    let mut result = String::new();
    for word in one.split_inclusive(|c| !is_sound(c)) {
        if word == others.next()? {
            result += word;
        } else {
            result.extend([&fillings.next()?, word.trim_start_matches(is_sound)]);
        }
    }
    fillings.next().is_none().then_some(result)
}

/// With each stress mark just before its vowel, where the models were taught it, and not before its syllable.
fn tidied(phonemes: &str, is_english: bool) -> String {
    let rules: &[Rules] = if is_english { &[TYPED, DICTIONARY] } else { &[TYPED] };
    let (mut tidied, mut stress) = (String::new(), None);
    for c in rewrite(phonemes.trim(), rules).nfd() {
        if ['ˈ', 'ˌ'].contains(&c) {
            stress = Some(c);
        } else {
            tidied.extend(stress.take_if(|_| VOWELS.contains(c)).into_iter().chain([c]));
        }
    }
    tidied
}

fn possessive(phonemes: &str) -> &'static str {
    match phonemes.chars().next_back().unwrap_or_default() {
        's' | 'z' | 'ʃ' | 'ʒ' | 'ʧ' | 'ʤ' => "ɪz",
        'p' | 't' | 'k' | 'f' | 'θ' => "s",
        _ => "z",
    }
}
