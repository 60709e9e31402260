//! Finds a voice's two files, on disk or on the hub.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use voxhall_engine::ModelInfo;

use super::config::Config;
use crate::aliases::DEFAULT_MODEL;
use crate::source::hub;

pub(crate) const REPO: &str = "rhasspy/piper-voices";
const QUALITIES: [&str; 4] = ["x_low", "low", "medium", "high"];

pub(super) fn recognises(name: &str) -> bool {
    hub_path(name).is_some() || is_onnx(Path::new(name)) || !onnx_files(Path::new(name)).is_empty()
}

/// Whether it is written like `en_US-ljspeech-medium`. The disk is not looked at.
pub(crate) fn is_published_name(name: &str) -> bool {
    name.contains('_') && hub_path(name).is_some()
}

/// It downloads only the settings.
pub(super) fn describe(name: &str) -> Result<ModelInfo> {
    let (model, settings) = match hub_path(name).filter(|_| onnx_files(Path::new(name)).is_empty()) {
        Some(file) => (PathBuf::from(&file), hub::fetch(REPO, &format!("{file}.json"))?),
        None => fetch(name).and_then(|model| Ok((model.clone(), config_of(&model)?)))?,
    };
    let (config, id) = (Config::read(&settings)?, model.file_stem().unwrap_or_default().to_string_lossy());
    Ok(config.describe(&id, 0, config.num_speakers.map_or(1, usize::from)))
}

/// Whether a folder has `.onnx` files and no settings for any, so that they may be another family's.
pub(crate) fn lacks_settings(folder: &Path) -> bool {
    let files = onnx_files(folder);
    !files.is_empty() && files.iter().all(|file| config_of(file).is_err())
}

/// Returns the `.onnx` file.
pub(super) fn fetch(name: &str) -> Result<PathBuf> {
    let path = Path::new(name);
    if is_onnx(path) {
        ensure!(path.is_file(), "there is no file {name}");
        return Ok(path.to_owned());
    }
    match (&onnx_files(path)[..], hub_path(name)) {
        ([file], _) => Ok(file.clone()),
        ([], Some(file)) => {
            // The small file goes first, so that a wrong name or an unsupported voice fails quickly.
            Config::read(&hub::fetch(REPO, &format!("{file}.json"))?)?;
            hub::fetch(REPO, &file)
        }
        (files, _) => bail!("{name} holds {} voices; name one .onnx file", files.len()),
    }
}

pub(super) fn config_of(model: &Path) -> Result<PathBuf> {
    let beside = model.with_added_extension("json");
    let found = [beside.clone(), model.with_extension("json")].into_iter().find(|path| path.is_file());
    // The hub can move on between two downloads, which leaves the files in different snapshots.
    let in_cache = || hub::cached_file(REPO, &format!("{}.json", hub_path(model.file_stem()?.to_str()?)?));
    found.or_else(in_cache).with_context(|| format!("its settings, {}, are missing", beside.display()))
}

/// Where the repository keeps a voice named like `en_US-ljspeech-medium`.
fn hub_path(name: &str) -> Option<String> {
    let name = if ["piper", REPO].contains(&name) { DEFAULT_MODEL } else { name };
    let (locale, rest) = name.split_once('-')?;
    let ((language, _), (speaker, quality)) = (locale.split_once('_')?, rest.rsplit_once('-')?);
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'));
    (is_plain && QUALITIES.contains(&quality))
        .then(|| format!("{language}/{locale}/{speaker}/{quality}/{name}.onnx"))
}

fn is_onnx(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

fn onnx_files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    // macOS leaves a `._` file beside each file that it copies to another file system.
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    visible.map(|entry| entry.path()).filter(|path| is_onnx(path)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_map_to_the_repository_layout() {
        let path = |name| hub_path(name).unwrap_or_default();
        assert_eq!(path("de_DE-eva_k-x_low"), "de/de_DE/eva_k/x_low/de_DE-eva_k-x_low.onnx");
        assert_eq!(path("pt_PT-tugão-medium"), "pt/pt_PT/tugão/medium/pt_PT-tugão-medium.onnx");
        assert_eq!(path("piper"), path(DEFAULT_MODEL));
        assert_eq!(["en_US-amy", "en_US-../../x-low", "amy-low", ""].map(path), ["", "", "", ""]);
    }
}
