//! The voices that users add: stored clips, Fish Speech's references, speaker profiles, and presets of a model's own speakers.
//!
//! [`Voices`] puts them behind one set of names, and turns a name into what the engine needs.

mod decoded;
mod material;
mod memory;
mod presets;
mod profile;
mod references;
mod registry;
mod stock;
mod store;
#[cfg(test)]
mod tests;
mod upload;

pub use material::{Material, Recording};
pub use memory::{Lease, Memory};
pub use profile::Profile;
pub use registry::{Cloning, Listing, Voices};
pub use stock::STOCK_VOICES;
pub use store::{Description, Store, StoredVoice};
pub use upload::Upload;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum VoiceError {
    /// The caller's mistake.
    #[error(transparent)]
    Request(#[from] voxhall_engine::Error),
    #[error("that name is taken")]
    Taken,
    /// The owner's voices would take too much of the store.
    #[error("{0}")]
    OverQuota(String),
    /// One file cannot be used. It is named, so this is for the operator.
    #[error("{0}")]
    BadFile(String),
    /// May name a file too.
    #[error("{0}")]
    Storage(String),
}

type Result<T, E = VoiceError> = std::result::Result<T, E>;

impl VoiceError {
    fn invalid(field: &'static str, message: impl Into<String>) -> Self {
        voxhall_engine::Error::invalid(field, message).into()
    }

    fn in_file(path: impl std::fmt::Display, cause: impl std::fmt::Display) -> Self {
        Self::BadFile(format!("{path}: {cause}"))
    }
}

impl From<object_store::Error> for VoiceError {
    fn from(error: object_store::Error) -> Self {
        Self::Storage(format!("the voice store failed: {error}"))
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| VoiceError::Storage(error.to_string()))?
}
