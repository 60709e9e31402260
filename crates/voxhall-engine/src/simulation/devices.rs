//! What two devices do for each other, and do not do to each other.

use std::sync::{Arc, OnceLock};

use super::World;
use super::models::{ENCODING_STEP, FRAME, FRAMES_PER_WORD, Profile, SilentJob, sample};
use super::tests::{BY_FRAME, assert_no_gaps, assert_whole};
use crate::api::{Delivery, Limits, Reference, Source};
use crate::model::{Cost, Device};
use crate::scheduler::Target;

const ON_GPU: Profile = Profile { is_on_gpu: true, ..BY_FRAME };
/// Each of its steps holds the device for half a second.
const SLUGGISH: Profile = Profile { token: Cost { shared: 0.5, own: 0.0 }, ..BY_FRAME };

/// When each chunk reached each of the first four callers.
fn chunk_times(world: &World) -> Vec<Vec<f64>> {
    let callers = world.callers[..4].iter();
    callers.map(|caller| caller.chunks.iter().map(|(time, _)| *time).collect()).collect()
}

#[test]
fn a_long_cpu_job_delays_no_step_of_another_device() {
    let run = |listeners: Profile, is_cpu_busy: bool| {
        let mut world = World::new(&[listeners, SLUGGISH], Limits::default());
        for index in 0..4 {
            world.call(0, f64::from(index), 3, 10);
        }
        let finished_at = Arc::new(OnceLock::new());
        if is_cpu_busy {
            world.call(1, 0.0, 1, 10).request.delivery = Delivery::Whole;
            let target = Target::new(&Device::CPU);
            world.submit(SilentJob {
                model: 2,
                target,
                slices: 500,
                deadline: 0.0,
                device: world.device.clone(),
                finished_at,
            });
        }
        world.run();
        world.callers.iter().for_each(assert_whole);
        chunk_times(&world)
    };
    assert_eq!(run(ON_GPU, true), run(ON_GPU, false));
    assert_ne!(run(BY_FRAME, true), run(BY_FRAME, false));
}

#[test]
fn a_voice_is_encoded_on_the_cpu_while_the_gpu_goes_on() {
    const STEPS: usize = 400;
    let run = |profile: Profile, clones: bool| {
        let mut world =
            World::new(&[Profile { encoding_steps: STEPS, slots: 4, ..profile }], Limits::default());
        for _ in 0..4 {
            world.call(0, 0.5, 2, 10);
        }
        for _ in 0..2 * usize::from(clones) {
            world.call(0, 0.0, 2, 10).request.reference = Some(Reference::new(Source::Embedding(vec![1.0])));
        }
        world.run();
        world.callers.iter().for_each(assert_whole);
        assert_no_gaps(&world);
        assert!(world.callers[4..].iter().all(|caller| caller.first_audio() > STEPS as f64 * ENCODING_STEP));
        chunk_times(&world)
    };
    assert_eq!(run(ON_GPU, true), run(ON_GPU, false));
    assert_ne!(run(BY_FRAME, true), run(BY_FRAME, false));
}

#[test]
fn a_dialogue_passes_between_devices_with_no_gap() {
    for lead in [0, 1] {
        let mut world = World::new(&[BY_FRAME, ON_GPU], Limits::default());
        world.call(lead, 0.0, 1, 1).request.text =
            format!("Go on <voice name='model {}'>on on on</voice> on", 1 - lead);
        world.run();
        assert_no_gaps(&world);
        let samples = world.callers[0].samples();
        let word = FRAMES_PER_WORD * FRAME;
        assert_eq!((world.callers[0].result(), samples.len()), (Ok(()), 6 * word));
        let starts = [0, 2 * word, 5 * word].map(|start| samples[start + 9]);
        assert_eq!(starts, [9, 9, 2 * word + 9].map(|position| sample(0, position)));
        for (model, (_, hardware, _)) in world.devices.iter().enumerate() {
            let batches = hardware.batches.lock().unwrap();
            assert!(!batches.is_empty() && batches.iter().all(|batch| batch.0 == model));
        }
    }
}
