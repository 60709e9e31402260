//! What the parser finds in a PDF: its pages' lines, its bookmarks and its title.

use std::collections::HashSet;
use std::io;

use flate2::read::ZlibDecoder;
use hayro_interpret::hayro_syntax::object::dict::keys::{
    CONTENTS, COUNT, FIRST, LANG, NEXT, OUTLINES, PAGES, TITLE,
};
use hayro_interpret::hayro_syntax::object::{self, Array, Dict, Stream};
use hayro_interpret::hayro_syntax::{Filter, LoadPdfError, Pdf, page};
use hayro_interpret::kurbo::Rect;
use hayro_interpret::{
    Context, InterpreterCache, InterpreterSettings, RenderContent, TransformExt, interpret_page,
};
use serde::{Deserialize, Serialize};

use super::PdfError;
use super::lines::{Page, Typesetter};
use crate::encoding::MOST_TEXT_BYTES;

/// Some programs add padding, or a signature of their own, after the end mark.
const MOST_TRAILING_BYTES: usize = 1 << 16;
/// PDFDocEncoding, from 0x80. The rest of it is Latin-1.
const OWN_CHARACTERS: &str = "•†‡…—–ƒ⁄‹›−‰„“”‘’‚™ﬁﬂŁŒŠŸŽıłœšž €";

#[derive(Deserialize, Serialize)]
pub(super) struct Contents {
    pub pages: Vec<Page>,
    /// Each with its depth from 1, in order.
    pub bookmarks: Vec<(u8, String)>,
    pub title: String,
    pub author: String,
    pub language: Option<String>,
}

impl Contents {
    pub fn read(file: Vec<u8>) -> Result<Self, PdfError> {
        // The parser would make what it can of half a file, and lose the rest in silence.
        let tail = &file[file.len().saturating_sub(MOST_TRAILING_BYTES)..];
        let after_last_object = tail.windows(6).rposition(|word| word == b"endobj").unwrap_or(0);
        if !tail[after_last_object..].windows(5).any(|word| word == b"%%EOF") {
            return Err(PdfError::Damaged);
        }
        let is_locked = tail[after_last_object..].windows(8).any(|word| word == b"/Encrypt");
        let pdf = Pdf::new(file).map_err(|error| match error {
            LoadPdfError::Invalid if !is_locked => PdfError::Damaged,
            _ => PdfError::Encrypted,
        })?;
        let (cache, mut pages, mut bytes) = (InterpreterCache::new(), Vec::new(), 0);
        for page in pdf.pages().iter() {
            let page = Some(typeset(page, &cache)).filter(|_| is_sound(page)).ok_or(PdfError::Damaged)?;
            bytes += page.lines.iter().map(|line| line.text.len() as u64).sum::<u64>();
            if bytes > MOST_TEXT_BYTES {
                return Err(PdfError::TooLarge(MOST_TEXT_BYTES >> 20));
            }
            pages.push(page);
        }
        let root: Dict = pdf.xref().get(pdf.xref().root_id()).unwrap_or_default();
        let promised = root.get::<Dict>(PAGES).and_then(|tree| tree.get::<usize>(COUNT));
        if pages.len() < promised.unwrap_or(1) {
            return Err(PdfError::Damaged);
        }
        let stated = |field: &Option<Box<[u8]>>| decode(field.as_deref().unwrap_or_default());
        Ok(Self {
            pages,
            bookmarks: bookmarks(&root),
            title: stated(&pdf.metadata().title),
            author: stated(&pdf.metadata().author),
            language: string(&root, LANG),
        })
    }
}

fn typeset<'a>(page: &page::Page<'a>, cache: &InterpreterCache<'a>) -> Page {
    let (width, height) = page.render_dimensions();
    let paper = Rect::new(0.0, 0.0, width.into(), height.into());
    // Annotations are readers' remarks.
    let settings = InterpreterSettings { render_content: RenderContent::PAGE, ..Default::default() };
    let mut context =
        Context::new(page.initial_transform(true).to_kurbo(), paper, cache, page.xref(), settings);
    let mut typesetter = Typesetter::new(paper);
    interpret_page(page, &mut context, &mut typesetter);
    typesetter.finish()
}

/// The parser reads past damage, and would give scrambled words.
fn is_sound(page: &page::Page) -> bool {
    let is_whole = |part: Stream| {
        let unpacked = || io::copy(&mut ZlibDecoder::new(&*part.raw_data()), &mut io::sink());
        // Some programs leave out the checksum.
        let is_scrambled = part.filters().first() == Some(&Filter::FlateDecode)
            && unpacked().is_err_and(|error| error.kind() != io::ErrorKind::UnexpectedEof);
        !is_scrambled && part.decoded_data().is_ok()
    };
    match (page.raw().get::<Array>(CONTENTS), page.raw().get::<Stream>(CONTENTS)) {
        (Some(parts), _) => {
            parts.filter_iter().map(is_whole).filter(|&is_whole| is_whole).count() == parts.raw_iter().count()
        }
        (_, Some(only)) => is_whole(only),
        _ => page.raw().get_ref(CONTENTS).is_none(),
    }
}

fn bookmarks(root: &Dict) -> Vec<(u8, String)> {
    let first = root.get::<Dict>(OUTLINES).and_then(|outlines| outlines.get::<Dict>(FIRST));
    let (mut waiting, mut seen, mut found) =
        (Vec::from_iter(first.map(|first| (1_u8, first))), HashSet::new(), Vec::new());
    while let Some((depth, entry)) = waiting.pop() {
        // Entries may link in a circle.
        if seen.insert(entry.data().as_ptr()) {
            found.extend(string(&entry, TITLE).map(|title| (depth, title)));
            waiting.extend(entry.get(NEXT).map(|next| (depth, next)));
            waiting.extend(entry.get(FIRST).map(|child| (depth.saturating_add(1), child)));
        }
    }
    found
}

pub(super) fn string(dictionary: &Dict, key: &[u8]) -> Option<String> {
    dictionary.get::<object::String>(key).map(|text| decode(text.as_bytes()))
}

fn decode(text: &[u8]) -> String {
    let own = |&byte: &u8| {
        byte.checked_sub(0x80).and_then(|at| OWN_CHARACTERS.chars().nth(at.into())).unwrap_or(byte.into())
    };
    match encoding_rs::Encoding::for_bom(text) {
        Some((encoding, _)) => encoding.decode(text).0.into_owned(),
        None => text.iter().map(own).collect(),
    }
}
