//! The bounded channel that carries one job's results from its executor to its caller.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::mpsc;

use super::Error;
use crate::sync::{WakeOnDrop, Waker, lock};

/// It is kept apart from the doorbell, so that the engine can free what a reader that it drops left unread.
struct Mailbox<Output> {
    unread: VecDeque<Output>,
    outcome: Option<Result<(), Error>>,
}

/// Work in progress. Dropping it cancels the work.
pub struct Reply<Output> {
    mailbox: Arc<Mutex<Mailbox<Output>>>,
    doorbell: mpsc::Receiver<()>,
    waker: WakeOnDrop,
}

/// The engine's end of a reply.
pub(crate) struct Outlet<Output> {
    mailbox: Arc<Mutex<Mailbox<Output>>>,
    doorbell: mpsc::Sender<()>,
    capacity: usize,
    /// The caller learns it after the last output, once this is dropped.
    pub outcome: OnceLock<Result<(), Error>>,
    /// The caller may be a job on another device.
    _waker: WakeOnDrop,
}

impl<Output> Reply<Output> {
    /// The next output, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Output>, Error> {
        loop {
            match self.try_next() {
                Some(next) => return next,
                None => self.doorbell.recv().await,
            };
        }
    }

    /// Like [`next`](Self::next), for threads outside an async runtime.
    pub fn blocking_next(&mut self) -> Result<Option<Output>, Error> {
        loop {
            match self.try_next() {
                Some(next) => return next,
                None => self.doorbell.blocking_recv(),
            };
        }
    }

    /// The outer `None` means that nothing has happened yet.
    pub(crate) fn try_next(&mut self) -> Option<Result<Option<Output>, Error>> {
        let mut mailbox = lock(&self.mailbox);
        let Some(output) = mailbox.unread.pop_front() else {
            return mailbox.outcome.clone().map(|outcome| outcome.map(|()| None));
        };
        self.waker.0.wake();
        Some(Ok(Some(output)))
    }
}

impl<Output> Outlet<Output> {
    pub fn open(capacity: usize, waker: &Arc<Waker>) -> (Self, Reply<Output>) {
        let (doorbell, rings) = mpsc::channel(1);
        let mailbox = Arc::new(Mutex::new(Mailbox { unread: VecDeque::new(), outcome: None }));
        let reply = Reply { mailbox: mailbox.clone(), doorbell: rings, waker: WakeOnDrop(waker.clone()) };
        (
            Self { mailbox, doorbell, capacity, outcome: OnceLock::new(), _waker: WakeOnDrop(waker.clone()) },
            reply,
        )
    }

    pub fn is_abandoned(&self) -> bool {
        self.doorbell.is_closed()
    }

    pub fn has_room(&self) -> bool {
        lock(&self.mailbox).unread.len() < self.capacity
    }

    pub fn send(&self, output: Output) {
        lock(&self.mailbox).unread.push_back(output);
        // This fails if it has been rung already, or if the caller has left, which the next turn notices.
        let _ = self.doorbell.try_send(());
    }
}

impl<Output> Drop for Outlet<Output> {
    fn drop(&mut self) {
        let mut mailbox = lock(&self.mailbox);
        mailbox.outcome = self.outcome.take().or(Some(Err(Error::Unavailable)));
        if mailbox.outcome == Some(Err(Error::ReaderStalled)) {
            mailbox.unread.clear();
        }
    }
}
