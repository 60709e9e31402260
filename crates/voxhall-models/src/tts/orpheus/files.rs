//! Finds a checkpoint, on disk or on the hub.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use voxhall_nn::weights::Gguf;

use crate::codec::snac;
use crate::llm::llama::{LlamaFiles, SETTINGS, WEIGHTS};
use crate::options::LoadOptions;
use crate::source::files::{Files, Location};

pub(super) const FINE_TUNED: &str = "canopylabs/orpheus-3b-0.1-ft";
const PRETRAINED: &str = "canopylabs/orpheus-3b-0.1-pretrained";
/// The multilingual releases are named like `canopylabs/3b-de-ft-research_release`.
const REPO_SIGNS: [&str; 3] = ["orpheus", "canopylabs/", "-research_release"];

pub(super) fn locate(name: &str) -> Option<Location> {
    locate_on_disk(Path::new(name)).or_else(|| locate_on_hub(name))
}

fn locate_on_disk(path: &Path) -> Option<Location> {
    let folder = match path {
        _ if path.is_dir() => path.to_owned(),
        _ if !path.is_file() => return None,
        _ if path.ends_with(WEIGHTS) => path.with_file_name("."),
        _ => {
            let file = path.file_name()?.to_str().filter(|name| is_gguf(name))?;
            return Some(Location {
                files: Files::Folder(path.with_file_name(".")),
                gguf: Some(file.to_owned()),
            });
        }
    };
    let names = || Some(folder.read_dir().ok()?.flatten().flat_map(|entry| entry.file_name().into_string()));
    let has_shards = names()?.any(|name| name.starts_with(WEIGHTS));
    let ggufs: Vec<_> = names()?.filter(|name| is_gguf(name) && !has_shards).collect();
    let is_llama =
        std::fs::read_to_string(folder.join(SETTINGS)).is_ok_and(|text| text.contains("\"llama\""));
    let gguf = <[_; 1]>::try_from(ggufs).ok().map(|[name]| name);
    (is_llama || gguf.is_some()).then_some(Location { files: Files::Folder(folder), gguf })
}

fn locate_on_hub(name: &str) -> Option<Location> {
    let (files, gguf) = match name.to_lowercase().as_str() {
        "orpheus" | "orpheus-3b" => (Files::Hub(FINE_TUNED.to_owned()), None),
        "orpheus-3b-pretrained" => (Files::Hub(PRETRAINED.to_owned()), None),
        // Either a repository and its file, or a repository that is named after its file.
        _ if is_gguf(name) => {
            let (repo, file) = name.rsplit_once('/')?;
            (Files::repo(if repo.contains('/') { repo } else { name })?, Some(file.to_owned()))
        }
        lower if REPO_SIGNS.iter().any(|sign| lower.contains(sign)) => (Files::repo(name)?, None),
        _ => return None,
    };
    Some(Location { files, gguf })
}

fn is_gguf(name: &str) -> bool {
    name.to_lowercase().ends_with(".gguf")
}

pub(super) fn open(Location { files, gguf }: Location) -> Result<LlamaFiles> {
    Ok(match gguf {
        Some(file) => LlamaFiles::Gguf(Gguf::open(&files.get(&file)?)?),
        None => LlamaFiles::Transformers(whole_checkpoint(files)?),
    })
}

fn whole_checkpoint(files: Files) -> Result<Files> {
    let is_collection = matches!(&files, Files::Hub(repo) if repo.to_lowercase().ends_with("-gguf"));
    ensure!(!is_collection, "name one of its files, as in {}/FILE.gguf", files.name());
    Ok(files)
}

/// Returns the folder, or the GGUF file.
pub(super) fn fetch(name: &str, options: &LoadOptions) -> Result<PathBuf> {
    let Location { files, gguf } = locate(name).context("it is no longer there")?;
    let path = match gguf {
        Some(file) => files.get(&file)?,
        None => LlamaFiles::fetch(&whole_checkpoint(files)?)?,
    };
    snac::locate(options.codec.as_deref()).map(|_| path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_map_to_repositories_and_their_files() {
        let found = |name| {
            locate(name)
                .map(|location| [location.files.name(), location.name()].join(" "))
                .unwrap_or_default()
        };
        assert_eq!(found("Orpheus"), [FINE_TUNED; 2].join(" "));
        assert_eq!(found("canopylabs/3b-de-ft"), "canopylabs/3b-de-ft canopylabs/3b-de-ft");
        assert_eq!(found("someone/Orpheus-GGUF/a-0.1-q8_0.gguf"), "someone/Orpheus-GGUF a-0.1-q8_0");
        assert_eq!(found("someone/de.gguf"), "someone/de.gguf de");
        assert_eq!(["../orpheus", "/a/b/orpheus.gguf", "a/b/orpheus", "meta/llama"].map(found), [""; 4]);
    }
}
