//! What can be said of a model without loading it.

use std::sync::Arc;

use crate::api::{ModelInfo, ModelKind};

#[derive(Clone, Debug)]
pub struct KnownModel {
    /// What it is pulled and loaded by.
    pub name: String,
    pub aliases: Vec<String>,
    pub kind: ModelKind,
    /// ISO codes. It is empty if they are unknown.
    pub languages: Vec<String>,
    pub licence: Option<&'static str>,
    /// The size of its files, if they are all on this machine.
    pub bytes: Option<u64>,
    /// For one that speaks and is on this machine: its id, voices and languages, and what it can be asked for.
    pub info: Option<Arc<ModelInfo>>,
}

/// Why a model was not loaded.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LoadError {
    #[error("it is not on this machine")]
    NotOnDisk,
    #[error(transparent)]
    NoRoom(NoRoom),
    /// The cause may name files.
    #[error("{0}")]
    Failed(String),
}

/// A model does not fit in memory.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{figures}")]
pub struct NoRoom {
    pub figures: String,
    pub lacking_bytes: usize,
    /// Whether the memory is a GPU's own.
    pub is_on_card: bool,
}

impl KnownModel {
    pub fn named(name: &str, kind: ModelKind) -> Self {
        let (aliases, languages) = Default::default();
        Self { name: name.to_owned(), aliases, kind, languages, licence: None, bytes: None, info: None }
    }

    /// The id that it has once it is loaded.
    pub fn id(&self) -> &str {
        self.info.as_ref().map_or(&self.name, |info| &info.id)
    }

    pub fn is_named(&self, name: &str) -> bool {
        let names = [&self.name, self.id()].into_iter().chain(self.aliases.iter().map(String::as_str));
        names.map(str::to_lowercase).any(|own| own == name.trim().to_lowercase())
    }

    /// Whether a request could give this name as its voice.
    pub fn has_voice(&self, name: &str) -> bool {
        self.info.as_ref().is_some_and(|info| info.has_voice(name))
    }
}
