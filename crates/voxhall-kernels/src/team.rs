//! Fork and join for work that lasts tens of microseconds.
//!
//! A token step is hundreds of such pieces, and rayon's workers fall asleep between them. So a thread that
//! has work hires the others of its pool, and they keep watching for its next piece for a moment. Each has a queue of
//! its own, so that no counter passes between all the cores, and it gets the same part of each piece, which its cache
//! may still hold. Nobody waits for a helper to arrive: an absent one's tasks are stolen.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// How long a helper with nothing to do stays before it returns to the pool.
const LINGER: Duration = Duration::from_micros(150);
const SPINS_BETWEEN_YIELDS: usize = 256;
/// rayon may miss waking a worker, since it counts on a job's owner to run the job in the end. A leader
/// never does, so it asks again after this many rounds.
const ROUNDS_BETWEEN_REMINDERS: usize = 8;
const MAX_REMINDERS: usize = 16;

type Work<'a> = &'a (dyn Fn(usize) + Sync);

struct Team {
    /// The leader's is the first.
    queues: Vec<Queue>,
    /// Helpers who are here, and invitations that nobody has picked up.
    present: AtomicUsize,
    invited: AtomicUsize,
    has_panicked: AtomicBool,
}

/// One thread's tasks. Cores fetch cache lines in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Queue {
    /// A `Work` on the leader's stack, valid while any task is unfinished.
    work: AtomicPtr<()>,
    /// The index after its last task.
    end: AtomicUsize,
    unclaimed: AtomicUsize,
    unfinished: AtomicUsize,
    has_helper: AtomicBool,
}

thread_local! {
    static TEAM: Arc<Team> = Arc::new(Team::new(rayon::current_num_threads()));
    static IS_IN_TASK: Cell<bool> = const { Cell::new(false) };
    static ROUNDS: Cell<usize> = const { Cell::new(0) };
}

/// Calls `work` with each item and its index, on the threads of the current rayon pool.
pub fn for_each<T: Send>(items: &mut [T], work: impl Fn(usize, &mut T) + Sync) {
    let start = AtomicPtr::new(items.as_mut_ptr());
    // SAFETY: each index is in range and is given out once, so no item is borrowed twice.
    run(items.len(), &|index| work(index, unsafe { &mut *start.load(Ordering::Relaxed).add(index) }));
}

/// Calls `work` once with each index below `tasks`.
pub(crate) fn run(tasks: usize, work: Work) {
    if tasks.min(rayon::current_num_threads()) <= 1 || IS_IN_TASK.get() {
        return (0..tasks).for_each(work);
    }
    TEAM.with(|team| {
        let queues = &team.queues[..tasks.min(team.queues.len())];
        // A helper watches the next queue too, and so must find its own filled first.
        for index in (1..queues.len()).chain([0]) {
            let [start, end] = [index, index + 1].map(|edge| edge * tasks / queues.len());
            let queue = &queues[index];
            queue.work.store((&raw const work).cast_mut().cast(), Ordering::Relaxed);
            queue.end.store(end, Ordering::Relaxed);
            queue.unfinished.store(end - start, Ordering::Relaxed);
            queue.unclaimed.store(end - start, Ordering::Release);
        }
        team.invite(queues.len() - 1);
        queues.iter().for_each(|queue| while team.take_task(queue) {});
        queues
            .iter()
            .for_each(|queue| while !spin_until(|| queue.unfinished.load(Ordering::Acquire) == 0) {});
        if team.has_panicked.load(Ordering::Relaxed) {
            team.has_panicked.store(false, Ordering::Relaxed);
            panic!("a kernel panicked");
        }
    });
}

impl Team {
    fn new(threads: usize) -> Self {
        Self {
            queues: (0..threads).map(|_| Queue::default()).collect(),
            present: AtomicUsize::new(0),
            invited: AtomicUsize::new(0),
            has_panicked: AtomicBool::new(false),
        }
    }

