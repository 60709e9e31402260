//! Tells a hyphen that only ends a line from one that belongs to its word, by how the rest of the document is spelled.

use std::collections::HashSet;

use crate::clean::hyphens::{is_compound, is_suspended};

const HYPHENS: [char; 4] = ['-', '‐', '‑', SOFT_HYPHEN];
const SOFT_HYPHEN: char = '\u{ad}';
/// Shorter halves are often words by chance, as in `be-ing` and `car-pet`.
const LEAST_COMPOUND_LETTERS: usize = 4;

/// The words that stand whole within a line, in lower case, and the hyphenated pairs of them.
pub(super) struct Vocabulary(HashSet<String>);

impl Vocabulary {
    pub fn of<'a>(lines: impl Iterator<Item = &'a str>) -> Self {
        let (mut words, mut was_broken) = (HashSet::new(), false);
        for line in lines.map(|line| line.to_lowercase().replace(HYPHENS, "-")) {
            let runs = line.split(|c: char| !c.is_alphabetic() && c != '-').filter(|run| !run.ends_with('-'));
            for run in runs.skip(was_broken.into()) {
                let parts: Vec<_> = run.split('-').collect();
                words.extend(parts.windows(2).map(|pair| pair.join("-")));
                words.extend(parts.into_iter().map(str::to_owned));
            }
            was_broken = line.ends_with('-');
        }
        Self(words)
    }

    /// Takes a typesetter's hyphen off the end of `text`. Gives whether the next line follows with no space.
    pub fn mend(&self, text: &mut String, next_line: &str) -> bool {
        let Some(before) =
            text.strip_suffix(HYPHENS).filter(|before| before.ends_with(char::is_alphanumeric))
        else {
            return false;
        };
        let head = before.rsplit(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
        let tail = next_line.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
        let knows = |parts: &[&str]| self.0.contains(&parts.concat().to_lowercase());
        let is_word = |half: &str| half.chars().count() >= LEAST_COMPOUND_LETTERS && knows(&[half]);
        let is_kept = match () {
            _ if text.ends_with(SOFT_HYPHEN) => false,
            _ if head.is_empty() || tail.is_empty() || knows(&[head, "-", tail]) => true,
            _ if knows(&[head, tail]) => false,
            _ if is_suspended(tail) => return false,
            _ => {
                is_compound(head, tail)
                    || is_word(head) && is_word(tail)
                    || head.ends_with(char::is_lowercase) != tail.starts_with(char::is_lowercase)
            }
        };
        if !is_kept {
            text.pop();
        }
        true
    }
}
