//! A thread and a scheduler for each device, so that none waits for another.

mod preprocessor;
mod runner;
pub(crate) mod worker_job;

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub(crate) use preprocessor::{Preparation, Preprocessor};
pub(crate) use runner::{InputStream, Runner};
pub(crate) use worker_job::Terms;

use crate::api::{Error, Limits, Occupancy};
use crate::model::Device;
use crate::scheduler::{Clock, Job, Scheduler, Time, Turn, policy};
use crate::sync::{Waker, Watchdog, lock};

/// Jobs that may arrive during one turn.
const INBOX_CAPACITY: usize = 1024;

/// The threads that compute a device's steps: one for each physical core, within the process's quota. Two threads of
/// one core share its vector units, and a step waits for its slowest.
pub(crate) fn worker_count() -> usize {
    let asked = std::env::var("RAYON_NUM_THREADS").ok().and_then(|count| count.parse().ok());
    let allowed = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    asked.map_or_else(|| allowed.min(num_cpus::get_physical()), NonZeroUsize::get)
}

/// How a job enters a scheduler.
pub(crate) enum Arrival {
    Ready,
    /// It awaits its input, or has come from another device.
    Parked,
}

pub(crate) struct Executors {
    pub limits: Limits,
    pub waker: Arc<Waker>,
    started: Instant,
    running: Mutex<Vec<Arc<Executor>>>,
    is_stopped: AtomicBool,
}

struct Executor {
    device: Device,
    inbox: SyncSender<(Box<dyn Job>, Arrival)>,
    occupancy: Mutex<Occupancy>,
    /// The jobs that it has been sent, and that its occupancy does not count yet.
    uncounted: AtomicUsize,
    watchdog: Watchdog,
}

impl Clock for Executors {
    fn now(&self) -> Time {
        self.started.elapsed().as_secs_f64()
    }
}

impl Executors {
    pub fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            limits,
            waker: Arc::default(),
            started: Instant::now(),
            running: Mutex::default(),
            is_stopped: AtomicBool::new(false),
        })
    }

    /// Starts a device's executor, unless it has one.
    pub fn start(self: &Arc<Self>, device: &Device) -> Result<(), Error> {
        let mut running = lock(&self.running);
        if running.iter().any(|executor| executor.device == *device) {
            return Ok(());
        }
        // An executor is one of the pool that its models compute on, so a step begins with no hand-over. No two
        // share a pool, or a GPU's work on the host would wait for the CPU's.
        let name = device.name().to_owned();
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(worker_count())
            .thread_name(move |index| format!("voxhall-{name}-{index}"));
        let pool = pool.panic_handler(drop).build().map_err(|_| Error::Unavailable)?;
        let (inbox, arrivals) = mpsc::sync_channel(INBOX_CAPACITY);
        let executor = Arc::new(Executor {
            device: device.clone(),
            inbox,
            occupancy: Mutex::default(),
            uncounted: AtomicUsize::new(0),
            watchdog: Watchdog::default(),
        });
        running.push(executor.clone());
        let executors = self.clone();
        pool.spawn(move || executors.run(&executor, &arrivals));
        Ok(())
    }

    /// Each executor ends after its turn, and fails the jobs that it has.
    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        self.waker.wake();
    }

    /// Gives a job to the executor of its device, or else fails it.
    pub fn submit(&self, job: Box<dyn Job>, arrival: Arrival) {
        let executor = self.of(&job.target().device);
        executor.uncounted.fetch_add(1, Ordering::Relaxed);
        match executor.inbox.try_send((job, arrival)) {
            Ok(()) => return self.waker.wake(),
            Err(TrySendError::Full((job, _))) => job.conclude(Err(Error::Busy)),
            Err(TrySendError::Disconnected((job, _))) => job.conclude(Err(Error::Unavailable)),
        }
        executor.uncounted.fetch_sub(1, Ordering::Relaxed);
    }

    /// Which of these devices, of which there is at least one, is the least full. Parked jobs count, since they will
    /// come back, and a worker's are all parked until their input is ready.
    pub fn least_loaded<'a>(&self, devices: impl Iterator<Item = &'a Device>) -> usize {
        let loads = devices.map(|device| self.fullness(device, |now| now.queued + now.parked)).enumerate();
        loads
            .reduce(|least, other| if other.1 < least.1 { other } else { least })
            .map_or(0, |(index, _)| index)
    }

    /// Whether one more job would probably start at once.
    pub fn has_room(&self, device: &Device) -> bool {
        self.fullness(device, |now| now.queued) < 1.0
    }

    /// `waiting` says how many jobs count beside those that have slots.
    fn fullness(&self, device: &Device, waiting: impl Fn(&Occupancy) -> usize) -> f64 {
        let executor = self.of(device);
        let now = lock(&executor.occupancy);
        let waiting = waiting(&now) + executor.uncounted.load(Ordering::Relaxed);
        policy::fullness(now.active + now.placeholders, waiting, self.limits.max_streams, now.load)
    }

    fn of(&self, device: &Device) -> Arc<Executor> {
        let executor = lock(&self.running).iter().find(|own| own.device == *device).cloned();
        executor.expect("a device is started before its models are registered")
    }

    pub fn occupancy(&self) -> Occupancy {
        let mut all = Occupancy::default();
        for own in lock(&self.running).iter().map(|executor| *lock(&executor.occupancy)) {
            all.active += own.active;
            all.queued += own.queued;
            all.parked += own.parked;
            all.load = all.load.max(own.load);
            all.fullness = all.fullness.max(own.fullness);
        }
        all
    }

    pub fn is_stuck(&self) -> bool {
        lock(&self.running).iter().any(|executor| executor.watchdog.is_stuck(self.limits.step_timeout))
    }

    fn run(&self, executor: &Executor, arrivals: &Receiver<(Box<dyn Job>, Arrival)>) {
        let mut scheduler = Scheduler::new(self.limits, &executor.device);
        loop {
            let wakes = self.waker.wakes();
            if self.is_stopped.load(Ordering::Relaxed) {
                return;
            }
            let mut arrived = 0;
            for (job, arrival) in arrivals.try_iter().take(INBOX_CAPACITY) {
                arrived += 1;
                match arrival {
                    Arrival::Ready => scheduler.submit(job, self.now()),
                    Arrival::Parked => scheduler.park(job),
                }
            }
            let turn = executor.watchdog.watch(|| scheduler.turn(self));
            scheduler.departures(&executor.device).for_each(|job| self.submit(job, Arrival::Parked));
            *lock(&executor.occupancy) = scheduler.occupancy();
            executor.uncounted.fetch_sub(arrived, Ordering::Relaxed);
            if let Turn::Idle(until) = turn {
                let timeout =
                    until.and_then(|at| Duration::try_from_secs_f64((at - self.now()).max(0.0)).ok());
                self.waker.wait(wakes, timeout.unwrap_or(Duration::MAX));
            }
        }
    }
}
