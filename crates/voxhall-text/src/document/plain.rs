//! The headings of a text that has no markup.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::label::label;
use super::{Heading, ends_sentence, title};

/// Under an entry in a table of contents there is at most a title or a summary.
const MOST_ENTRY_LETTERS: usize = 100;

/// `None` if there are none outside `fences`.
pub(super) fn headings(text: &str, fences: &[Range<usize>]) -> Option<Vec<Heading>> {
    let (mut found, mut start, mut may_follow) = (Vec::new(), 0, true);
    let (mut lines, mut fences) = (text.split_inclusive('\n').peekable(), fences.iter().peekable());
    while let Some(line) = lines.next() {
        while fences.next_if(|fence| fence.end <= start).is_some() {}
        let is_code = fences.peek().is_some_and(|fence| fence.contains(&start));
        // Wrapping can bring "Chapter 2." to the start of a line in the middle of a sentence.
        let runs_on = lines.peek().is_some_and(|next| next.starts_with(char::is_lowercase));
        let label = if may_follow && !is_code && !runs_on { label(line) } else { None };
        may_follow = label.is_some() || line.trim().is_empty() || ends_sentence(line);
        let title = || title(line.trim().trim_matches(['*', '_']));
        found
            .extend(label.map(|label| (label, Heading { lines: start..start + line.len(), title: title() })));
        start += line.len();
    }
    Some(without_contents(text, &found)).filter(|headings| !headings.is_empty())
}

/// A table of contents is a run of labels, close together, that all come again later.
fn without_contents(text: &str, found: &[(String, Heading)]) -> Vec<Heading> {
    let last_place: HashMap<_, _> =
        found.iter().enumerate().map(|(place, (label, _))| (label, place)).collect();
    let (mut headings, mut listed) = (Vec::new(), HashSet::new());
    let ends = found.iter().skip(1).map(|(_, next)| next.lines.start).chain([text.len()]);
    for ((place, (label, heading)), end) in found.iter().enumerate().zip(ends) {
        let mut letters = text[heading.lines.end..end].chars().filter(|c| c.is_alphanumeric());
        let (is_brief, comes_again) = (letters.nth(MOST_ENTRY_LETTERS).is_none(), last_place[label] > place);
        // The last entry may be followed by anything, such as a dedication.
        let ends_list = !listed.is_empty() && !listed.contains(label);
        if !(comes_again && (is_brief || ends_list)) {
            headings.push(heading.clone());
        }
        if comes_again && is_brief {
            listed.insert(label);
        } else {
            listed = HashSet::new();
        }
    }
    headings
}
