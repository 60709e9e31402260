//! What the engine is doing and has done.

/// Counts since start-up, leaving out the warm-up.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Requests being worked on.
    pub active: usize,
    /// Requests waiting for room.
    pub queued: usize,
    /// The share of the device needed to keep the active streams ahead of their listeners.
    pub load: f64,
    pub completed: u64,
    /// Requests whose caller left.
    pub cancelled: u64,
    /// Requests turned away for lack of room.
    pub refused: u64,
    pub failed: u64,
    /// Steps of the device, and how many streams took part in those that were not renders.
    pub batches: u64,
    pub advances: u64,
    pub audio_chunks: u64,
    pub audio_seconds: f64,
    pub kv: PoolUse,
    /// The time from arrival to last sample, summed over completed requests.
    pub latency_seconds: f64,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct PoolUse {
    pub used: usize,
    pub total: usize,
}
