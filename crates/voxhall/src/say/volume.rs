//! What goes into each file: its parts, and its tags.

use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use voxhall_audio::{Cover, Metadata};
use voxhall_text::{Chapter, TimedText, TitlePage};

use super::Arguments;

/// One file's worth.
pub struct Volume {
    pub parts: Vec<Part>,
    /// It has a chapter for each part, or none.
    pub metadata: Metadata,
    pub audio: PathBuf,
    pub subtitles: Option<PathBuf>,
}

/// A chapter, or a subtitle to dub.
pub struct Part {
    pub text: String,
    /// The seconds that a subtitle is to be spoken in.
    pub time: Option<Range<f64>>,
}

impl Part {
    pub fn of_cue(TimedText { text, time }: TimedText) -> Self {
        Self { text, time: Some(time) }
    }
}

impl Volume {
    pub fn text(&self) -> String {
        self.parts.iter().map(|part| part.text.as_str()).collect()
    }

    /// All the chapters in one file. They have their numbers in the whole book.
    pub fn of_book(
        audio: &Path,
        subtitles: Option<PathBuf>,
        book: &Metadata,
        chapters: Vec<(usize, Chapter)>,
    ) -> Self {
        let mut metadata = book.clone();
        if chapters.len() > 1 {
            let mark = |(number, chapter): &(usize, Chapter)| (title(*number, chapter), Default::default());
            metadata.chapters = chapters.iter().map(mark).collect();
        }
        let parts = chapters.into_iter().map(|(_, Chapter { text, .. })| Part { text, time: None }).collect();
        Self { parts, metadata, audio: audio.to_owned(), subtitles }
    }

    /// One of a book's `count` chapters, as a track of its album.
    pub fn of_chapter(
        audio: PathBuf,
        subtitles: Option<PathBuf>,
        book: &Metadata,
        (number, chapter): (usize, Chapter),
        count: usize,
    ) -> Self {
        let metadata = Metadata {
            title: Some(title(number, &chapter)),
            track: u16::try_from(number).ok().zip(u16::try_from(count).ok()),
            ..book.clone()
        };
        Self { parts: vec![Part { text: chapter.text, time: None }], metadata, audio, subtitles }
    }
}

/// A bare number, since "Chapter 3" may be another chapter's title, or of another language.
fn title(number: usize, chapter: &Chapter) -> String {
    chapter.title.clone().unwrap_or_else(|| number.to_string())
}

/// The tags of the whole book. Flags overrule the document, and one with no title goes by its file's name.
pub fn metadata(arguments: &Arguments, own: TitlePage) -> Result<Metadata> {
    let file = arguments.file.as_deref().filter(|path| *path != Path::new("-"));
    let file_name = || Some(file?.file_stem()?.display().to_string());
    let title = arguments.title.clone().or(own.title).or_else(file_name);
    let cover = match (&arguments.cover, own.cover) {
        (Some(path), _) => Some(read_cover(path).with_context(|| format!("cannot use {}", path.display()))?),
        (None, Some(bytes)) => Cover::new(&bytes)
            .inspect_err(|error| tracing::warn!("the book's own is left out: {error}; give one with --cover"))
            .ok(),
        (None, None) => None,
    };
    let author = arguments.author.clone().or(own.author);
    Ok(Metadata { album: title.clone(), title, author, cover, ..Metadata::default() })
}

fn read_cover(path: &Path) -> Result<Cover> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(Cover::MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(Cover::new(&bytes)?)
}
