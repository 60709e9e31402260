use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::models::{FRAME, FRAMES_PER_WORD, Flaw, Profile, SilentJob, sample};
use super::{Caller, World};
use crate::api::{Delivery, Error, Limits};
use crate::model::{Cost, Device};
use crate::scheduler::Target;

/// One step for each frame, like Qwen3-TTS.
pub(super) const BY_FRAME: Profile = Profile {
    tokens_per_frame: 1,
    token: Cost { shared: 0.008, own: 0.0004 },
    render: Cost { shared: 0.002, own: 0.0006 },
    slowness: 1.0,
    slots: usize::MAX,
    reserve: 0,
    max_frames: usize::MAX,
    cursed_seed: None,
    flaw: None,
    takes_vary: true,
    is_whole: false,
    is_on_gpu: false,
    encoding_steps: 0,
    prelude_slowness: None,
    opening_silence: 0,
};
/// Seven steps for each frame, like Orpheus.
pub(super) const BY_TOKEN: Profile =
    Profile { tokens_per_frame: 7, token: Cost { shared: 0.002, own: 0.00005 }, ..BY_FRAME };
/// A sentence at a time, at six times real time, like Kokoro.
pub(super) const BY_SENTENCE: Profile = Profile {
    token: Cost { shared: 0.0, own: 0.013 },
    render: Cost { shared: 0.0, own: 0.00001 },
    is_whole: true,
    ..BY_FRAME
};

/// A sentence's pause, less the quiet that is expected on either side of it.
const PAUSE: usize = 279;

pub(super) fn assert_whole(caller: &Caller) {
    assert_eq!(caller.result(), Ok(()));
    let seed = caller.request.seed.unwrap();
    let spoken = caller.request.text.split_whitespace().count() * FRAMES_PER_WORD * FRAME;
    let sentences = caller.request.text.matches('.').count();
    // Pauses and fades aside, every sample arrives once, in order, at the right caller.
    let mut expected = (0..spoken).map(|position| sample(seed, position));
    let (samples, mut intact) = (caller.samples(), 0);
    let sentence = spoken / sentences;
    for piece in samples.chunks(sentence + PAUSE) {
        let wanted: Vec<_> = expected.by_ref().take(sentence).collect();
        assert_eq!(piece[4..sentence - 4], wanted[4..sentence - 4]);
        intact += sentence;
    }
    assert_eq!((intact, samples.len()), (spoken, spoken + PAUSE * (sentences - 1)));
}

pub(super) fn assert_no_gaps(world: &World) {
    for (index, caller) in world.listeners().enumerate().filter(|(_, caller)| !caller.chunks.is_empty()) {
        assert_eq!(caller.longest_gap(), 0.0, "listener {index}");
    }
}

#[test]
fn two_token_families_and_a_silent_job_share_the_device_without_gaps() {
    for seed in 0..10 {
        let mut world = World::new(&[BY_FRAME, BY_TOKEN], Limits::default());
        let mut rng = fastrand::Rng::with_seed(seed);
        for index in 0..20 {
            world.call(index % 2, rng.f64() * 3.0, rng.usize(1..4), rng.usize(5..25));
        }
        let finished_at = Arc::new(OnceLock::new());
        let device = world.device.clone();
        world.submit(SilentJob {
            model: 2,
            target: Target::new(&Device::CPU),
            slices: 200,
            deadline: 3.5,
            device,
            finished_at: finished_at.clone(),
        });
        world.run();

        assert_no_gaps(&world);
        world.callers.iter().for_each(assert_whole);
        let slowest_start = world.listeners().map(Caller::first_audio).fold(0.0, f64::max);
        assert!(slowest_start < 0.25, "seed {seed}: {slowest_start}");
        assert!(world.largest_batch(0) >= 7 && world.largest_batch(1) >= 7);
        let last_stream_ended =
            world.callers.iter().map(|c| c.outcome.as_ref().unwrap().0).fold(0.0, f64::max);
        assert!(*finished_at.get().unwrap() < last_stream_ended, "the silent job starved");
    }
}

#[test]
fn listeners_of_two_families_have_no_gaps_at_and_beyond_capacity() {
    for (seed, callers) in (0..12).zip([40, 60, 100].into_iter().cycle()) {
        let mut world = World::new(&[BY_FRAME, BY_TOKEN], Limits::default());
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..callers {
            world.call(rng.usize(..2), rng.f64() * 6.0, rng.usize(1..3), rng.usize(5..25));
        }
        world.run();
        assert_no_gaps(&world);
        world.callers.iter().for_each(assert_whole);
    }
}

