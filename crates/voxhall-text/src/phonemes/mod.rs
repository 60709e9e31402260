//! Text to phonemes, in the IPA that eSpeak NG writes and Piper voices were trained on.

mod clause;
mod english;
mod espeak;
mod guard;
mod heteronyms;
mod lexicon;
mod misaki;
mod phonetic;
mod worker;

use std::sync::Once;

use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use lexicon::Accent;
pub use lexicon::Lexicons;
pub use misaki::MisakiPhonemizer;
pub use phonetic::Phonetic;
pub(crate) use phonetic::is_ipa;
pub use worker::{isolate_espeak, start_espeak, use_own_espeak};

const INSTALL_HINT: &str = "install it with `sudo apt install espeak-ng` or `brew install espeak-ng`";

#[derive(Debug, Deserialize, Serialize, thiserror::Error)]
#[non_exhaustive]
pub enum PhonemeError {
    #[error("the language {language:?} needs eSpeak NG, which did not load ({cause}); {INSTALL_HINT}")]
    EspeakMissing { language: String, cause: String },
    #[error("this version of eSpeak NG has no voice named {0:?}")]
    UnknownVoice(String),
    #[error("eSpeak NG could not read the text: {0}")]
    EspeakFailed(String),
    #[error("the built-in English lexicon failed: {0}")]
    Lexicon(String),
}

pub struct Phonemizer(Source);

enum Source {
    Espeak { voice: String },
    Lexicon(Accent),
}

impl Phonemizer {
    /// A phonemizer for an eSpeak NG voice, such as `en-us`. Without that library, English falls back
    /// on a built-in lexicon.
    pub fn new(voice: &str) -> Result<Self, PhonemeError> {
        // Some versions' default Mandarin reads its own pinyin as English.
        let probe = if ["cmn", "zh"].contains(&voice) { "你" } else { "" };
        match (worker::clauses(voice, probe), Accent::of(voice)) {
            (Ok(clauses), _) => {
                let misreads = clauses.iter().any(|clause| clause.phonemes.contains("(en)"));
                let voice = if misreads { "cmn-latn-pinyin" } else { voice };
                Ok(Self(Source::Espeak { voice: voice.to_owned() }))
            }
            (Err(PhonemeError::EspeakMissing { cause, .. }), Some(accent)) => {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| {
                    tracing::warn!(
                        "eSpeak NG did not load ({cause}), so English comes from the built-in lexicon, \
                         which spells out the words it lacks; {INSTALL_HINT}"
                    );
                });
                Ok(Self(Source::Lexicon(accent)))
            }
            (Err(error), _) => Err(error),
        }
    }

    /// The phonemes of each sentence, decomposed so that each character is one symbol.
    pub fn sentences(&self, text: &str, given: &[Phonetic]) -> Result<Vec<String>, PhonemeError> {
        let read = |text: &str| match &self.0 {
            Source::Espeak { voice } => Ok(espeak_sentences(voice, text)?.join("\n")),
            Source::Lexicon(accent) => {
                Ok(spoken(&[lexicon::phonemes(*accent, &guard::tame(text))?]).concat())
            }
        };
        let accent = match &self.0 {
            Source::Espeak { voice } => Accent::of(voice),
            Source::Lexicon(accent) => Some(*accent),
        };
        let translate = |phonemes: &str| lexicon::rewrite(phonemes, &[lexicon::SHARED_RULES]);
        Ok(read_known(text, given, accent, read, translate)?.lines().map(str::to_owned).collect())
    }
}

/// With the given phonetics and, in English, those that the context settles.
fn read_known(
    text: &str,
    given: &[Phonetic],
    accent: Option<Accent>,
    read: impl Fn(&str) -> Result<String, PhonemeError>,
    translate: impl Fn(&str) -> String,
) -> Result<String, PhonemeError> {
    let known = accent.map_or_else(|| given.to_vec(), |accent| english::phonetics(text, given, accent));
    phonetic::read_with(text, &known, accent.is_some(), read, translate)
}

fn espeak_sentences(voice: &str, text: &str) -> Result<Vec<String>, PhonemeError> {
    Ok(spoken(&clause::join(guard::whole_clauses(&guard::tame(text), &|text| worker::clauses(voice, text))?)))
}

/// Those that have a sound, decomposed.
fn spoken(sentences: &[String]) -> Vec<String> {
    let spoken = sentences.iter().filter(|sentence| sentence.chars().any(char::is_alphabetic));
    spoken.map(|sentence| sentence.nfd().collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn espeak(voice: &str, text: &str) -> Vec<String> {
        espeak::Espeak::shared().expect("the tests need eSpeak NG: run `make test`");
        Phonemizer::new(voice).unwrap().sentences(text, &[]).unwrap()
    }

    /// `tools/goldens/piper.py` writes the file from `piper-tts`.
    #[test]
    fn phonemes_equal_piper_tts() {
        let cases: Vec<_> = include_str!("piper_tts.tsv").lines().collect();
        assert!(cases.len() > 20);
        for case in cases {
            let fields: Vec<_> = case.split('\t').collect();
            assert_eq!(espeak(fields[0], fields[1]), fields[2..], "{case}");
        }
    }

    #[test]
    fn one_callers_text_never_reaches_the_next() {
        let alone = espeak("en-us", "Good morning.");
        for earlier in
            ["It is fine..", "Wait...", "a, b", "No.\"", "What?!", "x.y.", "(", "5.", "\u{1}50S hi"]
        {
            espeak("en-us", earlier);
            assert_eq!(espeak("en-us", "Good morning."), alone, "after {earlier:?}");
        }
    }

    #[test]
    fn text_that_overruns_espeaks_buffers_is_spoken_to_the_end() {
        for (piece, count) in [
            ("a.", 140),
            ("a .", 90),
            ("é.", 140),
            ("0001.", 58),
            ("777777777 ", 28),
            ("w", 280),
            ("😀", 280),
        ] {
            let spoken = espeak("en-us", &format!("{} banana", piece.repeat(count))).concat();
            assert!(spoken.ends_with("bɐnˈænə"), "{piece}: {spoken}");
        }
    }

    #[test]
    fn faults_of_older_espeak_versions_are_mended() {
        assert_eq!(espeak("de", "kurz"), ["kˈʊɐts"]);
        assert!(espeak("cmn", "你好")[0].contains('χ'));
    }

    #[test]
    fn an_unknown_voice_is_named() {
        let error = Phonemizer::new("zz-nowhere").err().unwrap();
        assert!(error.to_string().contains("zz-nowhere"));
    }
}
