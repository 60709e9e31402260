//! The connections that may be open at once. Later callers wait in the system's backlog.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

#[derive(Clone)]
pub(crate) struct ConnectionSlots {
    free: Arc<Semaphore>,
    /// Has a receiver for each slot that is taken.
    open: watch::Sender<()>,
}

pub(crate) type Slot = (Option<OwnedSemaphorePermit>, watch::Receiver<()>);

impl ConnectionSlots {
    pub fn new(count: usize) -> Self {
        let free = Semaphore::new(count.clamp(1, Semaphore::MAX_PERMITS));
        Self { free: free.into(), open: watch::Sender::default() }
    }

    pub async fn take(&self) -> Slot {
        (self.free.clone().acquire_owned().await.ok(), self.open.subscribe())
    }

    pub fn taken(&self) -> usize {
        self.open.receiver_count()
    }

    pub async fn all_closed(&self) {
        self.open.closed().await;
    }
}