#[test]
fn chunks_start_at_one_frame_and_at_most_double() {
    let mut world = World::new(&[BY_FRAME], Limits::default());
    world.call(0, 0.0, 1, 40);
    world.run();
    let frames: Vec<_> =
        world.callers[0].chunks.iter().map(|(_, samples)| samples.len().div_ceil(FRAME)).collect();
    assert_eq!(frames[..6], [1, 2, 4, 8, 16, 16]);
}

#[test]
fn a_crowd_beyond_capacity_waits_so_that_no_listener_stalls() {
    // The estimates are three times too low, which the scheduler has to find out for itself.
    let mut world = World::new(&[Profile { slowness: 3.0, ..BY_FRAME }], Limits::default());
    world.call(0, 0.0, 1, 5);
    for _ in 0..40 {
        world.call(0, 2.0, 1, 15);
    }
    world.run();
    assert_no_gaps(&world);
    world.callers.iter().for_each(assert_whole);
    assert!((8..=12).contains(&world.largest_batch(0)), "{}", world.largest_batch(0));
}

#[test]
fn a_few_too_many_are_let_in_by_the_slack_of_those_who_are_playing() {
    // Eight take 70% of the device, and none of them ends for half a minute.
    let mut world = World::new(&[Profile { slowness: 3.0, ..BY_FRAME }], Limits::default());
    for index in 0..11 {
        world.call(0, f64::from(index), 10, 15);
    }
    world.run();
    assert_no_gaps(&world);
    let slowest_start = world.listeners().map(Caller::first_audio).fold(0.0, f64::max);
    assert!(slowest_start < 1.0, "{slowest_start}");
}

#[test]
fn a_full_queue_refuses_at_once_and_a_long_wait_refuses_in_the_end() {
    let limits =
        Limits { max_streams: 1, max_queue: 2, max_wait: Duration::from_secs(2), ..Limits::default() };
    let mut world = World::new(&[BY_FRAME], limits);
    for sentences in [1, 20, 1, 1] {
        world.call(0, 0.0, sentences, 10);
    }
    world.run();
    world.callers[..2].iter().for_each(assert_whole);
    let refused_at =
        |caller: &Caller| caller.outcome.clone().filter(|(_, result)| *result == Err(Error::Busy)).unwrap().0;
    assert!((2.0..2.05).contains(&refused_at(&world.callers[2])));
    assert!(refused_at(&world.callers[3]) < 0.01);
}

#[test]
fn hanging_up_frees_the_slot_and_the_place_in_the_queue() {
    let mut world = World::new(&[BY_FRAME], Limits { max_streams: 1, max_queue: 1, ..Limits::default() });
    world.call(0, 0.0, 100, 20).hangs_up = Some(1.0);
    world.call(0, 0.1, 100, 20).hangs_up = Some(0.5);
    world.call(0, 0.6, 1, 5);
    world.run();
    assert_whole(&world.callers[2]);
    assert!(world.callers[2].chunks[0].0 < 1.1);
}

#[test]
fn a_reader_who_pauses_resumes_intact_and_one_who_never_returns_is_dropped() {
    let mut world =
        World::new(&[BY_FRAME], Limits { reader_timeout: Duration::from_secs(10), ..Limits::default() });
    world.call(0, 0.0, 5, 20).away = 0.0..8.0;
    world.call(0, 0.0, 5, 20).away = 0.0..30.0;
    for _ in 0..6 {
        world.call(0, 0.0, 12, 20);
    }
    world.run();
    assert_no_gaps(&world);
    assert_eq!(world.callers[1].result(), Err(Error::ReaderStalled));
    assert_eq!(world.callers[1].chunks.len(), 0, "what it left unread was freed");
    world.callers.remove(1);
    world.callers.iter().for_each(assert_whole);
}

#[test]
fn a_whole_file_yields_to_new_listeners_but_keeps_moving() {
    let mut world = World::new(&[BY_FRAME, BY_TOKEN], Limits::default());
    world.call(0, 0.0, 3, 20).request.delivery = Delivery::Whole;
    for index in 0..60 {
        world.call(1, f64::from(index) * 0.5, 1, 20);
    }
    world.run();
    assert_no_gaps(&world);
    assert!(world.listeners().all(|caller| caller.first_audio() < 0.15));
    assert_whole(&world.callers[0]);
    let audio_seconds = world.callers[0].samples().len() as f64 / 1000.0;
    assert!(world.callers[0].outcome.as_ref().unwrap().0 < audio_seconds + 2.0);
}

