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
/// In ems, from one baseline to the next: more than the lines of a paragraph have.
const SET_APART: f32 = 1.6;
/// A head of the left pages comes again two pages on, or four if a chapter opens between.
const REACH: usize = 4;
/// A note's type is under this share of the body's size.
const SMALLER: f32 = 0.92;
const MOST_HEAD_ROWS: usize = 3;
const LEAST_LEADER_DOTS: usize = 4;

/// All the lines at one height, at the top or the bottom of a page.
struct Row {
    page: usize,
    baseline: f32,
    text: String,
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
        if page.lines.iter().filter(|line| has_leader(&line.text)).count() > 1 {
            // The entries of chapters often have none.
            take(page, CONTENTS, &mut |line| {
                has_leader(&line.text) || line.text.rsplit_once(' ').is_some_and(|(_, last)| is_number(last))
            });
        }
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
        others.any(|other| other.text == row.text || counts_pages(row, other))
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
    for row in rows.iter().flatten().filter(|row| is_folio(&row.text) || is_repeated(row)) {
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
    for edge in [top, bottom] {
        let is_in_margin = |row: &[&Line]| {
            (row[0].baseline - edge).abs() < MARGIN * (bottom - top)
                && row
                    .iter()
                    .all(|line| line.size < LARGER * body_size || is_folio(&line.text) && edge == bottom)
        };
        let is_set_apart = |&count: &usize| {
            rows.get(count).is_none_or(|next| {
                (next[0].baseline - rows[count - 1][0].baseline).abs() > SET_APART * body_size
            })
        };
        let most = rows.iter().take(MOST_HEAD_ROWS).take_while(|row| is_in_margin(row)).count();
        let count = (1..=most).rfind(is_set_apart).unwrap_or(0);
        found.extend(rows.drain(..count).map(|row| Row {
            page: number,
            baseline: row[0].baseline,
            text: row.iter().map(|line| line.text.as_str()).collect::<Vec<_>>().join(" "),
        }));
        rows.reverse();
    }
    found
}

/// Whether each starts or ends with a number, and those are as far apart as their pages. Chapters of one page each
/// would pass for that.
fn counts_pages(row: &Row, other: &Row) -> bool {
    let first_pages = |row: &Row| {
        let ends = [row.text.split(' ').next(), row.text.rsplit(' ').next()];
        let is_counted = |word: &&str| !label(&row.text).is_some_and(|label| label.ends_with(*word));
        ends.map(|word| Some(i64::from(word.filter(is_counted)?.parse::<u32>().ok()?) - row.page as i64))
    };
    let is_alike = || {
        let words = |row: &Row| row.text.replace(char::is_numeric, "");
        words(row) == words(other) && label(&row.text).is_none() && !crate::document::ends_sentence(&row.text)
    };
    first_pages(row).iter().flatten().any(|first| first_pages(other).contains(&Some(*first))) || is_alike()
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
    // A note may go on from the page before, but a plain number further down more likely belongs to a table.
    let is_marked = |(place, line): (usize, &Line)| {
        let after = line.text.trim_start_matches(|c: char| c.is_ascii_digit());
        let is_numbered = (1..=3).contains(&(line.text.len() - after.len()))
            && after.trim_start_matches(['.', ' ']).starts_with(char::is_uppercase)
            && after.contains(char::is_lowercase);
        line.text.starts_with(RAISED_DIGITS)
            || place == 0 && (is_numbered || line.text.starts_with(['*', '∗', '†', '‡']))
    };
    let (lines, middle) = (&page.lines, f32::midpoint(page.extent.0, page.extent.1));
    let (mut is_note, mut start) = (vec![false; lines.len()], 0);
    for run in lines.chunk_by(|one, next| is_small(one) == is_small(next)) {
        let end = start + run.len();
        let is_at_foot = run[run.len() - 1].baseline > middle
            && lines.get(end).is_none_or(|next| next.baseline < run[0].baseline);
        if start > 0 && is_small(&run[0]) && is_at_foot {
            is_note[start + run.iter().enumerate().position(is_marked).unwrap_or(run.len())..end].fill(true);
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
