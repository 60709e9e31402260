//! Keeps plausible text within eSpeak's fixed buffers. Past them it drops words, or crashes.

use super::PhonemeError;
use super::clause::Clause;

/// eSpeak 1.51 joins a chain such as `a.b.c.` or `1.000.000` into one word without checking its length.
const MAX_CHAINED_DOTS: usize = 8;
const MAX_WORD_CHARS: usize = 40;
/// A clause holds 1,000 phonemes, pauses included. One that comes near that may have been cut.
const MAX_CLAUSE_CHARS: usize = 600;

/// Breaks up overlong words and chains, and blanks the control characters that eSpeak takes as commands.
pub(super) fn tame(text: &str) -> String {
    let mut tamed = String::with_capacity(text.len());
    let (mut word_chars, mut chained_dots, mut last_visible) = (0, 0, ' ');
    for c in text.chars().map(|c| if c.is_control() { ' ' } else { c }) {
        if c.is_alphanumeric() && last_visible != '.' && tamed.ends_with(' ') {
            chained_dots = 0;
        }
        word_chars = if c.is_alphanumeric() { word_chars + 1 } else { 0 };
        chained_dots += usize::from(c == '.' && last_visible != '.');
        if word_chars > MAX_WORD_CHARS {
            tamed.push(' ');
            word_chars = 1;
        }
        if chained_dots > MAX_CHAINED_DOTS {
            tamed.push(' ');
            chained_dots = 0;
        } else {
            tamed.push(c);
        }
        last_visible = if c == ' ' { last_visible } else { c };
    }
    tamed
}

/// Reads `text`, in halves if numbers or symbols swell a clause to eSpeak's limit.
pub(super) fn whole_clauses(
    text: &str,
    read: &impl Fn(&str) -> Result<Vec<Clause>, PhonemeError>,
) -> Result<Vec<Clause>, PhonemeError> {
    let clauses = read(text)?;
    let middle = text.floor_char_boundary(text.len() / 2);
    if middle == 0 || clauses.iter().all(|clause| clause.phonemes.chars().count() <= MAX_CLAUSE_CHARS) {
        return Ok(clauses);
    }
    let (first, second) = text.split_at(text[..middle].rfind(' ').filter(|&at| at > 0).unwrap_or(middle));
    let mut clauses = whole_clauses(first, read)?;
    clauses.push(Clause { text: String::new(), phonemes: " ".to_owned() });
    clauses.extend(whole_clauses(second, read)?);
    Ok(clauses)
}
