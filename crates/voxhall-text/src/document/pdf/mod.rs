//! A PDF's text layer. Glyphs are gathered into lines, the page's furniture is taken away, and the rest is joined
//! into paragraphs, in the order in which the file draws them.

mod file;
mod furniture;
mod hyphens;
mod lines;
mod paragraphs;
#[cfg(test)]
mod tests;
mod worker;

use std::collections::{HashMap, VecDeque};

use serde::{Deserialize, Serialize};
use unicode_script::{Script, UnicodeScript};

use super::{Document, LeftOut, Scope, TitlePage, count_words, divide_prose, has_words, label};
use file::Contents;
use lines::{Line, Page};
use paragraphs::Paragraph;
pub use worker::isolate_pdf_reader;

/// Type is set apart from the body's by at least this ratio of sizes.
const LARGER: f32 = 1.12;

#[derive(Debug, Deserialize, Serialize, thiserror::Error)]
#[non_exhaustive]
pub enum PdfError {
    #[error("the PDF is damaged or cut short; get a whole copy")]
    Damaged,
    #[error("the PDF is encrypted with a password or DRM; use a copy without it")]
    Encrypted,
    #[error("the PDF is a scan, with no text layer; add one with an OCR program, such as OCRmyPDF")]
    Scan,
    #[error(
        "the PDF's fonts do not say which letters they draw; read it with an OCR program, such as OCRmyPDF"
    )]
    Unmapped,
    #[error(
        "the PDF is written from right to left, and its words would be out of order; save them as UTF-8 text"
    )]
    RightToLeft,
    #[error("the PDF expands to more than {0} MB of memory; divide it, or save its words as UTF-8 text")]
    TooLarge(u64),
    #[error("the PDF takes more than {0} s to read; divide it, or save its words as UTF-8 text")]
    TooSlow(u64),
    #[error("the PDF reader did not start: {0}")]
    NoReader(String),
}

pub(super) fn is_pdf(bytes: &[u8]) -> bool {
    let has = |part: &[u8], mark: &[u8]| part.windows(mark.len()).any(|word| word == mark);
    // Readers allow stray bytes before the header. A text that speaks of one does not end as a PDF does.
    bytes.starts_with(b"%PDF-")
        || has(&bytes[..bytes.len().min(1024)], b"%PDF-") && bytes.trim_ascii_end().ends_with(b"%%EOF")
}

pub(super) fn read(bytes: &[u8], scope: Scope) -> Result<Document, PdfError> {
    let Contents { mut pages, bookmarks, title, author, language } = worker::contents(bytes)?;
    let (body_size, mut left_out) = (body_size(&pages), LeftOut::new());
    if scope == Scope::Work {
        furniture::remove(&mut pages, body_size, &mut left_out);
    }
    let missing = check(&pages)?;
    let paragraphs = paragraphs::join(&pages);
    let levels = bookmarked(&paragraphs, &bookmarks).unwrap_or_else(|| by_size(&paragraphs, body_size));
    let (mut text, mut headings) = (String::new(), Vec::<(u8, std::ops::Range<usize>)>::new());
    let mut previous = "";
    for (paragraph, level) in paragraphs.iter().zip(levels) {
        let mut place = text.len()..text.len() + paragraph.text.len();
        // "Chapter 1" on a line of its own is one heading with the title under it.
        let is_under_label = label::label(previous).is_some_and(|label| label.len() == previous.len());
        if let Some(mut level) = level {
            if is_under_label {
                place.start -= previous.len() + 2;
                let own = headings.pop_if(|(_, last)| last.start == place.start);
                level = own.map_or(level, |(own, _)| own.min(level));
            }
            headings.push((level, place));
        }
        text.extend([&paragraph.text, "\n\n"]);
        previous = &paragraph.text;
    }
    Ok(Document {
        chapters: divide_prose(&text, &headings),
        cues: Vec::new(),
        title_page: TitlePage::new(&title, &[author]),
        language,
        left_out,
        missing,
    })
}

