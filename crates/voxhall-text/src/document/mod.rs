//! Divides a text, a web page, a Word document, a PDF or a book into chapters, and subtitles into cues.

mod archive;
mod captions;
mod docx;
mod epub;
mod label;
mod markdown;
mod pdf;
mod plain;
#[cfg(test)]
mod tests;
mod web;
mod xhtml;

use std::collections::BTreeMap;
use std::ops::Range;

use crate::clean::guarded;
use crate::encoding::{MOST_TEXT_BYTES, decode_as};
use crate::{Encoding, NotText};
use archive::Archive;
pub use captions::TimedText;
pub use pdf::{PdfError, isolate_pdf_reader};

const MOST_TITLE_CHARS: usize = 200;
const MOST_TAG_BYTES: usize = 35;

/// How many words of each kind, such as "notes", are not read.
pub type LeftOut = BTreeMap<&'static str, usize>;

#[derive(Debug, Default)]
pub struct Document {
    pub chapters: Vec<Chapter>,
    /// Those of subtitles, in order. Their one chapter is all their text.
    pub cues: Vec<TimedText>,
    pub title_page: TitlePage,
    /// The tag that it gives itself, such as `es-MX`.
    pub language: Option<String>,
    pub left_out: LeftOut,
    /// The pages that a book names and lacks, or that a PDF has only as pictures.
    pub missing: Vec<String>,
}

/// What a document says of itself.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct TitlePage {
    pub title: Option<String>,
    pub author: Option<String>,
    /// A picture's file, of any kind.
    pub cover: Option<Vec<u8>>,
}

