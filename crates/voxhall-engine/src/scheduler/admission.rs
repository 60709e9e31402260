//! Who gets a slot, and who waits for one.
//!
//! Live callers compete only with each other, and batch work takes the slots that are left. Short batch work has
//! a few more, so that a sentence does not queue behind chapters.

use std::collections::VecDeque;

use super::{Class, Job, Resumption, Scheduler, Time, claim_of, cpu_load_of, load_of, policy};
use crate::api::error::contain;
use crate::api::{Error, Owner};

/// Each holds up to a sentence of audio. With more, the one that has gone unread longest is dropped.
const MAX_UNREAD: usize = 256;
/// For every so many slots, there is one more for short batch work.
const SLOTS_PER_SHORT: usize = 8;

pub(super) struct Waiting {
    job: Box<dyn Job>,
    gives_up_at: Time,
}

enum Obstacle {
    /// It bars the whole class, so that nobody overtakes.
    Full,
    /// It bars only the jobs of one owner.
    ShareUsed,
}

impl Scheduler {
    /// Starts the job, queues it, or refuses it if the queue is full.
    pub fn submit(&mut self, job: Box<dyn Job>, now: Time) {
        let class = job.class();
        let owner = job.owner();
        if class == Class::Subrequest {
            return self.active.push(job);
        }
        self.queue.push_back(Waiting { job, gives_up_at: now + self.limits.max_wait.as_secs_f64() });
        self.admit(now);
        let peers = self.queue.iter().filter(|waiting| waiting.job.class() == class);
        let own = peers.clone().filter(|waiting| owner.is_some() && waiting.job.owner() == owner).count();
        let is_over = peers.count() > self.limits.max_queue || own > policy::share(self.limits.max_queue);
        let is_refusable = |last: &mut Waiting| {
            last.gives_up_at.is_finite() && last.job.class() == class && last.job.owner() == owner
        };
        if is_over && let Some(refused) = self.queue.pop_back_if(is_refusable) {
            refused.job.conclude(Err(Error::Busy));
        }
    }

    /// Drops the jobs whose callers have left, then lets others in, first come first served within each class.
    pub(super) fn admit(&mut self, now: Time) {
        self.active.retain(|job| !job.is_abandoned());
        self.queue.retain(|waiting| !waiting.job.is_abandoned());
        let mut barred: Vec<(Class, Option<Owner>)> = Vec::new();
        let mut queue = VecDeque::with_capacity(self.queue.len());
        while let Some(waiting) = self.queue.pop_front() {
            let class = waiting.job.class();
            let owner = waiting.job.owner();
            if self.has_slot_for_short(waiting.job.as_ref()) {
                self.active.push(waiting.job);
                continue;
            }
            if !barred.contains(&(class, None)) && !barred.contains(&(class, owner)) {
                match self.obstacle(waiting.job.as_ref(), now) {
                    Some(Obstacle::Full) => barred.push((class, None)),
                    Some(Obstacle::ShareUsed) => barred.push((class, owner)),
                    None => {
                        self.active.push(waiting.job);
                        continue;
                    }
                }
            }
            if now >= waiting.gives_up_at {
                waiting.job.conclude(Err(Error::Busy));
            } else {
                queue.push_back(waiting);
            }
        }
        self.queue = queue;
    }

    fn has_slot_for_short(&self, job: &dyn Job) -> bool {
        let is_short = |job: &dyn Job| job.class() == Class::Batch && job.is_short();
        let slots = self.limits.max_streams / SLOTS_PER_SHORT;
        let peers = || self.active.iter().filter(|other| is_short(other.as_ref()));
        let own = || peers().filter(|other| job.owner().is_some() && other.owner() == job.owner());
        is_short(job) && peers().count() < slots && own().count() < policy::share(slots)
    }

    fn obstacle(&self, job: &dyn Job, now: Time) -> Option<Obstacle> {
        let active = self.active.iter().map(Box::as_ref);
        let rivals = active.filter(|other| job.class() == Class::Batch || other.class() == Class::Live);
        let behind: Vec<_> = self
            .queue
            .iter()
            .map(|waiting| waiting.job.as_ref())
            .filter(|other| other.class() == Class::Live)
            .collect();
        let fits = |jobs: &[&dyn Job], slots: usize, most_load: f64| {
            let before = jobs.iter().copied();
            let after = before.clone().chain([job]);
            // Slack is spent only if that empties the queue. In lasting overload it is needed for dips in speed.
            let has_slack = || claim_of([jobs, &[job], &behind].concat().into_iter(), now) <= most_load;
            jobs.len() < slots
                && (policy::admits(load_of(before.clone()), load_of(after.clone()), most_load) || has_slack())
                && policy::admits(cpu_load_of(before), cpu_load_of(after), most_load)
        };
        let mut jobs: Vec<_> = rivals.collect();
        let has_room = fits(&jobs, self.limits.max_streams, policy::MAX_LOAD);
        jobs.retain(|other| other.owner() == job.owner());
        let slots = policy::share(self.limits.max_streams);
        if job.owner().is_some() && !fits(&jobs, slots, policy::OWNER_SHARE * policy::MAX_LOAD) {
            return Some(Obstacle::ShareUsed);
        }
        (!has_room).then_some(Obstacle::Full)
    }

    /// Moves on the parked jobs whose callers have come back, and says when to look again.
    pub(super) fn unpark(&mut self, now: Time) -> Option<Time> {
        let mut wake_at = None;
        let mut unread = 0;
        let mut newcomers = Vec::new();
        // From the latest, since the earliest are the ones to drop.
        for index in (0..self.parked.len()).rev() {
            let job = &mut self.parked[index];
            if job.is_abandoned() {
                self.parked.remove(index);
                continue;
            }
            match contain(|| job.resume(now)) {
                Ok(Resumption::AwaitsInput) => {}
                Ok(Resumption::AwaitsReader { until }) if unread < MAX_UNREAD => {
                    unread += 1;
                    wake_at = Some(wake_at.map_or(until, |at: Time| at.min(until)));
                }
                Ok(Resumption::AwaitsReader { .. }) => {
                    self.parked.remove(index).conclude(Err(Error::ReaderStalled));
                }
                Ok(Resumption::Now) => self.active.push(self.parked.remove(index)),
                Ok(Resumption::First) => {
                    let job = self.parked.remove(index);
                    self.queue.push_front(Waiting { job, gives_up_at: f64::INFINITY });
                }
                Ok(Resumption::AsNew) => newcomers.push(self.parked.remove(index)),
                Err(error) => self.parked.remove(index).conclude(Err(error)),
            }
        }
        newcomers.into_iter().rev().for_each(|job| self.submit(job, now));
        wake_at
    }

    /// When the first of those in the queue stops waiting.
    pub(super) fn queue_deadline(&self) -> Option<Time> {
        self.queue.iter().map(|waiting| waiting.gives_up_at).filter(|at| at.is_finite()).reduce(f64::min)
    }

    pub(super) fn has_live_queue(&self) -> bool {
        self.queue.iter().any(|waiting| waiting.job.class() == Class::Live)
    }
}
