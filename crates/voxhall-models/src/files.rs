//! A model's files, in a folder or in a repository of the hub.

use std::collections::{BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::hub;

pub(crate) enum Files {
    Folder(PathBuf),
    Hub(String),
}

#[derive(Deserialize)]
struct Index {
    weight_map: HashMap<String, String>,
}

impl Files {
    /// A repository, if the name is written like one and is not a mistyped path.
    pub fn repo(name: &str) -> Option<Self> {
        let (owner, repo) = name.split_once('/')?;
        let is_plain = |part: &str| {
            part.starts_with(char::is_alphanumeric)
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        (is_plain(owner) && is_plain(repo) && !Path::new(owner).is_dir()).then(|| Self::Hub(name.to_owned()))
    }

    /// The repository's name, or the folder's.
    pub fn name(&self) -> String {
        match self {
            Self::Hub(repo) => repo.clone(),
            Self::Folder(folder) => {
                let folder = folder.canonicalize().unwrap_or_else(|_| folder.clone());
                // The hub's cache has `models--OWNER--NAME/snapshots/COMMIT`.
                let cached = folder
                    .ancestors()
                    .nth(2)
                    .and_then(|repo| repo.file_name()?.to_str()?.strip_prefix("models--"));
                match cached {
                    Some(repo) => repo.replacen("--", "/", 1),
                    None => folder.file_name().unwrap_or_default().to_string_lossy().into_owned(),
                }
            }
        }
    }

    /// Where a file is on this machine, once it has been downloaded if need be.
    pub fn get(&self, file: &str) -> Result<PathBuf> {
        match self {
            Self::Hub(repo) => hub::fetch(repo, file),
            Self::Folder(folder) => {
                let path = folder.join(file);
                ensure!(path.is_file(), "{} is missing", path.display());
                Ok(path)
            }
        }
    }

    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        read_json(&self.get(file)?)
    }

    /// A file of weights, or else the files that its index lists.
    pub fn shards(&self, file: &str) -> Result<Vec<PathBuf>> {
        let index = format!("{file}.index.json");
        // Asking the hub for a file that it lacks would need the network at every start.
        if !matches!(self, Self::Hub(repo) if hub::cached_file(repo, &index).is_some()) {
            match self.get(file) {
                Ok(path) => return Ok(vec![path]),
                Err(error) if self.get(&index).is_err() => return Err(error),
                Err(_) => {}
            }
        }
        let folder = file.rfind('/').map_or("", |slash| &file[..=slash]);
        let shard = |name: String| {
            let is_plain =
                matches!(Path::new(&name).components().collect::<Vec<_>>()[..], [Component::Normal(_)]);
            ensure!(is_plain, "{index} names {name:?}, which is outside its folder");
            self.get(&format!("{folder}{name}"))
        };
        self.json::<Index>(&index)?
            .weight_map
            .into_values()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(shard)
            .collect()
    }
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let parse =
        || anyhow::Ok(serde_json::from_str(std::fs::read_to_string(path)?.trim_start_matches('\u{feff}'))?);
    parse().with_context(|| format!("cannot read {}", path.display()))
}
