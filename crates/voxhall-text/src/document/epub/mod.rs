//! EPUB 2 and 3. The spine is made into one text, which is then cut where chapters start.

mod contents;
mod package;
#[cfg(test)]
pub(super) mod tests;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::archive::{Archive, resolve, unescape};
use super::label::label;
use super::xhtml::{Omit, Page};
use super::{Chapter, Document, DocumentError, LeftOut, Scope, TitlePage, chapter_level, has_words, title};
use crate::clean::guarded;
use package::Package;

/// Each chapter's place in the text, with its title in the table of contents.
type Starts = BTreeMap<usize, Option<String>>;

#[derive(Default)]
struct Book {
    text: String,
    /// By their numbers in the archive.
    files: HashMap<usize, File>,
    headings: Vec<Range<usize>>,
    left_out: LeftOut,
}

struct File {
    start: usize,
    anchors: HashMap<String, usize>,
    opens_with_main_heading: bool,
}

pub(super) fn read(archive: &mut Archive, scope: Scope) -> Result<Document, DocumentError> {
    let (package, mut book) = (Package::read(archive)?, Book::default());
    let omit = if scope == Scope::Work { Omit::Apparatus } else { Omit::Nothing };
    let mut missing = package.unlisted;
    for path in package.spine {
        match archive.find(&path) {
            Some(number) => book.add(number, Page::read(&archive.read(&path)?, omit)),
            None => missing.push(path),
        }
    }
    let mut tables = package.contents.iter().map(|path| book.listed_starts(archive, path));
    let mut starts = tables.find(|starts| !starts.is_empty()).unwrap_or_default();
    // Long chapters are split over files, but a table with one entry says nothing of that.
    let follows_table = starts.len() > 1;
    for file in book.files.values().filter(|file| !follows_table || file.opens_with_main_heading) {
        starts.entry(file.start).or_default();
    }
    starts.entry(0).or_default();
    let cover = package.cover.and_then(|path| archive.read_bytes(&path).ok());
    Ok(Document {
        chapters: book.cut(&starts),
        cues: Vec::new(),
        title_page: TitlePage { cover, ..package.title_page },
        language: package.language,
        left_out: book.left_out,
        missing,
    })
}

impl Book {
    fn add(&mut self, number: usize, page: Page) {
        for (name, words) in &page.left_out {
            *self.left_out.entry(name).or_default() += words;
        }
        // Its title in the table of contents must not pass to the file after it.
        if !has_words(&page.text) && !page.left_out.is_empty() {
            return;
        }
        let (page, start) = (if has_words(&page.text) { page } else { Page::default() }, self.text.len());
        let opens_with_main_heading =
            page.headings.first().is_some_and(|(level, place)| *level <= 2 && place.start == 0);
        self.text.push_str(&page.text);
        self.headings.extend(page.headings.iter().map(|(_, place)| start + place.start..start + place.end));
        self.files.insert(number, File { start, anchors: page.anchors, opens_with_main_heading });
    }

    /// A book can be read without its table of contents, so a broken one counts as empty.
    fn listed_starts(&self, archive: &mut Archive, path: &str) -> Starts {
        let entries = contents::entries(&archive.read(path).unwrap_or_default());
        let chapter_depth = chapter_level(entries.iter().map(|entry| entry.depth)).unwrap_or(usize::MAX);
        let mut starts = Starts::new();
        for entry in entries {
            let file = archive.find(&resolve(path, &entry.link)).and_then(|number| self.files.get(&number));
            let Some(file) = file else { continue };
            let anchor = entry.link.split_once('#').and_then(|(_, id)| file.anchors.get(&unescape(id)));
            let (offset, title) = (anchor.copied().unwrap_or(0), title(&entry.label));
            let is_lost = anchor.is_none() && entry.link.contains('#');
            let is_chapter = entry.depth <= chapter_depth || title.as_deref().and_then(label).is_some();
            if is_chapter && !is_lost {
                starts.insert(file.start + offset, title);
            } else if offset == 0 {
                starts.entry(file.start).or_insert(title);
            }
        }
        starts
    }

    fn cut(&self, starts: &Starts) -> Vec<Chapter> {
        let ends = starts.keys().skip(1).copied().chain([self.text.len()]);
        let chapter = |((&start, listed), end): ((&usize, &Option<String>), usize)| {
            let first_heading = || {
                let next = self.headings.get(self.headings.partition_point(|place| place.start < start));
                title(&self.text[next.filter(|place| place.start < end)?.clone()])
            };
            let text = &self.text[start..end];
            has_words(text)
                .then(|| Chapter { title: listed.clone().or_else(first_heading), text: guarded(text) })
        };
        starts.iter().zip(ends).filter_map(chapter).collect()
    }
}