#[test]
fn whole_files_and_paused_readers_do_not_keep_listeners_waiting() {
    // The device has room for about ten listeners.
    let mut world = World::new(&[Profile { slowness: 3.0, ..BY_FRAME }], Limits::default());
    for _ in 0..10 {
        world.call(0, 0.0, 2, 20).away = 0.0..55.0;
    }
    for _ in 0..30 {
        world.call(0, 5.0, 4, 20).request.delivery = Delivery::Whole;
    }
    for index in 0..4 {
        world.call(0, 20.0 + f64::from(index), 1, 20);
    }
    world.run();
    world.callers.iter().for_each(assert_whole);
    for listener in &world.callers[40..] {
        assert_eq!(listener.longest_gap(), 0.0);
        assert!(listener.first_audio() < 0.7, "{}", listener.first_audio());
    }
}

#[test]
fn a_model_too_slow_for_anyone_is_batched_for_throughput_beside_live_listeners() {
    let slow = Profile { token: Cost { shared: 0.1, own: 0.002 }, ..BY_FRAME };
    let mut world = World::new(&[slow, BY_FRAME], Limits::default());
    for index in 0..20 {
        world.call(usize::from(index >= 16), f64::from(index) * 0.1, 1, 20);
    }
    world.run();
    world.callers.iter().for_each(assert_whole);
    assert_eq!(world.largest_batch(0), 16);
    assert!(
        world.callers[16..].iter().all(|caller| caller.longest_gap() == 0.0 && caller.first_audio() < 0.5)
    );
}

#[test]
fn streams_wait_for_a_full_state_pool_and_batches_respect_their_cap() {
    for (slots, max_batch) in [(3, 64), (64, 3)] {
        let mut world =
            World::new(&[Profile { slots, ..BY_FRAME }], Limits { max_batch, ..Limits::default() });
        for _ in 0..8 {
            world.call(0, 0.0, 2, 10);
        }
        world.run();
        world.callers.iter().for_each(assert_whole);
        assert_eq!(world.largest_batch(0), 3);
    }
}

#[test]
fn a_listener_keeps_playing_by_preempting_a_whole_file_or_else_by_the_reserve() {
    let longest_gap = |reserve, rival| {
        let mut world = World::new(&[Profile { slots: 1, reserve, ..BY_FRAME }], Limits::default());
        world.call(0, 0.0, 0, 1).request.text = "Go. <break time=\"1100ms\"/> ".repeat(4);
        world.call(0, 0.0, 4, 40).request.delivery = rival;
        world.run();
        world.callers[0].longest_gap()
    };
    assert!(longest_gap(0, Delivery::Live) > 0.02);
    assert_eq!([longest_gap(1, Delivery::Live), longest_gap(0, Delivery::Whole)], [0.0; 2]);
}

#[test]
fn a_slow_machine_pauses_before_a_drafted_sentence_and_never_within_it() {
    for slowness in [3.0, 12.0] {
        let mut world = World::new(&[Profile { slowness, ..BY_SENTENCE }], Limits::default());
        world.call(0, 0.0, 1, 20).request.delivery = Delivery::Whole;
        world.call(0, 30.0, 1, 1).request.text = format!("Certainly, captain. Go{}.", " on".repeat(19));
        world.run();
        let caller = &mut world.callers[1];
        let second = sample(1, 2 * FRAMES_PER_WORD * FRAME + 20);
        let start = caller.chunks.iter().position(|(_, samples)| samples.contains(&second)).unwrap();
        caller.chunks.drain(..start);
        assert_eq!(caller.longest_gap(), 0.0, "{slowness}");
    }
}

#[test]
fn a_draft_is_not_played_until_the_rest_of_its_sentence_can_follow() {
    for seed in 0..20 {
        let mut world = World::new(&[BY_SENTENCE], Limits::default());
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..12 {
            world.call(0, rng.f64() * 18.0, 1, rng.usize(16..30));
        }
        world.run();
        assert_no_gaps(&world);
        world.callers.iter().for_each(assert_whole);
    }
    let alone = |slowness| {
        let mut world = World::new(&[Profile { slowness, ..BY_SENTENCE }], Limits::default());
        world.call(0, 0.0, 1, 20).request.delivery = Delivery::Whole;
        world.call(0, 10.0, 1, 20);
        world.run();
        assert_no_gaps(&world);
        world.callers[1].first_audio() / world.callers[0].first_audio()
    };
    // On a slow machine, a draft alone would not last until the rest is made.
    assert!(alone(0.5) < 0.1 && (0.5..1.25).contains(&alone(3.0)), "{} {}", alone(0.5), alone(3.0));
}

