//! A thread that prepares inputs, so that no executor has to.

use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, OnceLock};

use super::{Executors, INBOX_CAPACITY};
use crate::sync::Watchdog;

/// The executors are woken after each.
pub(crate) type Preparation = Box<dyn FnOnce() + Send>;

/// Its thread starts when it is first needed, and ends with the last sender.
#[derive(Default)]
pub(crate) struct Preprocessor {
    queue: OnceLock<SyncSender<Preparation>>,
    pub watchdog: Arc<Watchdog>,
}

impl Preprocessor {
    pub fn queue(&self, executors: &Executors) -> &SyncSender<Preparation> {
        self.queue.get_or_init(|| {
            // There is spare room for the preparations of cancelled jobs.
            let (queue, preparations) =
                mpsc::sync_channel(INBOX_CAPACITY + executors.limits.max_streams.min(1 << 16));
            let watchdog = self.watchdog.clone();
            let waker = executors.waker.clone();
            let serve = move || {
                for preparation in preparations {
                    watchdog.watch(preparation);
                    waker.wake();
                }
            };
            // Without a thread the queue is closed, which its users report.
            drop(std::thread::Builder::new().name("voxhall-prepare".to_owned()).spawn(serve));
            queue
        })
    }
}
