//! Text to phonemes in misaki's symbols, which Kokoro was trained on. They have one letter for each diphthong
//! and affricate.

use super::lexicon::{self, Accent, Lexicons, Rules, rewrite};
use super::{PhonemeError, Phonemizer, Phonetic, espeak_sentences, read_known};

/// From eSpeak's symbols. At each position the first match wins.
#[rustfmt::skip]
const JOINED: Rules = &[
    ("aɪ", "I"), ("aʊ", "W"), ("eɪ", "A"), ("oʊ", "O"), ("əʊ", "Q"), ("ɔɪ", "Y"), ("dʒ", "ʤ"), ("tʃ", "ʧ"),
    ("c\u{327}", "ç"), ("-", ""),
];
const ITALIAN: Rules = &[("ts", "ʦ"), ("dz", "ʣ"), ("ss", "S"), ("W", "aʊ")];
/// The lexicon has none of the sounds on the left.
#[rustfmt::skip]
const ENGLISH: Rules = &[
    ("ʔˌn\u{329}", "tn"), ("ʔn\u{329}", "tn"), ("n\u{329}", "ᵊn"), ("l\u{329}", "ᵊl"), ("m\u{329}", "ᵊm"), ("ʔ", "t"),
    ("ɾ", "T"), ("ɚ", "əɹ"), ("ɐ", "ə"), ("r", "ɹ"), ("x", "k"), ("ç", "k"), ("ɬ", "l"), ("e", "A"), ("o", "ɔ"),
    ("ʲo", "jɔ"), ("ʲə", "jə"), ("ʲ", ""), ("\u{303}", ""),
];
const AMERICAN: Rules = &[("ɜːɹ", "ɜɹ"), ("ɜː", "ɜɹ"), ("ɪə", "iə"), ("ː", "")];
const BRITISH: Rules = &[("eə", "ɛː"), ("iə", "ɪə")];
const LOST_MARKS: [(char, &str); 3] = [('…', "… "), ('।', ". "), ('॥', ". ")];

pub struct MisakiPhonemizer<'a> {
    /// eSpeak's.
    voice: String,
    lexicons: &'a Lexicons,
}

impl<'a> MisakiPhonemizer<'a> {
    /// For the language of an eSpeak NG voice, such as `en-us`. English needs that library only for the words that
    /// its lexicon lacks, and without it spells them.
    pub fn new(voice: &str, lexicons: &'a Lexicons) -> Result<Self, PhonemeError> {
        if Accent::of(voice).is_none() {
            Phonemizer::new(voice)?;
        }
        Ok(Self { voice: voice.to_owned(), lexicons })
    }

    pub fn phonemes(&self, text: &str, given: &[Phonetic]) -> Result<String, PhonemeError> {
        let translate = |phonemes: &str| rewrite(&rewrite(phonemes, &[JOINED]), self.rules());
        read_known(text, given, Accent::of(&self.voice), |text| self.read(text), translate)
    }

    /// From eSpeak's symbols once they are joined.
    fn rules(&self) -> &'static [Rules] {
        match Accent::of(&self.voice) {
            Some(Accent::American) => &[AMERICAN, ENGLISH],
            Some(Accent::British) => &[BRITISH, ENGLISH],
            None if self.voice == "it" => &[ITALIAN],
            None => &[],
        }
    }

    fn read(&self, text: &str) -> Result<String, PhonemeError> {
        let guess = |text: &str| Ok(rewrite(&self.espeak(text)?, self.rules()));
        let phonemes = match Accent::of(&self.voice) {
            Some(accent) => {
                lexicon::read(self.lexicons, accent, &super::guard::tame(text), |word| guess(word).ok())?
            }
            None => guess(text)?,
        };
        Ok(phonemes.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    /// eSpeak's clauses keep only the marks that Piper has, so the text is read up to each of the others.
    fn espeak(&self, text: &str) -> Result<String, PhonemeError> {
        let mut phonemes = String::new();
        for part in text.replace("...", "…").split_inclusive(LOST_MARKS.map(|(mark, _)| mark)) {
            let lost = LOST_MARKS.iter().find_map(|&(mark, said)| Some((part.strip_suffix(mark)?, said)));
            let (words, mark) = lost.unwrap_or((part, ""));
            phonemes += &(rewrite(&espeak_sentences(&self.voice, words)?.join(" "), &[JOINED]) + mark);
        }
        Ok(phonemes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(voice: &str, text: &str) -> String {
        static LEXICONS: Lexicons = Lexicons::new();
        MisakiPhonemizer::new(voice, &LEXICONS).unwrap().phonemes(text, &[]).unwrap()
    }

    #[test]
    fn english_comes_from_the_lexicon_and_its_unknown_words_from_espeak() {
        assert_eq!(read("en-us", "Hello, world! Better change boats."), "həlˈO, wˈɜɹld! bˈɛTəɹ ʧˈAnʤ bˈOts.");
        assert_eq!(read("en", "Change boats?"), "ʧˈAnʤ bˈQts?");
        assert_eq!(read("en-us", "A blurchoid."), "ɐ blˈɜɹʧYd.");
        assert!(
            read("en-us", "It is passé.").contains("sˈA") && read("en-us", "Go with plan B.").ends_with("i.")
        );
        assert!(read("en-us", "They were Straußing.").ends_with("ɪŋ."));
        assert!(read("en-us", "It is José's.").ends_with("Az."));
        assert!(read("en-us", "Well…").ends_with("..."));
        assert!(!read("en-us", "[a](/ʒʒʒ/)").contains("ʒʒʒ"));
    }

    #[test]
    fn other_languages_come_from_espeak_with_their_affricates_joined() {
        assert_eq!(read("es", "Mucho gusto, amigo."), "mˈuʧo ɣˈusto, amˈiɣo.");
        assert_eq!(read("it", "Grazie!"), "ɡrˈaʦje!");
        assert!(read("es", "Bueno...").ends_with('…') && read("hi", "नमस्ते।").ends_with('.'));
        assert_eq!(read("es", "«Bueno…» dijo ella."), "bwˈeno… dˈixo ˈeʎa.");
        assert!(!read("it", "Causa.").contains('W'));
        assert!(read("fr", "Bonjour.").contains("ɔ\u{303}"));
    }
}
