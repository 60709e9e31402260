//! How many listeners of a model like Piper the scheduler carries on many cores, under assumed costs.

use super::World;
use super::models::{FRAME, FRAMES_PER_WORD, Profile, RATE};
use super::tests::BY_FRAME;
use crate::api::Limits;
use crate::model::Cost;

/// For each second of audio: one core's time in the network, and the executor's, which no other core shares.
const PARALLEL_SECONDS: f64 = 0.016;
const SERIAL_SECONDS: f64 = 0.0003;
/// For each step, on any number of cores: reading the weights, and waiting for the slowest thread in each layer.
const STEP_SECONDS: f64 = 0.0015;
const WORDS: usize = 15;

/// The 95th percentile of first audio, when callers arrive at random so that on average this many are playing.
fn slow_start(cores: usize, listeners: usize) -> f64 {
    let frame_seconds = FRAME as f64 / f64::from(RATE);
    let own = frame_seconds * (PARALLEL_SECONDS / cores as f64 + SERIAL_SECONDS);
    let profile = Profile { token: Cost::default(), render: Cost { shared: STEP_SECONDS, own }, ..BY_FRAME };
    let mut world = World::new(&[profile], Limits::default());
    let per_second = listeners as f64 / ((WORDS * FRAMES_PER_WORD) as f64 * frame_seconds);
    let waits = world.random_arrivals(2 * listeners, WORDS, per_second);
    waits[waits.len() * 95 / 100]
}

#[test]
fn more_cores_carry_more_listeners_with_the_default_limits() {
    for (cores, listeners) in [(2, 90), (16, 550), (64, 1200)] {
        let wait = slow_start(cores, listeners);
        println!("{cores} cores, {listeners} listeners: first audio in {:.0} ms at p95", wait * 1000.0);
        assert!(wait < 0.15);
    }
}
