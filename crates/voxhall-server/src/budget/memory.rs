//! Counts what requests and sockets keep in memory towards one budget.

use std::sync::{Arc, Weak};

use axum::body::Bytes;
use voxhall_engine::{Reference, Request};

use crate::budget::{Budgets, Lease};
use crate::error::{ApiError, Result};
use crate::options::Options;

const BUDGET_BYTES: u64 = 512 << 20;
/// Half of it holds the largest body.
const LEAST_BUDGET_BYTES: u64 = 128 << 20;
/// The budget is at most this fraction of the process's memory, since parsing copies what it reads.
const FRACTION: u64 = 8;
/// What any holder may have without asking. The limit on connections bounds that.
const ALLOWANCE_BYTES: usize = 64 << 10;

/// `limit` is for the whole process.
pub(super) fn capacity(limit: Option<u64>) -> usize {
    (limit.unwrap_or(u64::MAX) / FRACTION).clamp(LEAST_BUDGET_BYTES, BUDGET_BYTES) as usize
}

/// Stands for some bytes in memory.
pub(crate) struct Reservation(Lease);

/// Bytes that count from the moment they arrive.
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    reservation: Reservation,
    /// The size that it is not expected to pass.
    expected: usize,
}

impl Budgets {
    pub fn reserve(&self) -> Reservation {
        Reservation(self.memory.lease(self.owner))
    }

    pub fn buffer(&self, expected: usize) -> Buffer {
        Buffer { bytes: Vec::new(), reservation: self.reserve(), expected }
    }

    /// For the voices and pronunciations that a request has brought or named.
    pub fn reserve_for(&self, request: &Request, options: &Options) -> Result<Arc<[Arc<Reservation>]>> {
        let operators = options.pronunciations.as_ref().map_or(0, |list| list.bytes());
        let all: usize = request.pronunciations.iter().map(|list| list.bytes()).sum();
        let mut lists = self.reserve();
        lists.resize(all.saturating_sub(operators))?;
        let voices = voices_of(request).map(|voice| self.reserve_voice(voice));
        voices.chain([Ok(lists.into())]).collect()
    }

    fn reserve_voice(&self, voice: &Reference) -> Result<Arc<Reservation>> {
        let mut voices = self.voices.lock();
        if let Some(reservation) = voices.get(&voice.id()).and_then(Weak::upgrade) {
            return Ok(reservation);
        }
        let mut reservation = self.reserve();
        reservation.resize(voice.source().bytes())?;
        let reservation = Arc::new(reservation);
        voices.retain(|_, reservation| reservation.strong_count() > 0);
        voices.insert(voice.id(), Arc::downgrade(&reservation));
        Ok(reservation)
    }
}

pub(crate) fn voices_of(request: &Request) -> impl Iterator<Item = &Reference> {
    request.cast.iter().map(|(_, part)| part).chain([request]).flat_map(|request| &request.reference)
}

impl Lease {
    /// Shrinks to these bytes, and lasts until the last of them is dropped.
    pub fn cover(mut self, bytes: Vec<u8>) -> Bytes {
        self.shrink_to(bytes.len());
        Buffer { bytes, reservation: Reservation(self), expected: 0 }.into_bytes()
    }
}

impl Reservation {
    /// Shrinking never fails.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        let refusal = |_| ApiError::unavailable("too many large requests are in progress; try again shortly");
        self.0.try_resize(bytes.saturating_sub(ALLOWANCE_BYTES)).map_err(refusal)
    }
}

impl Buffer {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// It grows with what has come, never with what a header says will come.
    pub fn extend(&mut self, more: &[u8]) -> Result<()> {
        let needed = self.len() + more.len();
        if needed > self.bytes.capacity() {
            let capacity = (2 * self.len()).min(self.expected).max(needed);
            self.reservation.resize(capacity)?;
            self.bytes.reserve_exact(capacity - self.len());
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    /// They count until the last of them is dropped.
    pub fn into_bytes(self) -> Bytes {
        Bytes::from_owner(self)
    }

    /// For bytes that are turned into something as large, which the reservation then stands for.
    pub fn into_parts(self) -> (Bytes, Reservation) {
        (self.bytes.into(), self.reservation)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}
