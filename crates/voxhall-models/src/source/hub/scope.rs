//! What fetching a file means on this thread. Each family fetches its own, deep within its loader.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::CachedFile;

/// How far the download of a file has come.
#[derive(Clone, Copy)]
pub struct Download<'a> {
    pub file: &'a str,
    pub bytes: u64,
    pub total: Option<u64>,
}

#[derive(Default)]
enum Scope {
    #[default]
    Usual,
    /// With the files that have been found.
    Offline(BTreeSet<CachedFile>),
    Reporting(Box<dyn Fn(Download)>),
}

thread_local! {
    static SCOPE: RefCell<Scope> = RefCell::default();
}

/// Puts the outer scope back, even after a panic.
struct Outer(Scope);

impl Drop for Outer {
    fn drop(&mut self) {
        SCOPE.set(std::mem::take(&mut self.0));
    }
}

/// Runs `work` with the cache alone, and gives the files that it found there.
pub(crate) fn offline<T>(work: impl FnOnce() -> T) -> (T, BTreeSet<CachedFile>) {
    let _outer = Outer(SCOPE.replace(Scope::Offline(BTreeSet::new())));
    let result = work();
    (result, if let Scope::Offline(found) = SCOPE.take() { found } else { BTreeSet::new() })
}

pub(crate) fn reporting<T>(report: Box<dyn Fn(Download)>, work: impl FnOnce() -> T) -> T {
    let _outer = Outer(SCOPE.replace(Scope::Reporting(report)));
    work()
}

pub(super) fn is_offline() -> bool {
    SCOPE.with_borrow(|scope| matches!(scope, Scope::Offline(_)))
}

pub(super) fn note(file: impl FnOnce() -> CachedFile) {
    SCOPE.with_borrow_mut(|scope| {
        if let Scope::Offline(found) = scope {
            found.insert(file());
        }
    });
}

pub(super) fn report(download: Download) {
    SCOPE.with_borrow(|scope| {
        if let Scope::Reporting(report) = scope {
            report(download);
        }
    });
}
