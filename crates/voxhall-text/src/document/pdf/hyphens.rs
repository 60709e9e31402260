//! Tells a hyphen that only ends a line from one that belongs to its word, by how the rest of the document is spelled.

use std::collections::HashSet;

use crate::clean::hyphens::{is_compound, is_suspended};

const HYPHENS: [char; 4] = ['-', '‐', '‑', SOFT_HYPHEN];
const SOFT_HYPHEN: char = '\u{ad}';
/// Shorter halves are often words by chance, as in `be-ing` and `car-pet`.
const LEAST_COMPOUND_LETTERS: usize = 4;
/// Where a typesetter hyphenates, more than one broken word in so many is whole somewhere else.
const RAREST_KNOWN: usize = 10;

pub(super) struct Vocabulary {
    /// The words that stand whole within a line, in lower case, and the hyphenated pairs of them.
    words: HashSet<String>,
    /// Browsers and word processors often break lines only at the hyphens that are there.
    is_hyphenated: bool,
}

/// A word that runs from one line to the next.
struct Break<'a> {
    head: &'a str,
    tail: &'a str,
    /// The bytes of its hyphens. Chrome draws a hard one after a soft one.
    len: usize,
    is_soft: bool,
    /// As in `mother-in-law`.
    has_other_hyphen: bool,
}

impl<'a> Break<'a> {
    fn between(line: &'a str, next: &'a str) -> Option<Self> {
        let before = Some(line.trim_end_matches(HYPHENS))
            .filter(|before| before.len() < line.len() && before.ends_with(char::is_alphanumeric))?;
        let (earlier, later) =
            (before.trim_end_matches(char::is_alphabetic), next.trim_start_matches(char::is_alphabetic));
        Some(Self {
            head: &before[earlier.len()..],
            tail: &next[..next.len() - later.len()],
            len: line.len() - before.len(),
            is_soft: line[before.len()..].contains(SOFT_HYPHEN),
            has_other_hyphen: earlier.ends_with('-')
                || later.strip_prefix('-').is_some_and(|rest| !rest.is_empty()),
        })
    }
}

impl Vocabulary {
    pub fn of(lines: &[&str]) -> Self {
        let (mut words, mut was_broken) = (HashSet::new(), false);
        for line in lines.iter().map(|line| line.to_lowercase().replace(HYPHENS, "-")) {
            let runs = line.split(|c: char| !c.is_alphabetic() && c != '-').filter(|run| !run.ends_with('-'));
            for run in runs.skip(was_broken.into()) {
                let parts: Vec<_> = run.split('-').collect();
                words.extend(parts.windows(2).map(|pair| pair.join("-")));
                words.extend(parts.into_iter().map(str::to_owned));
            }
            was_broken = line.ends_with('-');
        }
        let vocabulary = Self { words, is_hyphenated: true };
        let hard = || {
            lines.windows(2).filter_map(|pair| Break::between(pair[0], pair[1])).filter(|word| !word.is_soft)
        };
        let known = hard().filter(|word| vocabulary.knows(&[word.head, word.tail])).count();
        Self { is_hyphenated: hard().count() < RAREST_KNOWN * (known + 1), ..vocabulary }
    }

    fn knows(&self, parts: &[&str]) -> bool {
        self.words.contains(&parts.concat().to_lowercase())
    }

    /// Takes a typesetter's hyphen off the end of `text`. Gives whether the next line follows with no space.
    pub fn mend(&self, text: &mut String, next_line: &str) -> bool {
        let Some(Break { head, tail, len, is_soft, has_other_hyphen }) = Break::between(text, next_line)
        else {
            return false;
        };
        let is_word = |half: &str| half.chars().count() >= LEAST_COMPOUND_LETTERS && self.knows(&[half]);
        let is_kept = match () {
            _ if is_soft => false,
            _ if head.is_empty() || tail.is_empty() || self.knows(&[head, "-", tail]) => true,
            _ if self.knows(&[head, tail]) => false,
            _ if is_suspended(tail) => return false,
            _ => {
                !self.is_hyphenated
                    || has_other_hyphen
                    || is_compound(head, tail)
                    || is_word(head) && is_word(tail)
                    || head.ends_with(char::is_lowercase) != tail.starts_with(char::is_lowercase)
            }
        };
        if !is_kept {
            text.truncate(text.len() - len);
        }
        true
    }
}