#[test]
fn a_panic_or_a_length_limit_fails_only_the_requests_concerned() {
    let mut world =
        World::new(&[Profile { cursed_seed: Some(0), max_frames: 50, ..BY_FRAME }], Limits::default());
    world.call(0, 0.0, 1, 5);
    world.call(0, 1.0, 1, 20);
    world.call(0, 1.0, 1, 10);
    world.run();
    assert!(matches!(world.callers[0].result(), Err(Error::Model(_))));
    assert_eq!(world.callers[1].result(), Err(Error::Truncated));
    assert_whole(&world.callers[2]);
}

fn flawed(flaw: Flaw, takes: u64, delivery: Delivery, sentences: usize) -> Caller {
    let mut world =
        World::new(&[Profile { flaw: Some((flaw, takes)), max_frames: 200, ..BY_FRAME }], Limits::default());
    world.call(0, 0.0, sentences, 20).request.delivery = delivery;
    world.run();
    world.callers.remove(0)
}

#[test]
fn a_bad_take_is_taken_again_if_none_of_it_was_heard() {
    assert_whole(&flawed(Flaw::StopsAfter(10), 2, Delivery::Whole, 3));
    assert_whole(&flawed(Flaw::NeverStops, 2, Delivery::Whole, 3));
    assert_whole(&flawed(Flaw::StopsAfter(1), 2, Delivery::Live, 3));
    assert_whole(&flawed(Flaw::IsSilent, 2, Delivery::Live, 1));
}

#[test]
fn a_model_whose_takes_are_all_the_same_is_not_asked_again() {
    let profile = Profile { flaw: Some((Flaw::StopsAfter(1), 1)), takes_vary: false, ..BY_FRAME };
    let mut world = World::new(&[profile], Limits::default());
    world.call(0, 0.0, 1, 20);
    world.run();
    assert_eq!(world.callers[0].result(), Err(Error::StoppedEarly));
}

#[test]
fn an_early_stop_that_cannot_be_mended_is_an_error() {
    for (flaw, takes, is_heard) in
        [(Flaw::StopsAfter(1), 3, false), (Flaw::IsSilent, 3, false), (Flaw::StopsAfter(10), 1, true)]
    {
        let caller = flawed(flaw, takes, Delivery::Live, 1);
        assert_eq!((caller.result(), !caller.chunks.is_empty()), (Err(Error::StoppedEarly), is_heard));
    }
}

#[test]
fn a_runaway_is_reported_once_the_rest_of_the_text_has_been_spoken() {
    for (takes, delivery) in [(1, Delivery::Live), (3, Delivery::Whole)] {
        let caller = flawed(Flaw::NeverStops, takes, delivery, 2);
        assert_eq!(
            (caller.result(), caller.samples().len()),
            (Err(Error::Truncated), 2 * 200 * FRAME + PAUSE)
        );
    }
}

#[test]
fn the_wait_for_a_full_state_pool_has_the_same_limit_as_the_queue() {
    let slow = Profile { token: Cost { shared: 0.1, own: 0.002 }, slots: 1, ..BY_FRAME };
    let mut world = World::new(&[slow], Limits { max_wait: Duration::from_secs(5), ..Limits::default() });
    (0..2).for_each(|_| _ = world.call(0, 0.0, 3, 20));
    world.run();
    assert_whole(&world.callers[0]);
    assert!(matches!(world.callers[1].outcome, Some((5.0..5.3, Err(Error::Busy)))));
}

#[test]
fn a_new_stream_is_favoured_for_as_many_steps_as_the_operator_says() {
    let newcomer = |priority_steps| {
        let slower = Profile { token: Cost { shared: 0.0, own: 0.003 }, ..BY_TOKEN };
        let mut world = World::new(&[slower], Limits { priority_steps, max_batch: 1, ..Limits::default() });
        world.call(0, 0.0, 8, 20);
        world.call(0, 0.25, 1, 2);
        world.run();
        assert_no_gaps(&world);
        let caller = &world.callers[1];
        (caller.first_audio(), caller.outcome.as_ref().unwrap().0)
    };
    let [never, briefly, longer] = [0, 20, 70].map(Some).map(newcomer);
    assert!(briefly.0 < never.0 / 1.5 && longer.1 < briefly.1, "{never:?} {briefly:?} {longer:?}");
}

