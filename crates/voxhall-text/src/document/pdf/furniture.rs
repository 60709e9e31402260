//! Takes running heads, page numbers, footnotes and tables of contents off the pages.

use std::collections::HashMap;

use super::lines::{Line, Page};
use super::{LARGER, words_in};
use crate::document::LeftOut;
use crate::document::label::label;
use crate::document::xhtml::{CONTENTS, NOTES};
use crate::spoken::roman_value;
use crate::words::RAISED_DIGITS;

const HEADS: &str = "running heads and page numbers";
const ASLANT: &str = "watermarks and sideways text";
/// The share of a page, at its top and at its bottom, that a running head may be in.
const MARGIN: f32 = 0.2;
/// The share that no body reaches.
const OUTER_MARGIN: f32 = 0.07;
/// In ems, from one baseline to the next: more than the lines of a paragraph have.
const SET_APART: f32 = 1.6;
/// A head of the left pages comes again two pages on, or four if a chapter opens between.
const REACH: usize = 4;
/// A note's type is under this share of the body's size.
const SMALLER: f32 = 0.92;
/// Of a note that goes on from the page before, and of the text above a note.
const MOST_CARRIED_LINES: usize = 30;
const MOST_COLUMN_LINES: usize = 200;
const MOST_HEAD_ROWS: usize = 3;
const LEAST_LEADER_DOTS: usize = 4;

/// All the lines at one height, at the top or the bottom of a page.
struct Row {
    page: usize,
    baseline: f32,
    text: String,
    /// Whether its type is smaller than the body's, or it is nearer the edge than a body ever starts.
    is_marginal: bool,
    is_at_foot: bool,
    /// Whether its words are far apart, as a title and a page number are.
    is_spread: bool,
}

pub(super) fn remove(pages: &mut [Page], body_size: f32, left_out: &mut LeftOut) {
    let mut take = |page: &mut Page, name, is_taken: &mut dyn FnMut(&Line) -> bool| {
        let taken: Vec<_> = page.lines.extract_if(.., |line| is_taken(line)).collect();
        *left_out.entry(name).or_default() += words_in(&taken);
    };
    pages.iter_mut().for_each(|page| take(page, ASLANT, &mut |line| line.is_aslant));
    for row in running_heads(pages, body_size) {
        take(&mut pages[row.page], HEADS, &mut |line| is_level(line.baseline, row.baseline));
    }
    for page in pages {
        let mut notes = footnotes(page, body_size).into_iter();
        take(page, NOTES, &mut |_| notes.next() == Some(true));
        let leaders: Vec<_> = page.lines.iter().map(|line| has_leader(&line.text)).collect();
        let (is_contents, mut index) = (leaders.iter().filter(|&&has_one| has_one).count() > 1, 0);
        take(page, CONTENTS, &mut |line| {
            index += 1;
            // The entry of a chapter often has none, above those of its sections.
            let is_numbered = || line.text.rsplit_once(' ').is_some_and(|(_, last)| is_number(last));
            is_contents && (leaders[index - 1] || leaders.get(index) == Some(&true) && is_numbered())
        });
    }
}

fn is_level(one: f32, other: f32) -> bool {
    (one - other).abs() < 2.0
}

/// A head's words change from section to section, so it is known by its height: one at which most pages that have
/// any text have a page number, or words that come again nearby.
fn running_heads(pages: &[Page], body_size: f32) -> Vec<Row> {
    let rows: Vec<_> =
        pages.iter().enumerate().map(|(number, page)| edge_rows(number, page, body_size)).collect();
    let is_repeated = |row: &Row| {
        let near = rows[row.page.saturating_sub(REACH)..].iter().take(2 * REACH + 1).flatten();
        let mut others =
            near.filter(|other| other.page != row.page && is_level(other.baseline, row.baseline));
        others.any(|other| is_same_head(row, other))
    };
    let height = |baseline: f32| (baseline / 2.0).round() as i32;
    // For each height, the pages that have text there, and those on which it looks like a head.
    let mut tally = HashMap::<i32, (usize, usize)>::new();
    for page in pages {
        let mut heights: Vec<_> = page.lines.iter().map(|line| height(line.baseline)).collect();
        heights.sort_unstable();
        heights.dedup();
        heights.into_iter().for_each(|height| tally.entry(height).or_default().0 += 1);
    }
    for row in rows.iter().flatten().filter(|row| row.is_folio() || is_repeated(row)) {
        tally.entry(height(row.baseline)).or_default().1 += 1;
    }
    let is_head = |row: &Row| {
        let near = (-1..=1).filter_map(|step| tally.get(&height(row.baseline).saturating_add(step)));
        let (used, likely) = near.fold((0, 0), |sum, counts| (sum.0 + counts.0, sum.1 + counts.1));
        2 * likely > used
    };
    rows.into_iter().flatten().filter(is_head).collect()
}

