//! A word that a line's end has broken in two.

use super::ahead::Ahead;
use super::characters::is_space;
use super::{Cleaner, Effect, Step};

/// First halves that keep their hyphen, unless the second is only an ending.
const COMPOUNDING: &str = "well ill self half non all high low long short full twenty thirty forty fifty sixty seventy \
    eighty ninety one two three four five six seven eight nine first second third great old year";
const ENDINGS: &str = "er ers est ly ness ing ings ed ered en ened ish ty teen teenth ary sense ow owed";
/// Second halves that keep it.
const COMPOUNDED: &str =
    "eyed haired looking based handed hearted minded shaped sized fashioned known made wife";
/// `or` and `to` are more often syllables.
const CONJUNCTIONS: [&str; 3] = ["and", "und", "oder"];
const MAX_BLANKS: usize = 64;
const MAX_WORD: usize = 40;

pub(crate) fn is_compound(head: &str, tail: &str) -> bool {
    let has =
        |list: &str, half: &str| list.split_ascii_whitespace().any(|word| word.eq_ignore_ascii_case(half));
    head.chars().count() == 1
        || has(COMPOUNDED, tail) && head != "un" && head != "re"
        || has(COMPOUNDING, head) && !has(ENDINGS, tail)
}

/// Whether the hyphen before this word stands for a half that comes later, as in `pre- and post-war`.
pub(crate) fn is_suspended(next: &str) -> bool {
    CONJUNCTIONS.contains(&next)
}

impl Cleaner {
    /// `after` follows the hyphen. In a compound, a line may end at a hyphen that was there already.
    pub(super) fn broken_word<'a>(&self, after: Ahead<'a>) -> Option<Step<'a>> {
        let head = self.line.last_word();
        if !self.previous.is_lowercase() || self.is_literal() || head.contains(['-', '/', '.', '@']) {
            return None;
        }
        let end = after.skip(MAX_BLANKS, is_space).skip(1, |c| c == '\r').strip("\n")?;
        let start = end.skip(MAX_BLANKS, is_space);
        let tail_end = start.skip(MAX_WORD, char::is_lowercase);
        let tail = start.up_to(tail_end);
        if is_suspended(tail) {
            return Some((Effect::Text("- ".into()), start));
        }
        let is_broken = !tail.is_empty() && !is_compound(head, tail) && !tail_end.starts_with(|c| c == '-');
        is_broken.then_some((Effect::Rejoin, start))
    }
}
