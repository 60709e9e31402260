//! Compares a text with what a recogniser heard.

use crate::{Tags, word_ranges};

/// In one place, this many letters more or fewer are words that were dropped or added, and not misheard.
const LOST_LETTERS: usize = 4;
const CHANGED_LETTERS: usize = 9;
/// A recogniser mishears a name or two. Beyond this share of the letters, something else was said.
const MOST_WRONG: f64 = 0.35;
const ALWAYS_FORGIVEN: usize = 4;
/// As in "seven hundred and".
const LETTERS_PER_DIGIT: usize = 9;

/// The pairs of indices of a longest common subsequence.
pub fn common_items<T: PartialEq>(first: &[T], second: &[T]) -> Vec<(usize, usize)> {
    let width = second.len() + 1;
    let mut lengths = vec![0_u16; (first.len() + 1) * width];
    for (row, column) in
        (0..first.len()).rev().flat_map(|row| (0..second.len()).rev().map(move |column| (row, column)))
    {
        let at = row * width + column;
        lengths[at] = match first[row] == second[column] {
            true => lengths[at + width + 1].saturating_add(1),
            false => lengths[at + width].max(lengths[at + 1]),
        };
    }
    let (mut row, mut column, mut pairs) = (0, 0, Vec::new());
    while row < first.len() && column < second.len() {
        if first[row] == second[column] {
            pairs.push((row, column));
            (row, column) = (row + 1, column + 1);
        } else if lengths[(row + 1) * width + column] >= lengths[row * width + column + 1] {
            row += 1;
        } else {
            column += 1;
        }
    }
    pairs
}

fn plain_words(text: &str) -> Vec<String> {
    let text = text.to_lowercase().replace(['-', '—', '–', '/'], " ");
    word_ranges(&text)
        .into_iter()
        .map(|range| text[range].replace(|c: char| !c.is_alphanumeric(), ""))
        .collect()
}

/// A tag such as `<laugh>` is not read out.
fn untagged(text: &str) -> String {
    let mut text = text.to_owned();
    for tag in [Tags::Angled, Tags::Bracketed].map(|tags| tags.find(&text)).concat() {
        text.replace_range(tag.clone(), &" ".repeat(tag.len()));
    }
    text
}

/// How many words are wrong, missing or extra, and how many the text has.
pub fn word_errors(text: &str, heard: &str) -> (usize, usize) {
    let words = plain_words(text);
    (strsim::generic_levenshtein(&words, &plain_words(heard)), words.len())
}

/// Whether nothing was dropped, repeated or invented. Words that are only spelled otherwise pass, and so
/// do numbers, which may be written in digits on one side and in words on the other.
pub fn is_faithful(text: &str, heard: &str) -> bool {
    let (text, heard) = (plain_words(&untagged(text)), plain_words(heard));
    let (mut from, mut wrong) = ((0, 0), 0);
    for to in common_items(&text, &heard).into_iter().chain([(text.len(), heard.len())]) {
        let [meant, said] = [text[from.0..to.0].concat(), heard[from.1..to.1].concat()];
        let digits = meant.chars().chain(said.chars()).filter(|c| c.is_numeric()).count();
        // `$15` is `15 dollars`.
        let is_unit = to.0 - from.0 + to.1 - from.1 == 1
            && text[..from.0].last().is_some_and(|word| word.contains(char::is_numeric));
        let too_many = if (meant.is_empty() || said.is_empty()) && !is_unit {
            LOST_LETTERS
        } else {
            CHANGED_LETTERS + digits * LETTERS_PER_DIGIT
        };
        if meant.chars().count().abs_diff(said.chars().count()) >= too_many {
            return false;
        }
        wrong += if digits > 0 || is_unit { 0 } else { strsim::levenshtein(&meant, &said) };
        from = (to.0 + 1, to.1 + 1);
    }
    let letters = text.concat().chars().count();
    (letters == 0 || !heard.is_empty())
        && wrong <= ALWAYS_FORGIVEN.max((MOST_WRONG * letters as f64) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "When the rain stopped, Siobhan paid twenty pounds for the well-kept boat.";

    #[test]
    fn a_mishearing_passes_and_a_changed_sentence_does_not() {
        let passing = [
            "when the rain stopped Shivon paid £20 for the well kept boat",
            "When the reign stopped, Siobhan paid 20 pounds for a wellkept boat.",
        ];
        assert_eq!(passing.map(|heard| is_faithful(TEXT, heard)), [true; 2]);
        let failing = [
            "Siobhan paid twenty pounds for the well-kept boat.",
            "When the rain stopped, rain stopped, Siobhan paid twenty pounds for the well-kept boat.",
            "When the rain stopped, Siobhan paid twenty pounds for the well-kept boat. Thank you.",
            "When the rain stopped, Siobhan paid twenty pounds for the well-kept",
            "Wend a brown stamp, shove on pad plenty hounds fur a wool cap bit.",
            "",
        ];
        assert_eq!(failing.map(|heard| is_faithful(TEXT, heard)), [false; 6]);
        assert!(is_faithful("It is 15 dollars, or 10 percent.", "It is $15, or 10%."));
        assert!(!is_faithful("He paid twenty pounds for the boat and sailed home.", "He paid 20."));
        assert!(is_faithful("<|speaker:1|>[in a low voice] No.", "No."));
        assert!(is_faithful("No. <laugh>", "Know.") && !is_faithful("No.", ""));
    }

    #[test]
    fn errors_count_whole_words() {
        assert_eq!(word_errors("One two, three four.", "one too three four five"), (2, 4));
    }
}
