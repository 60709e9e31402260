//! Admits jobs and runs their steps, earliest deadline first.

mod admission;
mod job;
mod placeholder;
pub(crate) mod policy;
mod target;
mod timing;

use std::collections::VecDeque;

use admission::Waiting;
pub(crate) use job::{
    BatchKey, Class, Clock, Conditions, Job, Poll, Resumption, Sequel, Ticket, Time, batch_of,
};
pub(crate) use placeholder::{HeldSlot, Placeholder};
pub(crate) use target::Target;
use timing::StepTimer;
pub(crate) use timing::Timing;

use crate::api::error::contain;
use crate::api::{Error, Limits, Occupancy};
use crate::model::{Cost, Device};

pub(crate) enum Turn {
    Worked,
    /// Nothing can run until the engine is woken, or else until the given time.
    Idle(Option<Time>),
}

pub(crate) struct Scheduler {
    limits: Limits,
    active: Vec<Box<dyn Job>>,
    queue: VecDeque<Waiting>,
    /// Waiting for their callers, with no slot and no load.
    parked: Vec<Box<dyn Job>>,
    /// When batch work last had a step.
    last_batch_step: Time,
    steps: StepTimer,
}

/// What the active jobs said in one turn. Jobs are named by their indices.
#[derive(Default)]
struct Polls {
    tickets: Vec<(usize, Ticket)>,
    /// With their outcomes, or `None` for those to be parked.
    leaving: Vec<(usize, Option<Result<(), Error>>)>,
    wake_at: Option<Time>,
    /// The models in whose pools a live caller is waiting for room.
    wanted_pools: Vec<usize>,
}

impl Scheduler {
    pub fn new(limits: Limits, device: &Device) -> Self {
        Self {
            limits,
            active: Vec::new(),
            queue: VecDeque::new(),
            parked: Vec::new(),
            last_batch_step: 0.0,
            steps: StepTimer::new(device),
        }
    }

    pub fn occupancy(&self) -> Occupancy {
        let jobs = self.active.iter().map(Box::as_ref);
        let load = load_of(jobs.clone()).max(cpu_load_of(jobs.clone()));
        let placeholders = jobs.filter(|job| job.is_placeholder()).count();
        let fullness = policy::fullness(self.active.len(), self.queue.len(), self.limits.max_streams, load);
        Occupancy {
            active: self.active.len() - placeholders,
            placeholders,
            queued: self.queue.len(),
            parked: self.parked.len(),
            load,
            fullness,
        }
    }

    /// Takes in a job that will say for itself when it needs a slot.
    pub fn park(&mut self, job: Box<dyn Job>) {
        self.parked.push(job);
    }

    /// Gives up the jobs that belong on another device than this one. Call it after every turn.
    pub fn departures(&mut self, device: &Device) -> impl Iterator<Item = Box<dyn Job>> {
        self.parked.extract_if(.., move |job| job.target().device != *device)
    }

    /// Runs at most one batch.
    pub fn turn(&mut self, clock: &dyn Clock) -> Turn {
        let now = clock.now();
        let parked_deadline = self.unpark(now);
        self.admit(now);
        let load = load_of(self.active.iter().map(Box::as_ref));
        let Polls { mut tickets, mut leaving, wake_at, wanted_pools } = self.poll(now, load);

        // What a job frees may let others in, so they are polled afresh before anything runs.
        if leaving.is_empty() && !self.preempt(&wanted_pools) {
            let is_starting =
                |&(index, ticket): &(usize, Ticket)| ticket.leads && self.active[index].is_starting();
            if policy::batch_work_waits(now, self.last_batch_step) && tickets.iter().any(is_starting) {
                tickets.retain(|&(index, _)| self.active[index].class() != Class::Batch);
            }
            let (jobs, tickets): (Vec<_>, Vec<_>) = tickets.into_iter().unzip();
            let timing = self.steps.timing();
            let reserve = policy::reserve(timing, load, self.has_live_queue());
            let batch = policy::next_batch(now, timing, &tickets, self.limits.max_batch, reserve);
            let Some(cost) = batch.iter().map(|&index| tickets[index].cost).reduce(Cost::with) else {
                let deadlines = [wake_at, parked_deadline, self.queue_deadline()];
                return Turn::Idle(deadlines.into_iter().flatten().reduce(f64::min));
            };
            let mut members: Vec<_> = batch.iter().map(|&index| jobs[index]).collect();
            members.sort_unstable();
            if let Err(error) = self.run(tickets[batch[0]].key, &members, cost, clock) {
                leaving = members.into_iter().map(|index| (index, Some(Err(error.clone())))).collect();
            }
        }
        for (index, outcome) in leaving.into_iter().rev() {
            let mut job = self.active.remove(index);
            match outcome {
                Some(outcome) => job.conclude(outcome),
                None => {
                    self.active.splice(index..index, job.take_placeholder());
                    self.parked.push(job);
                }
            }
        }
        Turn::Worked
    }

