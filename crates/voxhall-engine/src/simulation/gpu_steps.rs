//! Scheduling where a step takes about 5 ms. `make gpu-budget` does the same with the real models.

use super::World;
use super::models::{Profile, RATE};
use super::tests::{BY_FRAME, BY_TOKEN, assert_no_gaps};
use crate::api::Limits;
use crate::model::Cost;

/// About Qwen3-TTS on an H100, with the silence that most of its takes open with.
const FRAMES: Profile = Profile {
    token: Cost { shared: 0.004, own: 0.00002 },
    render: Cost { shared: 0.0005, own: 0.00003 },
    is_on_gpu: true,
    opening_silence: 81,
    ..BY_FRAME
};
/// About Orpheus on an RTX 4090. Its first frame leaves only 45 ms to play.
const TOKENS: Profile =
    Profile { tokens_per_frame: BY_TOKEN.tokens_per_frame, opening_silence: 39, ..FRAMES };

/// Among a hundred waits.
const P95: usize = 94;

fn world(profile: Profile) -> World {
    World::new(&[profile], Limits { max_streams: 128, max_batch: 128, ..Limits::default() })
}

#[test]
fn first_audio_takes_only_the_steps_that_it_needs() {
    // A step that is running, another while its text is prepared, the prompt, and two frames with their renders.
    let wait = world(FRAMES).random_arrivals(100, 8, 10.0)[P95];
    assert!(wait < 6.0 * 0.0042, "{wait}");
}

#[test]
fn a_short_first_chunk_is_enough_and_holds_up_no_other_newcomer() {
    // The same two steps, the prompt and one frame. A second frame, or sitting out another's, would add seven.
    let wait = world(TOKENS).random_arrivals(100, 8, 6.0)[P95];
    assert!(wait < 12.0 * 0.0042, "{wait}");
}

#[test]
fn a_full_card_streams_in_large_batches_with_no_gap() {
    let mut world = world(FRAMES);
    for index in 0..384 {
        world.call(0, 0.0, 1, 10 + index % 8);
    }
    world.run();
    assert_no_gaps(&world);
    let samples: usize = world.listeners().map(|caller| caller.samples().len()).sum();
    let speed = samples as f64 / f64::from(RATE) / world.now();
    // With every step full and nothing else to do, it would be 940.
    assert!(speed > 700.0, "{speed}");
}
