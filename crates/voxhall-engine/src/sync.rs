//! Small pieces shared between the engine's threads.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The engine's locks guard plain values that are valid at every moment, so poisoning means nothing.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Wakes every executor, since a job may have moved from one to another.
#[derive(Default)]
pub(crate) struct Waker {
    wakes: Mutex<u64>,
    condition: Condvar,
}

impl Waker {
    pub fn wake(&self) {
        *lock(&self.wakes) += 1;
        self.condition.notify_all();
    }

    pub fn wakes(&self) -> u64 {
        *lock(&self.wakes)
    }

    /// Returns at once if there have been more wakes than `seen`.
    pub fn wait(&self, seen: u64, timeout: Duration) {
        drop(self.condition.wait_timeout_while(lock(&self.wakes), timeout, |wakes| *wakes == seen));
    }
}

/// Declared after a channel's end, it has the executors find that end closed.
pub(crate) struct WakeOnDrop(pub Arc<Waker>);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.wake();
    }
}

/// Tells whether a thread has been inside one piece of work for too long.
#[derive(Default)]
pub(crate) struct Watchdog {
    busy_since: Mutex<Option<Instant>>,
}

impl Watchdog {
    /// If `work` kills its thread, the watchdog stays busy and so reports it.
    pub fn watch<T>(&self, work: impl FnOnce() -> T) -> T {
        *lock(&self.busy_since) = Some(Instant::now());
        let result = work();
        *lock(&self.busy_since) = None;
        result
    }

    pub fn is_stuck(&self, limit: Duration) -> bool {
        lock(&self.busy_since).is_some_and(|since| since.elapsed() > limit)
    }
}
