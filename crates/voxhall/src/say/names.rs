//! Names the files of a book's chapters.

use std::path::Path;

use anyhow::{Context, Result};
use voxhall_audio::Metadata;
use voxhall_text::{Chapter, Subtitles};

use super::recorder::OutputFormat;
use super::volume::Volume;

const MOST_TITLE_BYTES: usize = 80;

pub fn is_folder(output: &Path) -> bool {
    output.is_dir()
        || output.extension().is_none()
        || output.to_string_lossy().ends_with(std::path::is_separator)
}

/// `book.mp3` gives `book-01-the-storm.mp3`, and a folder, which is made, gives `01-the-storm.wav` in it.
/// The chapters have their numbers among the `count` of the whole book.
pub fn of_chapters(
    output: &Path,
    chapters: Vec<(usize, Chapter)>,
    count: usize,
    form: &OutputFormat,
    book: &Metadata,
) -> Result<Vec<Volume>> {
    let (folder, stem, extension) = if is_folder(output) {
        std::fs::create_dir_all(output)
            .with_context(|| format!("cannot make the folder {}", output.display()))?;
        (output, String::new(), form.format.name().into())
    } else {
        let stem = format!("{}-", output.file_stem().unwrap_or_default().display());
        (output.parent().unwrap_or(output), stem, output.extension().unwrap_or_default().to_string_lossy())
    };
    let digits = count.to_string().len().max(2);
    let volume = |(number, chapter): (usize, Chapter)| {
        let name = format!("{stem}{number:0digits$}{}", slug(chapter.title.as_deref().unwrap_or_default()));
        let file = |extension: &str| folder.join(format!("{name}.{extension}"));
        let subtitles = form.subtitles.map(|kind| file(if kind == Subtitles::Srt { "srt" } else { "vtt" }));
        Volume::of_chapter(file(&extension), subtitles, book, (number, chapter), count)
    };
    Ok(chapters.into_iter().map(volume).collect())
}

/// Only letters and digits are kept, so a title can never lead to another folder.
fn slug(title: &str) -> String {
    let title = title.to_lowercase().replace(['\'', '’'], "");
    let words = title.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let slug: String = words.flat_map(|word| ["-", word]).collect();
    slug[..slug.floor_char_boundary(MOST_TITLE_BYTES)].trim_end_matches('-').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_stays_a_short_plain_name() {
        assert_eq!(["../../Zoë’s <Storm>: I", "***", "雨"].map(slug), ["-zoës-storm-i", "", "-雨"]);
        assert_eq!(slug(&"雨".repeat(200)).len(), 79);
    }
}
