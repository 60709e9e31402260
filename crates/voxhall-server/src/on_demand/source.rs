//! Where the models come from that the server does not start with.

use std::sync::Arc;
use std::time::Duration;

use voxhall_engine::ModelKind;
use voxhall_engine::model::{KnownModel, LoadError, Model};

/// Its methods may block, except for [`to_pull`](Self::to_pull).
pub trait ModelSource: Send + Sync {
    /// Where two have a name or a voice in common, the earlier is meant.
    fn on_disk(&self) -> Vec<KnownModel>;

    /// What would fetch the model or voice that a caller has named.
    fn to_pull(&self, kind: ModelKind, name: &str) -> Option<String>;

    /// `report` is told of a file, the bytes so far and their total.
    fn pull(&self, name: &str, report: Box<Report>) -> Result<(), String>;

    /// Downloads nothing, and also gives about how many bytes the model takes. Only as a `last_resort` may one that a
    /// GPU cannot hold be given less than it usually is.
    fn load(&self, name: &str, last_resort: bool) -> Result<(Model, usize), LoadError>;

    /// Returns to the system what has been freed.
    fn release_memory(&self);
}

pub type Report = dyn Fn(&str, u64, Option<u64>) + Send;

/// How models come and go.
#[derive(Clone)]
pub struct OnDemand {
    pub source: Arc<dyn ModelSource>,
    /// How long one may be idle.
    pub unload_after: Duration,
    /// Whether a request may ask for any model that is on disk.
    pub offers_disk: bool,
    /// The one that listens if the engine has none. It is fetched when the server starts.
    pub recogniser: Option<String>,
}