/// The few rows at each end of a page that are in its margin, and have room between them and the rest.
fn edge_rows(number: usize, page: &Page, body_size: f32) -> Vec<Row> {
    let mut lines: Vec<_> = page.lines.iter().collect();
    lines.sort_by(|one, other| one.baseline.total_cmp(&other.baseline));
    let mut rows: Vec<_> = lines.chunk_by(|one, other| is_level(one.baseline, other.baseline)).collect();
    let (mut found, (top, bottom)) = (Vec::new(), page.extent);
    let is_small = |row: &[&Line]| row.iter().all(|line| line.size < SMALLER * body_size);
    for edge in [top, bottom] {
        let is_in_margin = |row: &[&Line]| {
            (row[0].baseline - edge).abs() < MARGIN * (bottom - top)
                && row
                    .iter()
                    .all(|line| line.size < LARGER * body_size || is_folio(&line.text) && edge == bottom)
        };
        let is_set_apart = |&count: &usize| {
            rows[..count].iter().all(|row| is_small(row))
                || rows.get(count).is_none_or(|next| {
                    (next[0].baseline - rows[count - 1][0].baseline).abs() > SET_APART * body_size
                })
        };
        let most = rows.iter().take(MOST_HEAD_ROWS).take_while(|row| is_in_margin(row)).count();
        let count = (1..=most).rfind(is_set_apart).unwrap_or(0);
        found.extend(rows.drain(..count).map(|row| Row {
            page: number,
            baseline: row[0].baseline,
            text: row.iter().map(|line| line.text.as_str()).collect::<Vec<_>>().join(" "),
            is_marginal: is_small(row) || (row[0].baseline - edge).abs() < OUTER_MARGIN * (bottom - top),
            is_at_foot: edge == bottom,
            is_spread: row.len() > 1 || row[0].is_row,
        }));
        rows.reverse();
    }
    found
}

impl Row {
    /// A Roman numeral above the text more likely heads a chapter.
    fn is_folio(&self) -> bool {
        is_folio(&self.text) && (self.is_marginal || self.is_at_foot || self.text.contains(char::is_numeric))
    }

    /// The number of the first page, if a number at its start or its end is that of its own.
    fn first_pages(&self) -> impl Iterator<Item = i64> {
        let ends = [self.text.split(' ').next(), self.text.rsplit(' ').next()].into_iter().flatten();
        let is_counted = |word: &&str| !label(&self.text).is_some_and(|label| label.ends_with(*word));
        ends.filter(is_counted)
            .filter_map(|word| Some(i64::from(word.parse::<u32>().ok()?) - self.page as i64))
    }
}

/// In the body's type, a diary's dates, a letter's greeting and a refrain come again too, so more is asked of it.
fn is_same_head(row: &Row, other: &Row) -> bool {
    let counts_pages = row.first_pages().any(|first| other.first_pages().any(|own| own == first));
    let words = |row: &Row| row.text.replace(char::is_numeric, "");
    if row.is_marginal {
        return counts_pages
            || row.text == other.text
            || words(row) == words(other) && label(&row.text).is_none();
    }
    row.text == other.text && !row.text.ends_with([',', '.', ';', ':', '!', '?'])
        || counts_pages && (row.is_spread || words(row) == words(other) && row.text.split(' ').count() > 2)
}

fn is_number(word: &str) -> bool {
    word.parse::<u16>().is_ok()
        || word.len() < 6 && roman_value(&word.to_uppercase()).is_some_and(|value| value < 50)
}

/// Such as `12`, `xiv`, `- 12 -` and `Page 12 of 30`.
fn is_folio(text: &str) -> bool {
    let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let is_page =
        |word: &str| ["page", "p", "seite", "página", "pagina"].contains(&word.to_lowercase().as_str());
    match words[..] {
        [number] => is_number(number) && !text.ends_with('.'),
        [page, number] | [page, number, _, _] if is_page(page) => is_number(number),
        [number, count] => text.contains('/') && is_number(number) && is_number(count),
        _ => false,
    }
}

/// For each line, whether it is in small type at the foot of a column, from the first there that has a note's mark.
fn footnotes(page: &Page, body_size: f32) -> Vec<bool> {
    let is_small = |line: &Line| line.size < SMALLER * body_size;
    // Without the same mark in the body, it may be a quotation or a table.
    let is_cited = |line: &Line, body: &[Line]| {
        let after = line.text.trim_start_matches(|c: char| {
            c.is_ascii_digit() || RAISED_DIGITS.contains(&c) || "*∗†‡".contains(c)
        });
        let raised = |c: char| c.to_digit(10).map_or(c, |digit| RAISED_DIGITS[digit as usize]);
        let mark: String = line.text[..line.text.len() - after.len()].chars().map(raised).collect();
        !mark.is_empty()
            && after.contains(char::is_alphabetic)
            && body.iter().any(|line| line.text.find(&mark).is_some_and(|at| at > 0))
    };
    let (lines, middle) = (&page.lines, f32::midpoint(page.extent.0, page.extent.1));
    let (mut is_note, mut start) = (vec![false; lines.len()], 0);
    for run in lines.chunk_by(|one, next| is_small(one) == is_small(next)) {
        let end = start + run.len();
        let is_at_foot = run[run.len() - 1].baseline > middle
            && lines.get(end).is_none_or(|next| next.baseline < run[0].baseline);
        if start > 0 && is_small(&run[0]) && is_at_foot {
            is_note[start
                + run
                    .iter()
                    .take(MOST_CARRIED_LINES)
                    .position(|line| is_cited(line, &lines[start.saturating_sub(MOST_COLUMN_LINES)..start]))
                    .unwrap_or(run.len())..end]
                .fill(true);
        }
        start = end;
    }
    is_note
}

/// Whether a row of dots leads to a page number.
fn has_leader(text: &str) -> bool {
    let entry = text.trim_end_matches(char::is_alphanumeric);
    let dots = entry.chars().rev().take_while(|c| ['.', ' ', '·'].contains(c)).filter(|&c| c != ' ').count();
    dots >= LEAST_LEADER_DOTS && is_number(&text[entry.len()..])
}