impl TitlePage {
    fn new(own_title: &str, authors: &[String]) -> Self {
        Self { title: title(own_title), author: title(&authors.join(", ")), cover: None }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// Without front and back matter, notes and menus, unless there is nothing else.
    #[default]
    Work,
    Everything,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chapter {
    pub title: Option<String>,
    /// All that is to be spoken, with its heading.
    pub text: String,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DocumentError {
    #[error(transparent)]
    NotText(#[from] NotText),
    #[error(transparent)]
    Pdf(#[from] PdfError),
    #[error("the subtitle on line {line} cannot be used: {cause}")]
    Cue { line: usize, cause: &'static str },
    #[error(
        "it is a zip archive, but not an EPUB or a Word document; save it as one of those, or as UTF-8 text"
    )]
    NotEpub,
    #[error("the book is locked by DRM; use a copy without it")]
    Drm,
    #[error("it lacks its file {0:?}; get a whole copy")]
    Missing(String),
    #[error("its file {file:?} cannot be read: {cause}")]
    Unreadable { file: String, cause: String },
    #[error("the archive is damaged or cut short ({0}); get a whole copy")]
    Damaged(String),
    #[error("it holds more than {} MB of text; divide it", MOST_TEXT_BYTES >> 20)]
    TooLarge,
    #[error("it has no words, or only pictures of them")]
    NoWords,
}

impl Document {
    /// Finds the kind of document from its bytes. `encoding` is for text with no byte order mark.
    pub fn read(bytes: &[u8], encoding: &'static Encoding, scope: Scope) -> Result<Self, DocumentError> {
        let mut document = if let [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] = bytes {
            let mut archive = Archive::open(bytes, encoding)?;
            let read = if archive.find(docx::BODY).is_some() { docx::read } else { epub::read };
            read(&mut archive, scope)?
        } else if pdf::is_pdf(bytes) {
            pdf::read(bytes, scope)?
        } else if bytes.len() as u64 > MOST_TEXT_BYTES {
            return Err(DocumentError::TooLarge);
        } else {
            let text = decode_as(bytes, encoding)?;
            if captions::is_captions(&text) {
                captions::read(&text, scope)?
            } else if web::is_page(&text) {
                web::read(&text, scope)
            } else {
                let title_page = markdown::title_page(&text);
                return Ok(Self { chapters: divide_text(&text), title_page, ..Self::default() });
            }
        };
        document.left_out.retain(|_, words| *words > 0);
        document.language =
            document.language.map(|tag| tag.trim().to_owned()).filter(|tag| is_language_tag(tag));
        if document.chapters.iter().any(|chapter| has_words(&chapter.text)) {
            Ok(document)
        } else if !document.left_out.is_empty() {
            Self::read(bytes, encoding, Scope::Everything)
        } else {
            Err(document.missing.into_iter().next().map_or(DocumentError::NoWords, DocumentError::Missing))
        }
    }
}

fn is_language_tag(tag: &str) -> bool {
    let code = tag.split(['-', '_']).next().unwrap_or_default();
    let is_plain =
        tag.len() <= MOST_TAG_BYTES && tag.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    is_plain && (2..=3).contains(&code.len()) && code != "und"
}

/// For text that came out of markup, whose headings are known with their levels.
fn divide_prose(text: &str, headings: &[(u8, Range<usize>)]) -> Vec<Chapter> {
    let chapter_headings = match chapter_level(headings.iter().map(|(level, _)| usize::from(*level))) {
        Some(deepest) => headings.iter().filter(|(level, _)| usize::from(*level) <= deepest).collect(),
        None => Vec::from_iter(headings.first().filter(|(_, place)| place.start == 0)),
    };
    let heading = |(_, place): &(u8, Range<usize>)| Heading {
        lines: place.clone(),
        title: title(&text[place.clone()]),
    };
    let mut headings: Vec<_> = chapter_headings.into_iter().map(heading).collect();
    // Many people make their headings by hand, in bold.
    if headings.len() < 2 {
        headings = merged(headings, plain::headings(text, &[]).unwrap_or_default());
    }
    let chapters = divide(text, &headings).into_iter();
    chapters.map(|chapter| Chapter { text: guarded(&chapter.text), ..chapter }).collect()
}

/// The chapters of a text or of Markdown, put together, are all of it but its front matter.
fn divide_text(text: &str) -> Vec<Chapter> {
    let text = markdown::without_front_matter(text);
    let outline = markdown::Outline::of(text);
    let labelled = || plain::headings(text, &outline.fences);
    let is_underlined = |heading: &Heading| !text[heading.lines.clone()].trim_start().starts_with('#');
    let headings = match outline.chapter_headings() {
        // Plain text underlines too, often only its title and its contents.
        Some(marked) if marked.iter().all(is_underlined) => {
            Some(merged(marked, labelled().unwrap_or_default()))
        }
        marked => marked.or_else(labelled),
    };
    divide(text, &headings.unwrap_or_else(|| outline.opening_heading(text)))
}

#[derive(Clone)]
struct Heading {
    /// From the start of a line.
    lines: Range<usize>,
    title: Option<String>,
}

/// One label alone is more likely a line of prose.
fn merged(mut headings: Vec<Heading>, labelled: Vec<Heading>) -> Vec<Heading> {
    if labelled.len() > 1 {
        headings.extend(labelled);
        headings.sort_by_key(|heading| heading.lines.start);
        headings.dedup_by(|later, earlier| later.lines.start < earlier.lines.end);
    }
    headings
}

/// A heading with nothing under it, such as that of a part, stays with the chapter that follows.
fn divide(text: &str, headings: &[Heading]) -> Vec<Chapter> {
    let (mut chapters, mut start) = (Vec::new(), 0);
    let first = headings.first().map_or(text.len(), |heading| heading.lines.start);
    if !is_bare_title(&text[..first]) {
        chapters.push(Chapter { title: None, text: text[..first].to_owned() });
        start = first;
    }
    let ends = headings.iter().skip(1).map(|next| next.lines.start).chain([text.len()]);
    for (heading, end) in headings.iter().zip(ends) {
        if text.get(heading.lines.end..end).is_some_and(has_words) {
            chapters.push(Chapter { title: heading.title.clone(), text: text[start..end].to_owned() });
            start = end;
        }
    }
    match chapters.last_mut() {
        Some(last) => last.text.push_str(&text[start..]),
        None if text.is_empty() => {}
        None => chapters.push(Chapter { title: None, text: text.to_owned() }),
    }
    chapters
}

/// A few short lines that are not sentences, such as a title and its author.
fn is_bare_title(text: &str) -> bool {
    let mut lines = text.lines().filter(|line| has_words(line));
    lines.by_ref().take(3).all(|line| label::is_short(line) && !ends_sentence(line)) && lines.next().is_none()
}

fn ends_sentence(line: &str) -> bool {
    line.trim_end()
        .trim_end_matches(['"', '\'', '”', '’', '»', '」', ')'])
        .trim_end_matches(crate::words::RAISED_DIGITS)
        .ends_with(['.', '!', '?', '…', '。', '！', '？'])
}

fn has_words(text: &str) -> bool {
    text.chars().any(char::is_alphanumeric)
}

fn count_words(text: &str) -> usize {
    text.split_whitespace().filter(|word| has_words(word)).count()
}

/// On one line, and of a length to show.
fn title(text: &str) -> Option<String> {
    let spaced = text.split_whitespace().flat_map(|word| [" ", word]).skip(1);
    Some(spaced.flat_map(str::chars).take(MOST_TITLE_CHARS).collect::<String>())
        .filter(|title| has_words(title))
}

/// The shallowest level that occurs more than once is that of the chapters.
fn chapter_level(levels: impl Iterator<Item = usize>) -> Option<usize> {
    let mut seen = std::collections::HashSet::new();
    levels.filter(|&level| !seen.insert(level)).min()
}
