//! All that the scheduler knows of a piece of work.

use std::any::Any;

use super::{Target, Timing};
use crate::api::{Error, Owner};
use crate::model::Cost;

/// Seconds since an arbitrary start.
pub(crate) type Time = f64;

pub(crate) trait Clock {
    fn now(&self) -> Time;
}

/// Steps with equal keys can run as one batch, and belong to jobs of one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BatchKey {
    pub model: usize,
    pub verb: u8,
}

/// A job's claim on the device for one step.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    pub key: BatchKey,
    pub deadline: Time,
    /// Missing a firm deadline is a gap in someone's audio. Missing a soft one is only a longer wait.
    pub is_firm: bool,
    /// False for a step that is not yet worth a turn of its own, but may share another's.
    pub leads: bool,
    /// Whether a live caller is waiting for the first audio that it leads to.
    pub is_starting: bool,
    /// When it leads, only others like it may lengthen its batch.
    pub goes_alone: bool,
    /// Whether it empties a stream that has no more use for its model's batches.
    pub is_ending: bool,
    /// In seconds on this hardware.
    pub cost: Cost,
    /// The seconds of further steps that are due by the same deadline.
    pub backlog: f64,
    pub sequel: Option<Sequel>,
}

impl Ticket {
    /// A step with a soft deadline, and no work known to follow it.
    pub fn new(model: usize, verb: u8, deadline: Time, cost: Cost) -> Self {
        Self {
            key: BatchKey { model, verb },
            deadline,
            is_firm: false,
            leads: true,
            is_starting: false,
            goes_alone: false,
            is_ending: false,
            cost,
            backlog: 0.0,
            sequel: None,
        }
    }
}

/// Work that a listener will need all at once when the audio behind a ticket has been played.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sequel {
    /// The seconds of that audio.
    pub after: f64,
    /// In seconds on this hardware.
    pub cost: f64,
}

impl Sequel {
    /// Both as one, due when the later is.
    pub fn then(self, later: Self) -> Self {
        Self { after: self.after + later.after, cost: self.cost + later.cost }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// Someone is playing its audio, or is waiting for its output.
    Live,
    /// Nobody needs its next step soon.
    Batch,
    /// It works for a job that is active already, and so must not queue behind others.
    Subrequest,
}

/// What a parked job needs.
pub(crate) enum Resumption {
    AwaitsInput,
    AwaitsReader {
        until: Time,
    },
    /// Its listener is still playing and would hear any wait for a slot, or it has kept one.
    Now,
    /// It has begun, so it goes to the head of the queue and is never refused.
    First,
    AsNew,
}

pub(crate) enum Poll {
    /// The steps that could be taken now, each with a different key.
    Ready(Vec<Ticket>),
    /// Waiting for something that will wake the engine, or else until the given time.
    Blocked(Option<Time>),
    /// Waiting for room in its model's pools.
    Crowded(Option<Time>),
    /// Waiting for its caller or to be moved. It is asked to [`resume`](Job::resume) from now on.
    Parked,
    Done,
}

/// The state of the device, as it bears on one job.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Conditions {
    pub now: Time,
    pub timing: Timing,
    /// Multiplies the estimates of the job's model into seconds on this hardware.
    pub pace: f64,
    /// Device seconds needed to give every active stream one more second of audio.
    pub load: f64,
    /// How many jobs are active.
    pub jobs: usize,
    /// Whether the job's model is fast enough for a single listener.
    pub is_real_time: bool,
    /// Whether an earlier job is waiting for room in the pools of the same model.
    pub is_crowded: bool,
    /// Whether it must leave any room in those pools to a live caller.
    pub must_yield: bool,
}

pub(crate) trait Job: Any + Send {
    /// A job that changes its device parks, and is then moved to that device's executor.
    fn target(&self) -> &Target;

    /// The estimated cost of each second that the job must keep up with. Zero if it has no listener.
    fn demand(&self) -> Cost;

    /// The seconds of audio that its listener has in hand.
    fn lead(&self, _now: Time) -> f64 {
        0.0
    }

    /// For a job on a GPU: the share that it also needs of the CPU's time, of which each replica has an equal part.
    fn cpu_demand(&self) -> f64 {
        0.0
    }

    /// Whether it only keeps the slot of a job that is on another device.
    fn is_placeholder(&self) -> bool {
        false
    }

    fn class(&self) -> Class;

    fn owner(&self) -> Option<Owner>;

    /// Whether it is known to need little work in all.
    fn is_short(&self) -> bool;

    /// Whether a live caller is waiting for its first audio.
    fn is_starting(&self) -> bool {
        false
    }

    fn resume(&mut self, now: Time) -> Result<Resumption, Error>;

    /// Asked as it parks: what is to keep its slot meanwhile.
    fn take_placeholder(&mut self) -> Option<Box<dyn Job>> {
        None
    }

    /// Gives up its part of its model's pools, if it can do that work again with the same result.
    fn preempt(&mut self) -> bool {
        false
    }

    /// Whether the caller has left.
    fn is_abandoned(&self) -> bool;

    fn poll(&mut self, conditions: &Conditions) -> Result<Poll, Error>;

    /// Takes one of the steps that the last poll offered, together with `followers`.
    fn step(&mut self, verb: u8, followers: Vec<&mut dyn Job>, clock: &dyn Clock) -> Result<(), Error>;

    /// Reports how the job ended. It is dropped next.
    fn conclude(&self, outcome: Result<(), Error>);
}

/// A step's leader and its followers, which share its key and so its type.
pub(crate) fn batch_of<'a, J: Job>(leader: &'a mut J, followers: Vec<&'a mut dyn Job>) -> Vec<&'a mut J> {
    let own = |job: &'a mut dyn Job| {
        (job as &mut dyn Any).downcast_mut().expect("jobs with one key are of one type")
    };
    std::iter::once(leader).chain(followers.into_iter().map(own)).collect()
}
