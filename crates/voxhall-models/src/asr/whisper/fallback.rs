//! Whether a reading of a window can be trusted, and what to try if it cannot.

use crate::asr::repetition::without_loop;

/// Whisper's own: the temperatures to try in turn, and the thresholds past which the next is tried.
pub(super) const TEMPERATURES: [f32; 6] = [0.0, 0.2, 0.4, 0.6, 0.8, 1.0];
const MOST_COMPRESSION: f64 = 2.4;
const LEAST_LOG_PROBABILITY: f32 = -1.0;
const NO_SPEECH: f32 = 0.6;
/// These two are of the chances of no speech and of an annotation together. The first is by itself a sign of no speech, and
/// the second is with a text that is sparse or unlikely. Over music, Whisper's own sign is often as low as 0.1.
const LIKELY_NO_WORDS: f32 = 1.0;
const PERHAPS_NO_WORDS: f32 = 0.35;
const SURE_LOG_PROBABILITY: f32 = -0.4;
/// What Whisper makes up, such as "Thank you.", has fewer.
const SENTENCE_TOKENS: usize = 6;
/// Below this, a reading of a shortened window is checked against the whole one.
const SHORTENED_LOG_PROBABILITY: f32 = -0.8;
const UNEARNED_LOG_PROBABILITY: f32 = 1.5;
/// Nobody speaks fewer tokens a second for so many seconds.
const LEAST_PACE: f64 = 1.0;
const PACED_SECONDS: f64 = 2.5;
/// An ending that repeats this often would never stop.
const LOOP_REPEATS: usize = 6;

/// The text that one pass of the decoder gave.
#[derive(Clone, Default)]
pub(super) struct Reading {
    pub tokens: Vec<u32>,
    /// For each token, and then for any end.
    pub log_probabilities: Vec<f32>,
    pub temperature: f32,
}

/// What is known of the window.
#[derive(Clone, Copy)]
pub(super) struct Evidence {
    pub no_speech: f32,
    /// That the text would open with a barred token, as `[Music]` does.
    pub annotation: f32,
    pub voiced_seconds: f64,
    pub is_shortened: bool,
}

