//! Puts back the punctuation that eSpeak drops from its clauses.
//!
//! Piper voices were trained with it. Released versions of eSpeak do not report which mark ended a
//! clause, so it is read from the text that the clause covered.

#[derive(serde::Deserialize, serde::Serialize)]
pub(super) struct Clause {
    pub text: String,
    pub phonemes: String,
}

/// Joins clauses into sentences.
pub(super) fn join(clauses: Vec<Clause>) -> Vec<String> {
    let mut sentences = vec![String::new()];
    for clause in clauses {
        let (mark, ends_sentence) = ending(&clause.text);
        let sentence = sentences.last_mut().expect("there is always an open sentence");
        // eSpeak 1.51 has no IPA for the vowel of the German "kurz".
        sentence.push_str(&without_language_flags(&clause.phonemes).replace("??", "ʊɐ"));
        sentence.push_str(mark);
        if ends_sentence {
            sentences.push(String::new());
        }
    }
    sentences
}

/// What a clause's phonemes end with, and whether the sentence ends there.
fn ending(text: &str) -> (&'static str, bool) {
    let tail = &text[text.trim_end_matches(|c: char| !c.is_alphanumeric()).len()..];
    if tail.contains("...") || tail.contains('…') {
        return ("", false);
    }
    // A full stop beside another mark belongs to an abbreviation, as in "etc.,".
    let other_mark = tail.chars().find_map(|c| match c {
        '?' | '؟' | '\u{37e}' => Some(("?", true)),
        '!' | '‼' => Some(("!", true)),
        '۔' | '።' => Some((".", true)),
        '।' | '॥' | '։' | '。' | '？' | '！' => Some(("", true)),
        ',' | '،' | '፣' => Some((", ", false)),
        ':' => Some((": ", false)),
        ';' | '؛' | '፤' | '\u{387}' | '—' | '–' => Some(("; ", false)),
        _ => None,
    });
    other_mark.unwrap_or(if tail.contains('.') { (".", true) } else { ("", false) })
}

/// eSpeak wraps a foreign word in flags such as `(en)` and `(de)`.
fn without_language_flags(phonemes: &str) -> String {
    phonemes.split('(').map(|part| part.split_once(')').map_or(part, |(_, after)| after)).collect()
}
