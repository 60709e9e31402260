//! How much an engine takes on.

use std::time::Duration;

/// One of several parties that share an engine. None gets more than three quarters of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(pub usize);

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// Requests worked on at once on each device. Fewer are let in if more would make listeners stall. Live
    /// callers count only each other, and a request that is waiting for its caller is not counted.
    pub max_streams: usize,
    /// Streams in one forward pass.
    pub max_batch: usize,
    /// Live requests that may wait for room, and as many others.
    pub max_queue: usize,
    /// How long one of them may wait.
    pub max_wait: Duration,
    /// How many steps of a new live stream go ahead of other streams'. `None` is those before its first audio.
    pub priority_steps: Option<usize>,
    /// In characters, or 0 for no limit.
    pub max_text_length: usize,
    /// How long a caller may read nothing, once the audio they already have would have ended.
    pub reader_timeout: Duration,
    /// How long one step may take before the engine counts as stuck.
    pub step_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_streams: 64,
            max_batch: 64,
            max_queue: 256,
            // LiveKit's client gives up after 30 seconds, and a refusal is more use to it than that.
            max_wait: Duration::from_secs(25),
            priority_steps: None,
            max_text_length: 200_000,
            reader_timeout: Duration::from_secs(60),
            step_timeout: Duration::from_secs(30),
        }
    }
}
