//! Numbered slots in a pool, which go back to it when they are dropped.

use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

pub struct Leases(Arc<Mutex<Vec<u32>>>);

pub struct Lease {
    pub index: u32,
    free: Arc<Mutex<Vec<u32>>>,
}

impl Leases {
    pub fn new(count: usize) -> Result<Self> {
        Ok(Self(Arc::new(Mutex::new((0..u32::try_from(count)?).rev().collect()))))
    }

    pub fn free(&self) -> usize {
        self.0.lock().len()
    }

    pub fn take(&self, count: usize) -> Result<Vec<Lease>> {
        let mut free = self.0.lock();
        ensure!(count <= free.len(), "{count} slots in a pool were wanted, and {} are free", free.len());
        let first = free.len() - count;
        Ok(free.drain(first..).rev().map(|index| Lease { index, free: self.0.clone() }).collect())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.free.lock().push(self.index);
    }
}
