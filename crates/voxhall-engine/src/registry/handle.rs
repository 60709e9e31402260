//! The way to a private model.

use std::sync::Arc;

use super::Entry;
use crate::api::{ModelInfo, ModelKind};
use crate::model::Device;

/// Keeps a model loaded, and lets a request use it. See [`Engine::register_private`](crate::Engine::register_private).
#[derive(Clone)]
pub struct ModelHandle(Arc<Counted>);

/// Handles are counted apart from the entry, which the engine also holds while it reports on its models.
struct Counted(Arc<Entry>);

impl ModelHandle {
    pub(super) fn new(entry: Arc<Entry>) -> Self {
        Self(Arc::new(Counted(entry)))
    }

    pub(super) fn entry(&self) -> &Arc<Entry> {
        &self.0.0
    }

    pub fn id(&self) -> &str {
        &self.entry().id
    }

    pub fn kind(&self) -> ModelKind {
        self.entry().kind
    }

    /// `None` unless it speaks.
    pub fn info(&self) -> Option<Arc<ModelInfo>> {
        self.entry().speech().map(|model| model.info.clone())
    }

    pub fn is_on_cpu(&self) -> bool {
        self.entry().placements.iter().all(|placement| placement.device == Device::CPU)
    }

    /// Whether there is another handle to it. Speech and live transcriptions keep their request's until they end.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl std::fmt::Debug for ModelHandle {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(self.id())
    }
}