#[test]
fn audio_that_will_be_played_faster_is_made_faster() {
    let mut world = World::new(&[BY_FRAME], Limits::default());
    for index in 0..12 {
        world.call(0, f64::from(index) * 0.1, 2, 20).request.speed = (index == 5).then_some(3.0);
    }
    world.run();
    let (hurried, mut dry_at) = (&world.callers[5], f64::INFINITY);
    for (time, samples) in &hurried.chunks {
        assert!(*time <= dry_at);
        dry_at = if dry_at.is_finite() { dry_at } else { *time } + samples.len() as f64 / 3000.0;
    }
}

#[test]
fn a_dialogue_passes_between_models_with_its_silences_and_no_gap() {
    let mut world = World::new(&[BY_FRAME, BY_TOKEN], Limits::default());
    let request = &mut world.call(0, 0.0, 1, 1).request;
    request.text = "Go on <voice name='model 1'>on on on <break time='2500ms'/></voice> on <break/>".into();
    request.lead_in = Duration::from_millis(10);
    world.call(1, 0.0, 3, 10);
    world.run();
    assert_no_gaps(&world);
    assert_whole(&world.callers[1]);
    let (samples, word) = (world.callers[0].samples(), FRAMES_PER_WORD * FRAME);
    assert_eq!((world.callers[0].result(), samples.len()), (Ok(()), 10 + 6 * word + 3000));
    // Each voice goes on from where it left off.
    let starts = [10, 10 + 2 * word, 2510 + 5 * word].map(|start| samples[start + 9]);
    assert_eq!(starts, [9, 9, 2 * word + 9].map(|position| sample(0, position)));
    assert!(world.callers[0].chunks.iter().all(|(_, chunk)| chunk.len() <= 2000));
}

#[test]
fn text_chunks_finish_in_turn_and_not_all_at_the_end() {
    let own = |own| Cost { shared: 0.0, own };
    let mut world =
        World::new(&[Profile { token: own(0.001), render: own(0.004), ..BY_FRAME }], Limits::default());
    for number in 0..16 {
        let caller = world.call(0, 0.0, 2, 20);
        (caller.text_chunk, caller.request.delivery) = (Some(number), Delivery::Whole);
    }
    world.run();
    world.callers.iter().for_each(assert_whole);
    let ends: Vec<_> = world.callers.iter().map(|caller| caller.outcome.as_ref().unwrap().0).collect();
    assert!(ends[0] < ends[15] / 4.0 && world.largest_batch(0) > 1, "{ends:?}");
}

#[test]
fn a_long_silence_keeps_nobody_waiting() {
    let mut world = World::new(&[BY_FRAME], Limits::default());
    world.call(0, 0.0, 1, 1).request.text = "<break time='30s'/>".repeat(100);
    world.call(0, 0.0, 1, 10);
    world.run();
    assert_eq!(world.callers[0].samples().len(), 3_000_000);
    assert!(world.callers[1].first_audio() < 0.1);
}

#[test]
fn a_long_lead_in_holds_no_place_in_the_pool() {
    let mut world = World::new(&[Profile { slots: 1, ..BY_FRAME }], Limits::default());
    let slow_reader = world.call(0, 0.0, 1, 1);
    slow_reader.request.text = "<break time='30s'/>".repeat(10) + "Go on.";
    slow_reader.away = 0.0..20.0;
    world.call(0, 1.0, 1, 10);
    world.run();
    assert_whole(&world.callers[1]);
    assert!(world.callers[1].first_audio() < 0.1);
    assert_eq!(world.callers[0].result(), Ok(()));
    assert_eq!(world.callers[0].samples().len(), 300_000 + 2 * FRAMES_PER_WORD * FRAME);
    assert_eq!(world.stats.lock().unwrap().queue_wait.count(), 2);
}

#[test]
fn the_engine_counts_the_waits_and_gaps_that_its_callers_have() {
    for (shared, has_gaps) in [(0.008, false), (0.15, true)] {
        let profile = Profile { token: Cost { shared, own: 0.0004 }, ..BY_FRAME };
        let mut world = World::new(&[profile], Limits { max_streams: 2, ..Limits::default() });
        (0..3).for_each(|_| _ = world.call(0, 0.0, 1, 10));
        world.run();
        let stats = world.stats.lock().unwrap();
        assert!(
            (stats.first_audio.sum - world.listeners().map(Caller::first_audio).sum::<f64>()).abs() < 1e-6
        );
        assert_eq!((stats.gaps.count() > 0, world.callers[0].longest_gap() > 0.02), (has_gaps, has_gaps));
        assert_eq!((stats.queue_wait.buckets().next(), stats.queue_wait.count()), (Some((0.005, 2)), 3));
        assert_eq!(stats.batch_sizes.buckets().nth(1), Some((2.0, stats.batches)));
    }
}
