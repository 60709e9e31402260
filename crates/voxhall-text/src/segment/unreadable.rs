//! Finds the words that a speaker is to read, and takes out of a segment those that they cannot.

use super::{Segment, rewrite};
use crate::{Literacy, Phonetic, Style, clean, word_ranges};

/// A text without its markup, and with its pronunciations. Numbers are left, since they are in no script.
pub fn words_to_read(text: &str, style: &Style) -> String {
    let cleaned = clean::whole(text, style);
    if style.pronunciations.is_empty() {
        return cleaned.text;
    }
    rewrite::rewrite(&cleaned, &Style { as_written: true, ..style.clone() }, false, &mut false).0.text
}

impl Segment {
    /// `None` if nothing is left to say.
    pub fn without_unreadable(mut self, literacy: &Literacy) -> Option<Self> {
        let blanked = literacy.blank_out(&self.text);
        let old_words = word_ranges(&self.text);
        let span_at = |byte| self.spans.get(old_words.partition_point(|word| word.end <= byte));
        self.spans = word_ranges(&blanked)
            .iter()
            .map(|word| span_at(word.start).unwrap_or(&self.span).clone())
            .collect();
        let single_spaced = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        self.phonetics.retain_mut(|Phonetic { range, .. }| {
            let is_kept = blanked.get(range.clone()) == Some(&self.text[range.clone()]);
            if is_kept {
                let end = single_spaced(&blanked[..range.end]).len();
                *range = end - range.len()..end;
            }
            is_kept
        });
        self.text = single_spaced(&blanked);
        self.text.contains(char::is_alphanumeric).then_some(self)
    }
}
