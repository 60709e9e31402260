//! What a reply says about its audio: the times of its words, and how verifying it went.

use serde_json::{Value, json};
use voxhall_engine::{Event, Verdict, Word};

/// As a message, with its kind under `key` after `prefix`.
pub(crate) fn annotation_json(annotation: &Event, key: &str, prefix: &str) -> Value {
    let mut message = json!({});
    if let Event::Words(words) = annotation {
        let word = |word: &Word| {
            let mut fields = timed(word);
            fields["span"] = json!([word.span.start, word.span.end]);
            fields
        };
        message = json!({key: format!("{prefix}words"), "words": words.iter().map(word).collect::<Value>()});
    } else if let Event::Verdict { text, retakes, verdict } = annotation {
        let passed = (*verdict != Verdict::Inconclusive).then_some(*verdict == Verdict::Passed);
        message =
            json!({key: format!("{prefix}verdict"), "text": text, "retakes": retakes, "passed": passed});
        if passed.is_none() {
            message["reason"] = "the recogniser is too weak in this language to tell".into();
        }
    }
    message
}

pub(crate) fn timed(Word { text, time, .. }: &Word) -> Value {
    json!({"word": text, "start": rounded(time.start), "end": rounded(time.end)})
}

/// To milliseconds.
pub(crate) fn rounded(seconds: f64) -> f64 {
    (seconds * 1000.0).round() / 1000.0
}