/// Refuses what would be misread, and names the pages that cannot be read.
fn check(pages: &[Page]) -> Result<Vec<String>, PdfError> {
    let characters = || pages.iter().flat_map(|page| &page.lines).flat_map(|line| line.text.chars());
    let count = characters().filter(|c| !c.is_whitespace()).count();
    let is_reversed =
        |c: &char| matches!(c.script(), Script::Arabic | Script::Hebrew | Script::Syriac | Script::Thaana);
    let is_blank = |page: &Page| !page.lines.iter().any(|line| has_words(&line.text));
    let is_picture = |page: &Page| page.is_pictured && is_blank(page);
    if 4 * pages.iter().map(|page| page.unmapped).sum::<usize>() > count {
        return Err(PdfError::Unmapped);
    } else if 4 * characters().filter(is_reversed).count() > count {
        return Err(PdfError::RightToLeft);
    } else if 4 * pages.iter().filter(|page| is_picture(page)).count() > 3 * pages.len() {
        return Err(PdfError::Scan);
    }
    let unread = (1..).zip(pages).filter(|(_, page)| is_picture(page));
    Ok(unread.map(|(number, _)| format!("page {number}")).collect())
}

/// The size that most of the text has.
fn body_size(pages: &[Page]) -> f32 {
    let lines = pages.iter().flat_map(|page| &page.lines);
    commonest(lines.map(|line| (line.size, line.text.len())), 0.1).unwrap_or(1.0)
}

/// Of weighted values, to the nearest `step`.
fn commonest(values: impl Iterator<Item = (f32, usize)>, step: f32) -> Option<f32> {
    let mut weights = std::collections::BTreeMap::new();
    values.for_each(|(value, weight)| *weights.entry((value / step).round() as i32).or_insert(0) += weight);
    weights.into_iter().rev().max_by_key(|&(_, weight)| weight).map(|(steps, _)| steps as f32 * step)
}

/// Each paragraph's level as a heading, if most of the bookmarks are found among them.
fn bookmarked(paragraphs: &[Paragraph], bookmarks: &[(u8, String)]) -> Option<Vec<Option<u8>>> {
    // Either may have a number that the other lacks.
    let key = |title: &str| {
        let labelled = match title.splitn(3, ' ').collect::<Vec<_>>()[..] {
            [kind, _, rest] if label::label(title).is_some() || kind == "Appendix" => Some(rest),
            [letter, _, ..] if letter.len() == 1 => Some(&title[2..]),
            _ => None,
        };
        let letters = labelled.unwrap_or(title).chars().filter(|c| c.is_alphanumeric());
        letters.skip_while(|c| c.is_numeric()).flat_map(char::to_lowercase).collect::<String>()
    };
    let mut waiting = HashMap::<_, VecDeque<_>>::new();
    bookmarks.iter().for_each(|(level, title)| waiting.entry(key(title)).or_default().push_back(*level));
    let mut level =
        |text: &str| waiting.get_mut(&Some(key(text)).filter(|key| !key.is_empty())?)?.pop_front();
    let levels: Vec<_> = paragraphs
        .iter()
        .map(|paragraph| paragraph.may_be_heading().then(|| level(&paragraph.text))?)
        .collect();
    (bookmarks.len() > 1 && 2 * levels.iter().flatten().count() > bookmarks.len()).then_some(levels)
}

/// The larger its type, the shallower its level.
fn by_size(paragraphs: &[Paragraph], body_size: f32) -> Vec<Option<u8>> {
    let level = |paragraph: &Paragraph| {
        let is_heading = paragraph.size >= LARGER * body_size && paragraph.may_be_heading();
        is_heading.then(|| u8::MAX - paragraph.size.round() as u8)
    };
    paragraphs.iter().map(level).collect()
}

fn words_in<'a>(lines: impl IntoIterator<Item = &'a Line>) -> usize {
    lines.into_iter().map(|line| count_words(&line.text)).sum()
}
