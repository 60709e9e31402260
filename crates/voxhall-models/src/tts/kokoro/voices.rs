//! Kokoro's voices. Each is a file with a style for every length of utterance.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::symbols::{LANGUAGES, language_of};

pub(super) const STYLE_WIDTH: usize = 256;
pub(super) const DEFAULT: &str = "af_heart";
/// The official files have 510.
const MOST_STYLES: u64 = 1024;

type Styles = Vec<[f32; STYLE_WIDTH]>;

pub(super) struct Voices(Vec<(String, Styles)>);

impl Voices {
    pub fn read(files: &[PathBuf]) -> Result<Self> {
        let read = |path: &PathBuf| {
            let (bytes, style_bytes) = (path.metadata()?.len(), size_of::<[f32; STYLE_WIDTH]>() as u64);
            let is_whole =
                bytes.is_multiple_of(style_bytes) && (1..=MOST_STYLES).contains(&(bytes / style_bytes));
            ensure!(
                is_whole,
                "it has {bytes} bytes, which is not a list of styles of {style_bytes} bytes each"
            );
            let values: Vec<_> =
                std::fs::read(path)?.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
            let mut styles = values.as_chunks().0.to_vec();
            // A file may be padded to 512.
            while styles.len() > 510 && styles.pop_if(|style| *style == [0.0; STYLE_WIDTH]).is_some() {}
            // The format has no header, and other bytes read as floats are vast or not finite.
            let is_sound = styles.as_flattened().iter().all(|value| value.abs() < 100.0);
            ensure!(is_sound, "it is damaged, or is not a Kokoro voice");
            Ok((name_of(path), styles))
        };
        files
            .iter()
            .map(|path| read(path).with_context(|| format!("cannot read the voice {}", path.display())))
            .collect::<Result<_>>()
            .map(Self)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    /// For an utterance of so many ids. The sizes of the shares add up to 1.
    pub fn style(&self, blend: &[(usize, f32)], ids: usize) -> [f32; STYLE_WIDTH] {
        let mut style = [0.0; STYLE_WIDTH];
        for &(voice, share) in blend {
            // The first is for one phoneme, between the two ids that are not phonemes.
            let styles = &self.0[voice].1;
            let own = styles[ids.saturating_sub(3).min(styles.len() - 1)];
            style.iter_mut().zip(own).for_each(|(sum, value)| *sum += share * value);
        }
        style
    }
}

pub(super) fn name_of(file: &Path) -> String {
    file.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn describe(name: &str) -> String {
    let about = |index: usize| {
        format!(
            "{} voice, {}",
            if name[1..].starts_with('f') { "Female" } else { "Male" },
            LANGUAGES[index].2
        )
    };
    language_of(name).map_or("Kokoro voice".to_owned(), about)
}
