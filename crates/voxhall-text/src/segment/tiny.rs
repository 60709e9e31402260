//! Finds sentences of a word or two. Given one alone, a model that samples tokens is apt to miss its stop token.

use crate::clean::style::TURN_MARK;
use crate::clean::{LINE, PARAGRAPH};
use crate::duration::is_syllable;

/// As in `Thank you.`
const MOST_LETTERS: usize = 8;
const LETTERS_PER_SYLLABLE: usize = 2;
const LETTERS_PER_DIGIT: usize = 3;
/// With its marks and tags.
const MOST_BYTES: usize = 48;

pub(super) fn is_tiny(text: &str) -> bool {
    outgrows_at(text).is_none()
}

/// The length of what is left of a line or a speaker's turn, if that is tiny. With it comes the length beyond which
/// more text cannot change the answer.
pub(super) fn tiny_rest(text: &str) -> (Option<usize>, usize) {
    let outgrows_at = outgrows_at(text);
    let is_end = |&at: &usize| text[at..].starts_with([LINE, PARAGRAPH]) || text[at..].starts_with(TURN_MARK);
    let mut places =
        text.char_indices().map(|(at, _)| at).take_while(|&at| outgrows_at.is_none_or(|end| at <= end));
    match (places.find(is_end), outgrows_at) {
        (Some(end), _) => (Some(text[..end].trim_end_matches(' ').len()), end),
        (None, None) => (Some(text.len()), text.len()),
        // A speaker's mark may be on its way.
        (None, Some(at)) if at >= MOST_BYTES => (None, at + TURN_MARK.len()),
        (None, Some(at)) => (None, at),
    }
}

/// Where the character is that makes a text more than tiny. Tags are not said.
fn outgrows_at(text: &str) -> Option<usize> {
    let mut letters = 0;
    let mut is_in_tag = false;
    text.char_indices().find_map(|(at, c)| {
        match c {
            '<' | '[' => is_in_tag = true,
            '>' | ']' => is_in_tag = false,
            _ if is_in_tag => {}
            _ if is_syllable(c) => letters += LETTERS_PER_SYLLABLE,
            _ if c.is_numeric() => letters += LETTERS_PER_DIGIT,
            _ => letters += usize::from(c.is_alphabetic()),
        }
        (letters > MOST_LETTERS || at >= MOST_BYTES).then_some(at)
    })
}
