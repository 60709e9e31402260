//! How slots, load and pools are shared between callers.

use super::World;
use super::models::Profile;
use super::tests::{BY_FRAME, BY_SENTENCE, assert_no_gaps, assert_whole};
use crate::api::{Delivery, Limits, Owner};
use crate::model::Cost;

/// Each stream pays for itself, like Piper's.
const UNBATCHED: Profile =
    Profile { token: Cost { shared: 0.0, own: 0.001 }, render: Cost { shared: 0.0, own: 0.002 }, ..BY_FRAME };

#[test]
fn a_live_caller_starts_as_soon_beside_many_whole_files_as_alone() {
    let pooled = Profile { slots: 4, ..BY_SENTENCE };
    for profile in [BY_FRAME, UNBATCHED, pooled, Profile { slots: 16, ..BY_FRAME }] {
        let first_audio = |files| {
            let limits = Limits { max_wait: std::time::Duration::from_secs(3000), ..Limits::default() };
            let mut world = World::new(&[profile], limits);
            world.call(0, 5.0, 1, 2);
            for _ in 0..files {
                world.call(0, 0.0, 4, 20).request.delivery = Delivery::Whole;
            }
            world.run();
            // Those that gave up their place in the pool have lost nothing.
            world.callers.iter().for_each(assert_whole);
            assert_no_gaps(&world);
            world.callers[0].first_audio()
        };
        let [alone, beside_many] = [0, 80].map(first_audio);
        assert!(beside_many < alone + 0.1, "{alone} {beside_many}");
    }
}

#[test]
fn callers_who_send_no_more_text_or_read_nothing_take_no_room() {
    for slots in [2, usize::MAX] {
        let mut world =
            World::new(&[Profile { slots, ..BY_SENTENCE }], Limits { max_streams: 3, ..Limits::default() });
        world.call(0, 20.0, 1, 2);
        for index in 0..12 {
            let caller = world.call(0, 0.0, 4, 5);
            caller.hangs_up = Some(30.0);
            match index % 3 {
                0 => (caller.is_dictated, caller.request.text) = (true, "Hi".into()),
                1 => (caller.away, caller.request.text) = (0.0..30.0, "<break time='30s'/>".repeat(99)),
                _ => caller.away = 0.0..30.0,
            }
        }
        world.run();
        assert_whole(&world.callers[0]);
        assert!(world.callers[0].first_audio() < 0.2, "{}", world.callers[0].first_audio());
    }
}

#[test]
fn one_owner_leaves_another_its_share_of_the_device() {
    let mut world = World::new(&[UNBATCHED], Limits::default());
    world.call(0, 3.0, 1, 10).request.owner = Some(Owner(1));
    for _ in 0..60 {
        let greedy = world.call(0, 0.0, 20, 20);
        (greedy.request.owner, greedy.hangs_up) = (Some(Owner(0)), Some(10.0));
    }
    world.run();
    assert_no_gaps(&world);
    assert!(world.callers[0].first_audio() < 0.1, "{}", world.callers[0].first_audio());
}
