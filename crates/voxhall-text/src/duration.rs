//! How long a text can take to say, which tells when a model has run away or given up.

/// Nobody says more than ten words, or twenty syllables, a second.
const FASTEST_WORD: f64 = 0.1;
const FASTEST_SYLLABLE: f64 = 0.05;
/// In seconds. About twice the usual pace, with no pauses.
const BRISK_LETTER: f64 = 0.035;
const BRISK_SYLLABLE: f64 = 0.08;
/// Slow speech, with its pauses, takes this many times as long as the usual.
const SLOWNESS: f64 = 3.0;
/// For the silence around even the shortest text.
const MARGIN: f64 = 2.0;

/// Bounds in seconds, wide enough for any honest reading.
#[derive(Clone, Copy, Debug)]
pub struct SpeakingTime {
    pub shortest: f64,
    /// A tighter bound, for a take whose model has not said that it is done.
    pub brisk: f64,
    /// No bound, but an estimate.
    pub usual: f64,
    pub longest: f64,
}

impl SpeakingTime {
    pub fn of(text: &str) -> Self {
        let is_word = |word: &&str| word.chars().any(|c| c.is_alphanumeric() && !is_syllable(c));
        // A tag such as `[in a low voice]` may take no time at all.
        let said: Vec<_> = text
            .split(['[', '<'])
            .map(|part| part.split_once([']', '>']).map_or(part, |(_, rest)| rest))
            .collect();
        let words = said.iter().flat_map(|part| part.split_whitespace()).filter(is_word).count();
        let syllables = said.iter().flat_map(|part| part.chars()).filter(|&c| is_syllable(c)).count();
        let is_letter = |&c: &char| c.is_alphanumeric() && !is_syllable(c);
        let letters = said.iter().flat_map(|part| part.chars()).filter(is_letter).count();
        let fastest = words as f64 * FASTEST_WORD + syllables as f64 * FASTEST_SYLLABLE;
        let usual = text.chars().map(usual_seconds).sum();
        Self {
            shortest: (fastest - FASTEST_WORD).max(0.0),
            brisk: letters as f64 * BRISK_LETTER + syllables as f64 * BRISK_SYLLABLE,
            usual,
            longest: MARGIN + SLOWNESS * usual,
        }
    }
}

/// Kana, Chinese characters and Hangul.
pub(crate) fn is_syllable(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{20000}'..='\u{3ffff}')
}

fn usual_seconds(c: char) -> f64 {
    match c {
        _ if is_syllable(c) => 0.23,
        // "Seven hundred and".
        _ if c.is_numeric() => 0.3,
        // May be spelled out.
        _ if c.is_uppercase() => 0.15,
        _ if c.is_alphabetic() || c.is_whitespace() || ".,;:!?'\"-".contains(c) => 0.06,
        // May be read as a word.
        _ => 0.25,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bounds_hold_quick_and_slow_readings_and_little_else() {
        // Each text's usual length in seconds.
        for (text, usual) in [
            (
                "The river ran past the mill and on to the sea, where the boats waited for the tide to turn.",
                5.5,
            ),
            ("It costs $7,777,777.", 5.0),
            ("雨停了，我们一起去公园散步吧。", 3.2),
            ("Call the BBC or NPR.", 2.2),
        ] {
            let SpeakingTime { shortest, brisk, longest, .. } = SpeakingTime::of(text);
            assert!((usual / 30.0..usual / 2.5).contains(&shortest), "{text}: {shortest}");
            assert!((shortest..usual / 2.0).contains(&brisk), "{text}: {brisk}");
            assert!((2.0 * usual..5.0 * usual).contains(&longest), "{text}: {longest}");
        }
    }

    #[test]
    fn tags_need_no_time() {
        assert_eq!(SpeakingTime::of("<|speaker:1|> [in a very low and tired voice] No.").shortest, 0.0);
    }

    #[test]
    fn one_word_may_be_very_short_and_is_over_within_three_seconds() {
        for word in ["No.", "7", "OK", "Two.", "好"] {
            let time = SpeakingTime::of(word);
            assert!(time.shortest == 0.0 && time.longest < 3.0, "{word}: {time:?}");
        }
    }
}
