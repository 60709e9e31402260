//! Joins lines into paragraphs, across columns and pages.

use super::hyphens::Vocabulary;
use super::lines::{Line, Page};
use super::{LARGER, commonest};
use crate::document::{MOST_TITLE_CHARS, ends_sentence, has_words};
use crate::words::is_unspaced;

/// In ems, from one baseline to the next.
const USUAL_LEADING: f32 = 1.2;
/// How much more than a paragraph's own leading parts it from the next.
const PARAGRAPH_GAP: f32 = 1.2;
/// In ems.
const LEAST_INDENT: f32 = 0.6;
/// How many lines to each side show where a column's right edge is.
const REACH: usize = 4;

pub(super) struct Paragraph {
    pub text: String,
    pub size: f32,
}

impl Paragraph {
    pub fn may_be_heading(&self) -> bool {
        self.text.len() <= MOST_TITLE_CHARS && has_words(&self.text)
    }
}

pub(super) fn join(pages: &[Page]) -> Vec<Paragraph> {
    let lines: Vec<_> = pages.iter().flat_map(|page| &page.lines).collect();
    let steps = lines.windows(2).map(|pair| (pair[1].baseline - pair[0].baseline) / pair[0].size);
    // Where most paragraphs have one line, the commonest step is that between them.
    let wrapped =
        steps.zip(&lines).filter(|(step, line)| (0.8..3.0).contains(step) && !ends_sentence(&line.text));
    let leading =
        commonest(wrapped.map(|(step, line)| (step, line.text.len())), 0.05).unwrap_or(USUAL_LEADING);
    let vocabulary = Vocabulary::of(&lines.iter().map(|line| line.text.as_str()).collect::<Vec<_>>());

    let mut paragraphs = Vec::<Paragraph>::new();
    for (index, line) in lines.iter().enumerate() {
        match paragraphs.last_mut().filter(|_| goes_on(&lines, index, leading)) {
            Some(Paragraph { text, size }) => {
                let is_joined = vocabulary.mend(text, &line.text)
                    || text.ends_with(['—', '–', '/']) && !text.ends_with(" —") && !text.ends_with(" –")
                    || text.ends_with(is_unspaced) && line.text.starts_with(is_unspaced)
                    || is_drop_capital(lines[index - 1], line);
                text.extend([if is_joined { "" } else { " " }, &line.text]);
                *size = size.min(line.size);
            }
            None => paragraphs.push(Paragraph { text: line.text.clone(), size: line.size }),
        }
    }
    paragraphs
}

fn is_drop_capital(last: &Line, line: &Line) -> bool {
    let letters = last.text.trim_start_matches(['"', '“', '‘']);
    letters.chars().count() == 1
        && letters.starts_with(char::is_uppercase)
        && last.size > 1.8 * line.size
        && line.left > last.left
        && line.baseline < last.baseline + line.size
}

/// Whether a line continues the paragraph of the one before.
fn goes_on(lines: &[&Line], index: usize, leading: f32) -> bool {
    let (last, line) = (lines[index - 1], lines[index]);
    if is_drop_capital(last, line) {
        return true;
    }
    if last.size.max(line.size) >= LARGER * last.size.min(line.size)
        || line.text.starts_with(['•', '◦', '▪', '‣'])
    {
        return false;
    }
    let (step, is_open) = ((line.baseline - last.baseline) / last.size, !ends_sentence(&last.text));
    let is_in_sentence = is_open && line.text.starts_with(char::is_lowercase);
    if step > PARAGRAPH_GAP * leading {
        // Something may have stood between them, such as a picture.
        return is_in_sentence && !has_room(lines, index);
    }
    // At the top of a column nothing shows whether a sentence starts a paragraph, and a heading must not be missed.
    let may_start = step < 0.0 || line.left > last.left + LEAST_INDENT * line.size;
    let has_ended = last.is_row && line.is_row || has_room(lines, index) || may_start && !is_open;
    is_in_sentence || !has_ended
}

/// Whether a line's first word would have fitted on the line before, which was then ended on purpose.
fn has_room(lines: &[&Line], index: usize) -> bool {
    let (last, line) = (lines[index - 1], lines[index]);
    let near = lines[index.saturating_sub(REACH + 1)..].iter().take(2 * REACH + 1);
    let column = near.filter(|other| (other.left - last.left).abs() < 4.0 * last.size);
    let edge = column.map(|other| other.right).fold(last.right, f32::max);
    let letters = line.text.chars().take_while(|&c| c != ' ' && !is_unspaced(c)).count() + 1;
    let width = (line.right - line.left) * letters as f32 / line.text.chars().count() as f32;
    // The widths of letters differ, so the word's is only an estimate.
    edge - last.right > 1.3 * width + last.size
}