    fn invite(self: &Arc<Self>, wanted: usize) {
        let (present, invited) = (self.present.load(Ordering::Relaxed), self.invited.load(Ordering::Relaxed));
        let is_due = ROUNDS.replace(ROUNDS.get() + 1).is_multiple_of(ROUNDS_BETWEEN_REMINDERS);
        let reminder = usize::from(is_due && present < wanted && invited < wanted + MAX_REMINDERS);
        for _ in 0..wanted.saturating_sub(present + invited).max(reminder) {
            self.invited.fetch_add(1, Ordering::Relaxed);
            let team = self.clone();
            rayon::spawn(move || team.help());
        }
    }

    /// Stays only if there is work on arrival, so that old invitations cost nothing.
    fn help(self: Arc<Self>) {
        self.present.fetch_add(1, Ordering::Relaxed);
        self.invited.fetch_sub(1, Ordering::Relaxed);
        let is_needed = self.queues.iter().any(|queue| queue.unfinished.load(Ordering::Relaxed) > 0)
            && !TEAM.with(|own| Arc::ptr_eq(own, &self));
        let threads = self.queues.len();
        let take_queue = |&index: &usize| !self.queues[index].has_helper.swap(true, Ordering::Relaxed);
        if is_needed && let Some(own) = (1..threads).find(take_queue) {
            let mut last_task = Instant::now();
            while last_task.elapsed() < LINGER {
                // With everyone here, each steals only from the next, or all would read every queue.
                let reach = if self.present.load(Ordering::Relaxed) + 1 >= threads { 2 } else { threads };
                if spin_until(|| {
                    (own..own + reach).any(|index| self.take_task(&self.queues[index % threads]))
                }) {
                    last_task = Instant::now();
                }
            }
            self.queues[own].has_helper.store(false, Ordering::Relaxed);
        }
        self.present.fetch_sub(1, Ordering::Relaxed);
    }

    fn take_task(&self, queue: &Queue) -> bool {
        let claim = queue.unclaimed.fetch_update(Ordering::Acquire, Ordering::Relaxed, |n| n.checked_sub(1));
        let Ok(left) = claim else { return false };
        // SAFETY: the leader set `work` before it offered this task, and waits until the task is finished.
        let work = unsafe { *queue.work.load(Ordering::Relaxed).cast::<Work>() };
        let index = queue.end.load(Ordering::Relaxed) - left;
        let was_in_task = IS_IN_TASK.replace(true);
        if catch_unwind(AssertUnwindSafe(|| work(index))).is_err() {
            self.has_panicked.store(true, Ordering::Relaxed);
        }
        IS_IN_TASK.set(was_in_task);
        queue.unfinished.fetch_sub(1, Ordering::Release);
        true
    }
}

/// Gives up after some microseconds, and then lets any thread that is waiting for this core have it.
fn spin_until(mut holds: impl FnMut() -> bool) -> bool {
    for _ in 0..SPINS_BETWEEN_YIELDS {
        if holds() {
            return true;
        }
        std::hint::spin_loop();
    }
    std::thread::yield_now();
    false
}

#[cfg(test)]
mod tests {
    use rayon::prelude::*;

    use super::*;

    #[test]
    fn every_item_is_visited_once_under_many_leaders_and_nesting() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
        let lead = |leader: usize| {
            for round in 0..500 {
                let mut items = vec![[0; 2]; (leader + round) % 9];
                for_each(&mut items, |index, pair| for_each(pair, |_, count| *count += index + 1));
                assert!(items.iter().enumerate().all(|(index, pair)| *pair == [index + 1; 2]));
            }
        };
        pool.install(|| (0..3).into_par_iter().for_each(lead));
    }

    #[test]
    fn a_panic_reaches_the_caller_and_leaves_the_team_working() {
        assert!(catch_unwind(|| for_each(&mut [(); 8], |index, ()| assert_ne!(index, 3))).is_err());
        let mut items = [0; 8];
        for_each(&mut items, |index, item| *item = index);
        assert_eq!(items, [0, 1, 2, 3, 4, 5, 6, 7]);
    }
}
