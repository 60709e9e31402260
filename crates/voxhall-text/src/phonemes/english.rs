//! The phonemes of the English words that eSpeak and the lexicon would get wrong.

use super::heteronyms::{self, Context};
use super::lexicon::{Accent, Rules, rewrite};
use super::phonetic::Phonetic;

/// Sounds that would be spelled out, with each run of a letter made one. The number is the fewest letters, which
/// keeps `Mr` and `sh` apart from them.
#[rustfmt::skip]
const SOUNDS: [(&str, usize, &str); 9] = [
    ("sh", 3, "ʃʃʃ"), ("m", 3, "ˈʌmm"), ("mhm", 3, "əmhˈʌm"), ("hm", 2, "hˈʌm"), ("br", 3, "bˈɜː"), ("gr", 3, "ɡˈɜː"),
    ("pft", 4, "pft"), ("pst", 4, "pst"), ("z", 3, "zzz"),
];
const ELISIONS: Rules = &[("th'", "ðə"), ("t'", "tə")];
const BRITISH: Rules = &[("oʊ", "əʊ"), ("ɪɹ", "ɪə"), ("ɛɹ", "eə"), ("æ", "a"), ("nˈuː", "njˈuː")];

/// `given`, and those of the words that it does not cover, in order.
pub(super) fn phonetics(text: &str, given: &[Phonetic], accent: Accent) -> Vec<Phonetic> {
    let (mut words, mut ranges, mut start) = (Vec::new(), Vec::new(), 0);
    for run in text.split_inclusive(|c: char| !c.is_alphanumeric() && c != '\'') {
        let with_apostrophes = run.trim_end_matches(|c: char| !c.is_alphanumeric() && c != '\'');
        let is_elided = ELISIONS.iter().any(|(word, _)| word.eq_ignore_ascii_case(with_apostrophes));
        let word = if is_elided { with_apostrophes } else { with_apostrophes.trim_matches('\'') };
        if !word.is_empty() {
            let first = start + run.len() - run.trim_start_matches('\'').len();
            words.push(word.to_lowercase());
            ranges.push(first..first + word.len());
        }
        start += run.len();
        if run.ends_with(['.', ',', ';', ':', '!', '?', '—', '(', ')']) {
            words.push(String::new());
            ranges.push(start..start);
        }
    }
    let mut found = given.to_vec();
    for (at, range) in ranges.into_iter().enumerate() {
        let is_hum = words[at].starts_with("mm") && text[range.end..].starts_with("-hm");
        let phonemes = (is_hum.then_some("əm").or_else(|| sound(&words[at])))
            .or_else(|| ELISIONS.iter().find(|(word, _)| *word == words[at]).map(|(_, phonemes)| *phonemes))
            .or_else(|| heteronyms::phonemes(Context { words: &words, at }));
        let is_free = || !given.iter().any(|own| own.range.start < range.end && range.start < own.range.end);
        if let Some(phonemes) = phonemes.filter(|_| is_free()) {
            let phonemes = rewrite(phonemes, if accent == Accent::British { &[BRITISH] } else { &[] });
            found.push(Phonetic { range, phonemes });
        }
    }
    found.sort_by_key(|phonetic| phonetic.range.start);
    found
}

fn sound(word: &str) -> Option<&'static str> {
    let mut letters = word.as_bytes().to_vec();
    letters.dedup();
    let found = SOUNDS.iter().find(|(sound, least, _)| sound.as_bytes() == letters && word.len() >= *least);
    found.filter(|_| word != "ssh").map(|(.., phonemes)| *phonemes)
}

#[cfg(test)]
mod tests {
    use super::super::{Lexicons, MisakiPhonemizer, Phonemizer, Phonetic};

    /// As Piper and as Kokoro read it.
    fn readings(voice: &str, text: &str, given: &[Phonetic]) -> [String; 2] {
        static LEXICONS: Lexicons = Lexicons::new();
        let piper = Phonemizer::new(voice).unwrap().sentences(text, given).unwrap().join(" ");
        [piper, MisakiPhonemizer::new(voice, &LEXICONS).unwrap().phonemes(text, given).unwrap()]
    }

    #[test]
    fn heteronyms_sounds_and_letters_are_said_as_listed_by_both_families() {
        let lines = include_str!("../../testdata/heteronyms.tsv").lines();
        let (mut wrong, mut wanted) = (Vec::new(), ["", ""]);
        for line in lines.filter(|line| !line.is_empty() && !line.starts_with("# ")) {
            if let Some((piper, kokoro)) = line.split_once('\t') {
                wanted = [piper, kokoro];
                continue;
            }
            for (said, wanted) in readings("en-us", line, &[]).into_iter().zip(wanted) {
                let words = format!(" {} ", said.replace(['.', ',', '?', '!'], ""));
                wrong.extend((!words.contains(&format!(" {wanted} "))).then(|| format!("{line} {said}")));
            }
        }
        assert!(wrong.is_empty(), "{wrong:#?}");
        assert!(
            readings("en", "Tear the bow tie.", &[])
                .iter()
                .zip(["tˈeə ðə bˈəʊ", "tˈɛː ðə bˈQ"])
                .all(|(said, start)| said.starts_with(start))
        );
    }

    #[test]
    fn given_phonemes_take_a_words_place_and_its_neighbours_suit_them() {
        let read = |voice, text: &str, word: &str, phonemes: &str| {
            let start = text.find(word).unwrap();
            readings(voice, text, &[Phonetic { range: start..start + word.len(), phonemes: phonemes.into() }])
        };
        assert_eq!(
            read("en-us", "Hello, Siobhan's boat!", "Siobhan", "ʃɪ'vɔ:n"),
            ["həlˈoʊ, ʃɪvˈɔːnz bˈoʊt!", "həlˈO, ʃɪvˈɔnz bˈOt!"]
        );
        assert_eq!(read("en-us", "The X-ray.", "X", "ˈOks"), ["ðɪ ˈoʊks ɹˈeɪ.", "ði ˈOks ɹˈA."]);
        assert_eq!(read("en-us", "They read.", "read", "red"), ["ðeɪ ɹɛd.", "ðˌA ɹɛd."]);
        for voice in ["es", "fr", "it", "pt-br", "hi"] {
            assert!(
                read(voice, "Hola Shakespeare, amigo.", "Shakespeare", "ˈʃekspiɾ")
                    .iter()
                    .all(|said| said.contains(" ʃˈekspiɾ, ")),
                "{voice}"
            );
        }
    }
}