/// Whether these chances leave it open that a reading will be judged to be of no speech.
pub(super) fn may_lack_speech(no_speech: f32, annotation: f32) -> bool {
    no_speech + annotation > PERHAPS_NO_WORDS
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Judgement {
    Speech,
    NoSpeech,
    /// It stopped early, or ran out of room.
    Incomplete,
    Unlikely,
    Repetitive,
}

impl Reading {
    pub fn mean_log_probability(&self) -> f32 {
        self.log_probabilities.iter().sum::<f32>() / self.log_probabilities.len().max(1) as f32
    }

    pub fn is_likely(&self) -> bool {
        self.mean_log_probability() >= SURE_LOG_PROBABILITY
    }

    pub fn is_looping(&self) -> bool {
        without_loop(&self.tokens, LOOP_REPEATS).is_some()
    }

    pub fn judge(&self, text: &str, evidence: Evidence) -> Judgement {
        let Evidence { no_speech, annotation, voiced_seconds, is_shortened } = evidence;
        let mean = self.mean_log_probability();
        let is_unlikely = mean < LEAST_LOG_PROBABILITY;
        let is_repetitive = self.is_looping() || voxhall_text::compression_ratio(text) > MOST_COMPRESSION;
        // Each turn of a loop is likelier than the last, whatever the sound.
        let is_sure = self.is_likely() && !is_repetitive;
        let is_paced = voiced_seconds >= PACED_SECONDS;
        // The detector takes music for a voice, so a sure sentence may be all that is said.
        let is_sparse = is_paced
            && (self.tokens.len() as f64) < LEAST_PACE * voiced_seconds
            && !(is_sure && self.tokens.len() >= SENTENCE_TOKENS);
        let has_ended = self.log_probabilities.len() > self.tokens.len();
        let no_words = no_speech + annotation;
        if no_speech > NO_SPEECH && is_unlikely
            || no_words > LIKELY_NO_WORDS && !is_sure
            || may_lack_speech(no_speech, annotation) && (is_sparse || is_paced && is_unlikely)
        {
            Judgement::NoSpeech
        } else if is_repetitive || is_shortened && ends_twice(text) {
            Judgement::Repetitive
        } else if is_sparse || !has_ended {
            Judgement::Incomplete
        } else if is_unlikely || is_shortened && mean < SHORTENED_LOG_PROBABILITY {
            Judgement::Unlikely
        } else {
            Judgement::Speech
        }
    }
}

/// In a shortened window, Whisper's commonest slip is to write its last words again.
fn ends_twice(text: &str) -> bool {
    let words = voxhall_text::plain_words(text);
    (1..=words.len() / 2)
        .map(|len| words.split_at(words.len() - len))
        .any(|(before, last)| before.ends_with(last))
}

/// The likeliest, allowing for the fact that a loop or a scrap is always likely.
pub(super) fn least_doubtful(readings: Vec<(Reading, Judgement)>) -> Reading {
    let score = |(reading, judgement): &(Reading, Judgement)| {
        reading.mean_log_probability()
            - if *judgement == Judgement::Unlikely { 0.0 } else { UNEARNED_LOG_PROBABILITY }
    };
    readings
        .into_iter()
        .max_by(|a, b| score(a).total_cmp(&score(b)))
        .map(|(reading, _)| reading)
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use Judgement::*;

    fn reading(tokens: Vec<u32>, log_probability: f32) -> Reading {
        Reading { log_probabilities: vec![log_probability; tokens.len() + 1], tokens, temperature: 0.0 }
    }

    #[test]
    fn each_sign_gives_its_judgement() {
        let chant = "on and ".repeat(20);
        // The text, its tokens and their log probability, the two chances, the voice's seconds, and the judgements in a
        // whole window and in a shortened one.
        for (text, tokens, mean, [no_speech, annotation], voiced_seconds, wanted) in [
            ("Three.", 2, -0.5, [0.57, 0.11], 0.3, [Speech; 2]),
            ("you", 1, -0.9, [0.77, 0.54], 0.3, [NoSpeech; 2]),
            ("Thank you.", 3, -0.6, [0.22, 0.27], 18.0, [NoSpeech; 2]),
            ("Thank you.", 3, -0.6, [0.01, 0.02], 18.0, [Incomplete; 2]),
            ("That was our tune for today.", 7, -0.2, [0.0, 0.49], 18.0, [Speech; 2]),
            ("Lima Lima", 2, -0.3, [0.1, 0.1], 0.5, [Speech, Repetitive]),
            (&chant, 30, -0.1, [0.0, 0.0], 9.0, [Repetitive; 2]),
            ("Box trot.", 4, -0.9, [0.1, 0.0], 0.8, [Speech, Unlikely]),
            ("Box trot.", 4, -1.1, [0.1, 0.0], 0.8, [Unlikely; 2]),
        ] {
            let evidence = |is_shortened| Evidence { no_speech, annotation, voiced_seconds, is_shortened };
            let judge =
                |is_shortened| reading((0..tokens).collect(), mean).judge(text, evidence(is_shortened));
            assert_eq!([false, true].map(judge), wanted, "{text}");
        }
    }

    #[test]
    fn a_loop_gives_way_to_any_reading_but_nonsense() {
        let readings = [(1, -0.1, Repetitive), (2, -1.4, Unlikely), (3, -1.2, Unlikely), (4, -2.0, Unlikely)];
        let readings = readings.map(|(token, mean, judgement)| (reading(vec![token], mean), judgement));
        assert_eq!(least_doubtful(readings.to_vec()).tokens, [3]);
        assert_eq!(least_doubtful(readings.into_iter().step_by(3).collect()).tokens, [1]);
    }
}
