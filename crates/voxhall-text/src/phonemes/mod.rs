//! Text to phonemes, in the IPA that eSpeak NG writes and Piper voices were trained on.

mod clause;
mod espeak;
mod lexicon;

use std::sync::Once;

use unicode_normalization::UnicodeNormalization;

use espeak::Espeak;
use lexicon::Accent;

const INSTALL_HINT: &str = "install it with `sudo apt install espeak-ng` or `brew install espeak-ng`";

#[derive(Debug, thiserror::Error)]
pub enum PhonemeError {
    #[error("the language {language:?} needs eSpeak NG, which did not load ({cause}); {INSTALL_HINT}")]
    EspeakMissing { language: String, cause: String },
    #[error("this version of eSpeak NG has no voice named {0:?}")]
    UnknownVoice(String),
    #[error("the built-in English lexicon failed: {0}")]
    Lexicon(String),
}

pub struct Phonemizer(Source);

enum Source {
    Espeak { library: &'static Espeak, voice: String },
    Lexicon(Accent),
}

impl Phonemizer {
    /// A phonemizer for an eSpeak NG voice, such as `en-us`. Without that library, English falls back
    /// on a built-in lexicon.
    pub fn new(voice: &str) -> Result<Self, PhonemeError> {
        match (Espeak::shared(), Accent::of(voice)) {
            (Ok(library), _) => {
                library.clauses(voice, "")?;
                Ok(Self(Source::Espeak { library, voice: voice.to_owned() }))
            }
            (Err(cause), Some(accent)) => {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| {
                    tracing::warn!(
                        "eSpeak NG did not load ({cause}), so English comes from the built-in lexicon, \
                         which spells out the words it lacks; {INSTALL_HINT}"
                    );
                });
                Ok(Self(Source::Lexicon(accent)))
            }
            (Err(cause), None) => {
                Err(PhonemeError::EspeakMissing { language: voice.to_owned(), cause: cause.to_owned() })
            }
        }
    }

    /// The phonemes of each sentence, decomposed so that each character is one symbol.
    pub fn sentences(&self, text: &str) -> Result<Vec<String>, PhonemeError> {
        // eSpeak takes some control characters as commands.
        let text = text.replace(char::is_control, " ");
        let sentences = match &self.0 {
            Source::Espeak { library, voice } => clause::join(library.clauses(voice, &text)?),
            Source::Lexicon(accent) => vec![lexicon::phonemes(*accent, &text)?],
        };
        let spoken = sentences.iter().filter(|sentence| sentence.chars().any(char::is_alphabetic));
        Ok(spoken.map(|sentence| sentence.nfd().collect()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn espeak(voice: &str, text: &str) -> Vec<String> {
        Espeak::shared().expect("the tests need eSpeak NG: run `make test`");
        Phonemizer::new(voice).unwrap().sentences(text).unwrap()
    }

    /// `tools/record_goldens.py` writes the file from `piper-tts`.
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
    fn an_unknown_voice_is_named() {
        let error = Phonemizer::new("zz-nowhere").err().unwrap();
        assert!(error.to_string().contains("zz-nowhere"));
    }
}