    fn poll(&mut self, now: Time, load: f64) -> Polls {
        // Whoever is polled first gets the room that there is in a pool.
        self.active.sort_by_key(|job| job.class() == Class::Batch);
        let (jobs, timing) = (self.active.len(), self.steps.timing());
        let mut polls = Polls::default();
        let mut crowded = Vec::new();
        for (index, job) in self.active.iter_mut().enumerate() {
            let model = job.target().number;
            let class = job.class();
            let pace = job.target().pace();
            let conditions = Conditions {
                now,
                timing,
                pace,
                load,
                jobs,
                is_real_time: policy::is_real_time(job.demand().scaled(pace)),
                is_crowded: crowded.contains(&model),
                must_yield: class == Class::Batch && polls.wanted_pools.contains(&model),
            };
            let poll = contain(|| job.poll(&conditions));
            if matches!(poll, Ok(Poll::Crowded(_))) {
                crowded.push(model);
                polls.wanted_pools.extend((class == Class::Live).then_some(model));
            }
            match poll {
                Ok(Poll::Ready(offered)) => {
                    polls.tickets.extend(offered.into_iter().map(|ticket| (index, ticket)))
                }
                Ok(Poll::Blocked(until) | Poll::Crowded(until)) => {
                    polls.wake_at = polls.wake_at.into_iter().chain(until).reduce(f64::min);
                }
                Ok(Poll::Parked) => polls.leaving.push((index, None)),
                Ok(Poll::Done) => polls.leaving.push((index, Some(Ok(())))),
                Err(error) => polls.leaving.push((index, Some(Err(error)))),
            }
        }
        polls
    }

    /// Has the latest batch job that can do so give up its part of one of these models' pools.
    fn preempt(&mut self, models: &[usize]) -> bool {
        let mut jobs = self.active.iter_mut().rev();
        jobs.any(|job| models.contains(&job.target().number) && job.class() == Class::Batch && job.preempt())
    }

    fn run(&mut self, key: BatchKey, members: &[usize], cost: Cost, clock: &dyn Clock) -> Result<(), Error> {
        let has_batch_work = members.iter().any(|&index| self.active[index].class() == Class::Batch);
        let jobs =
            self.active.iter_mut().enumerate().filter(|(index, _)| members.binary_search(index).is_ok());
        let mut jobs = jobs.map(|(_, job)| job.as_mut());
        let Some(first) = jobs.next() else { return Ok(()) };
        let started = clock.now();
        contain(|| first.step(key.verb, jobs.collect(), clock))?;
        let ended = clock.now();
        first.target().record(cost.alone(), started..ended);
        self.steps.record(ended - started);
        if has_batch_work {
            self.last_batch_step = ended;
        }
        Ok(())
    }
}

fn load_of<'a>(jobs: impl Iterator<Item = &'a dyn Job>) -> f64 {
    policy::load(jobs.map(|job| (job.target().number, job.demand().scaled(job.target().pace()))))
}

/// The same as admission counts it.
fn claim_of<'a>(jobs: impl Iterator<Item = &'a dyn Job> + Clone, now: Time) -> f64 {
    let best_lead = jobs.clone().map(|job| job.lead(now)).fold(0.0, f64::max);
    let claim =
        |job: &dyn Job| policy::claim(job.demand().scaled(job.target().pace()), job.lead(now), best_lead);
    policy::load(jobs.map(|job| (job.target().number, claim(job))))
}

fn cpu_load_of<'a>(jobs: impl Iterator<Item = &'a dyn Job>) -> f64 {
    jobs.fold(0.0, |load, job| load + job.cpu_demand())
}
