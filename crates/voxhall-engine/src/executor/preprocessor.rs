//! Threads that prepare inputs, so that no executor has to.

use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::{Executors, INBOX_CAPACITY};
use crate::sync::{Watchdog, lock};

/// The executors are woken after each.
pub(crate) type Preparation = Box<dyn FnOnce() + Send>;

/// Its threads start when they are first needed, and end with the last sender.
pub(crate) struct Preprocessor {
    queue: OnceLock<SyncSender<Preparation>>,
    /// One for each thread.
    watchdogs: Vec<Arc<Watchdog>>,
}

impl Preprocessor {
    /// Only with one thread do preparations end in the order in which they were queued.
    pub fn new(threads: usize) -> Self {
        Self { queue: OnceLock::new(), watchdogs: (0..threads).map(|_| Arc::default()).collect() }
    }

    pub fn is_stuck(&self, limit: Duration) -> bool {
        self.watchdogs.iter().any(|watchdog| watchdog.is_stuck(limit))
    }

    pub fn queue(&self, executors: &Executors) -> &SyncSender<Preparation> {
        self.queue.get_or_init(|| {
            // There is spare room for the preparations of cancelled jobs.
            let (queue, preparations) =
                mpsc::sync_channel::<Preparation>(INBOX_CAPACITY + executors.limits.max_streams.min(1 << 16));
            let preparations = Arc::new(Mutex::new(preparations));
            for (index, watchdog) in self.watchdogs.iter().cloned().enumerate() {
                let (preparations, waker) = (preparations.clone(), executors.waker.clone());
                let serve = move || {
                    if index > 0 {
                        voxhall_text::use_own_espeak();
                    }
                    for preparation in std::iter::from_fn(|| lock(&preparations).recv().ok()) {
                        watchdog.watch(preparation);
                        waker.wake();
                    }
                };
                // Without a thread the queue is closed, which its users report.
                drop(std::thread::Builder::new().name("voxhall-prepare".to_owned()).spawn(serve));
            }
            queue
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Limits;

    #[test]
    fn a_slow_preparation_holds_up_only_its_own_thread() {
        let (preprocessor, executors) = (Preprocessor::new(2), Executors::new(Limits::default()));
        let ((release, released), (finish, finished)) = (mpsc::channel(), mpsc::channel());
        let queue = preprocessor.queue(&executors);
        queue.send(Box::new(move || finish.send(released.recv()).unwrap())).unwrap();
        queue.send(Box::new(move || release.send(()).unwrap())).unwrap();
        assert_eq!(finished.recv_timeout(Duration::from_secs(60)), Ok(Ok(())));
    }
}
