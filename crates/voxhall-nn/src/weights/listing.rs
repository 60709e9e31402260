//! The tensors that some files hold, before they have been checked against a manifest.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::stored::WeightsFile;
use super::{Checkpoint, DIRECTION, Entry, MAGNITUDE, Manifest, pickle, safetensors};

pub struct Listing {
    entries: Vec<(String, Entry)>,
    /// Names the files in errors.
    pub place: String,
}

impl Listing {
    pub(super) fn new(entries: Vec<(String, Entry)>, place: String) -> Self {
        // PyTorch has two spellings of a weight norm.
        let named = |(name, entry): (String, _)| {
            (name.replace("weight_g", MAGNITUDE).replace("weight_v", DIRECTION), entry)
        };
        Self { entries: entries.into_iter().map(named).collect(), place }
    }

    /// Safetensors or PyTorch files. `rename` gives each tensor's name in the manifest, or `None` to leave it out.
    pub fn of_files(paths: &[PathBuf], rename: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let mut entries = Vec::new();
        for path in paths {
            let list = || match WeightsFile::open(path)? {
                file if file.start.starts_with(pickle::MAGIC) => {
                    pickle::entries(&file, |name| rename(name).is_some())
                }
                file => safetensors::entries(&file),
            };
            let found = list().with_context(|| path.display().to_string())?;
            entries.extend(found.into_iter().filter_map(|entry| Some((rename(&entry.name)?, entry))));
        }
        let positions: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        Ok(Self::new(entries, positions.join(", ")))
    }

    /// One of a tensor's lengths, for a model that comes with no settings.
    pub fn size(&self, name: &str, axis: usize) -> Result<usize> {
        let entry = self.entries.iter().find(|(known, _)| known == name);
        let size = entry.and_then(|(_, entry)| entry.shape.get(axis).copied());
        size.with_context(|| format!("{}: the tensor {name} is missing", self.place))
    }

    /// How many tensors there are with numbers from 0 up.
    pub fn count(&self, name: impl Fn(usize) -> String) -> usize {
        (0..).take_while(|&index| self.size(&name(index), 0).is_ok()).count()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn has_weight_norms(&self) -> bool {
        self.entries.iter().any(|(name, _)| name.ends_with(DIRECTION))
    }

    /// Fails unless it holds just what `manifest` lists.
    pub fn check(self, manifest: &Manifest) -> Result<Checkpoint> {
        let Self { mut entries, place } = self;
        entries.retain(|(name, _)| manifest.unused.is_none_or(|prefix| !name.starts_with(prefix)));
        for (name, entry) in &mut entries {
            let Some(wanted) = manifest.shape(name) else {
                bail!("{entry} is not part of this model; does its config.json belong with it?")
            };
            // ggml's tools drop leading axes of length 1.
            let dropped = wanted.strip_suffix(&entry.shape[..]);
            let is_right = dropped.is_some_and(|dropped| dropped.iter().all(|&len| len == 1));
            ensure!(is_right, "{entry} has the shape {:?}, not {wanted:?}", entry.shape);
            entry.shape = wanted.to_vec();
        }
        let tensors = HashMap::from_iter(entries);
        if let Some((name, _)) = manifest.required().find(|(name, _)| !tensors.contains_key(*name)) {
            bail!("{place}: the tensor {name} is missing");
        }
        Ok(Checkpoint { tensors })
    }
}
