//! The real scheduler and pipeline, driven by a simulated clock, models and listeners.

mod cores;
mod devices;
mod gpu_steps;
mod models;
mod prelude;
mod sharing;
mod tests;
mod threads;
mod workers;

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};

use crate::api::{Delivery, Error, Event, Limits, Request, SpeechStream, Stats};
use crate::executor::{Executors, Preparation};
use crate::model::{Device, Model};
use crate::registry::Registry;
use crate::scheduler::{Clock, Job, Scheduler, Time, Turn};
use crate::tts::ValidatedRequest;
use crate::tts::job::SpeechJob;
use crate::tts::reader::ScriptReader;
use crate::tts::spec::JobSpec;
use models::{Profile, RATE, TokenModel};

/// Time passes only when a model works or nobody has anything to do.
#[derive(Default)]
struct Hardware {
    now: Mutex<Time>,
    /// The model and size of every batch so far.
    batches: Mutex<Vec<(usize, usize)>>,
}

impl Hardware {
    fn work(&self, model: usize, streams: usize, seconds: f64) {
        *self.now.lock().unwrap() += seconds;
        self.batches.lock().unwrap().push((model, streams));
    }
}

impl Clock for Hardware {
    fn now(&self) -> Time {
        *self.now.lock().unwrap()
    }
}

#[derive(Default)]
struct Caller {
    model: usize,
    arrives: Time,
    request: Request,
    /// The caller reads nothing during this time.
    away: std::ops::Range<Time>,
    hangs_up: Option<Time>,
    text_chunk: Option<usize>,
    /// Its text is never ended.
    is_dictated: bool,
    speech: Option<SpeechStream>,
    /// When each chunk was read, and its samples.
    chunks: Vec<(Time, Vec<f32>)>,
    outcome: Option<(Time, Result<(), Error>)>,
}

impl Caller {
    fn first_audio(&self) -> f64 {
        self.chunks[0].0 - self.arrives
    }

    /// The longest that a player which starts with the first chunk is left with nothing to play.
    fn longest_gap(&self) -> f64 {
        let (mut dry_at, mut longest) = (self.chunks[0].0, 0.0_f64);
        for (time, samples) in &self.chunks {
            longest = longest.max(time - dry_at);
            dry_at = dry_at.max(*time) + samples.len() as f64 / f64::from(RATE);
        }
        longest
    }

    fn samples(&self) -> Vec<f32> {
        self.chunks.iter().flat_map(|(_, samples)| samples.iter().copied()).collect()
    }

    fn result(&self) -> Result<(), Error> {
        self.outcome.clone().expect("the request has ended").1
    }

    fn read(&mut self, now: Time) {
        if self.hangs_up.is_some_and(|at| now >= at) && self.speech.take().is_some() {
            self.outcome = Some((now, Ok(())));
        }
        while !self.away.contains(&now)
            && let Some(event) = self.speech.as_mut().and_then(|speech| speech.events.try_next())
        {
            match event {
                Ok(Some(Event::Audio(samples))) => self.chunks.push((now, samples)),
                end => (self.speech, self.outcome) = (None, Some((now, end.map(drop)))),
            }
        }
    }
}

struct World {
    /// The CPU and then any GPU, each with a clock of its own.
    devices: Vec<(Device, Arc<Hardware>, Scheduler)>,
    /// The CPU's.
    device: Arc<Hardware>,
    executors: Arc<Executors>,
    registry: Arc<Registry>,
    text_thread: (SyncSender<Preparation>, Receiver<Preparation>),
    callers: Vec<Caller>,
    stats: Arc<Mutex<Stats>>,
}

impl World {
    fn new(profiles: &[Profile], limits: Limits) -> Self {
        let names =
            ["cpu"].into_iter().chain(profiles.iter().any(|profile| profile.is_on_gpu).then_some("gpu"));
        let devices: Vec<_> = names
            .map(|name| {
                (
                    Device::named(name),
                    Arc::<Hardware>::default(),
                    Scheduler::new(limits, &Device::named(name)),
                )
            })
            .collect();
        let registry = Arc::<Registry>::default();
        let executors = Executors::new(limits);
        for (index, profile) in profiles.iter().enumerate() {
            let model =
                TokenModel::new(index, *profile, &devices[usize::from(profile.is_on_gpu)].1, &devices[0].1);
            registry.add(Model::new(model), &executors).unwrap();
        }
        Self {
            device: devices[0].1.clone(),
            devices,
            executors,
            stats: registry.stats.clone(),
            registry,
            text_thread: mpsc::sync_channel(1024),
            callers: Vec::new(),
        }
    }

    /// Adds a caller who asks for `sentences` sentences of `words` words. Their seed is their index.
    fn call(&mut self, model: usize, arrives: Time, sentences: usize, words: usize) -> &mut Caller {
        let mut request = Request::new(format!("Go{}. ", " on".repeat(words - 1)).repeat(sentences));
        request.seed = Some(self.callers.len() as u64);
        self.callers.push(Caller { model, arrives, request, ..Caller::default() });
        self.callers.last_mut().unwrap()
    }

    fn scheduler_of(&mut self, job: &dyn Job) -> &mut Scheduler {
        &mut self.devices.iter_mut().find(|(device, ..)| *device == job.target().device).unwrap().2
    }

    fn submit(&mut self, job: impl Job) {
        let now = self.now();
        self.scheduler_of(&job).submit(Box::new(job), now);
    }

    /// The time of the device that is furthest behind.
    fn now(&self) -> Time {
        self.devices.iter().map(|(_, hardware, _)| hardware.now()).fold(f64::INFINITY, f64::min)
    }

    /// Runs until every caller has an outcome and no job is left.
    fn run(&mut self) {
        while self.callers.iter().any(|caller| caller.outcome.is_none())
            || self.devices.iter().any(|(.., scheduler)| scheduler.occupancy().active > 0)
        {
            self.turn();
        }
    }

    fn run_until(&mut self, time: Time) {
        while self.now() < time {
            self.turn();
        }
    }

    /// Gives a turn to the device that is furthest behind.
    fn turn(&mut self) {
        let now = self.now();
        assert!(now < 3600.0, "the simulation does not end");
        self.take_arrivals();
        let (device, hardware, scheduler) =
            self.devices.iter_mut().find(|(_, hardware, _)| hardware.now() == now).unwrap();
        let turn = scheduler.turn(hardware.as_ref());
        let departures: Vec<_> = scheduler.departures(device).collect();
        let tasks = self.text_thread.1.try_iter().map(|task| task()).count();
        self.callers.iter_mut().for_each(|caller| caller.read(hardware.now()));
        if matches!(turn, Turn::Idle(_)) && tasks == 0 {
            *hardware.now.lock().unwrap() += 0.001;
        }
        departures.into_iter().for_each(|job| self.scheduler_of(job.as_ref()).park(job));
    }

    fn take_arrivals(&mut self) {
        let now = self.now();
        let is_due = |caller: &&mut Caller| {
            caller.arrives <= now && caller.speech.is_none() && caller.outcome.is_none()
        };
        let mut jobs = Vec::new();
        for caller in self.callers.iter_mut().filter(is_due) {
            let request =
                Request { model: Some(format!("model {}", caller.model)), ..caller.request.clone() };
            let (cast, text) =
                ValidatedRequest::new(&self.registry, request, 0, caller.is_dictated).unwrap().into_parts();
            let spec = JobSpec { text_chunk: caller.text_chunk, ..JobSpec::of(&cast) };
            let text = Arc::new(Mutex::new(ScriptReader::new(cast, text)));
            let (job, speech) =
                SpeechJob::new(spec, text, self.text_thread.0.clone(), &self.executors, caller.arrives);
            caller.speech = Some(speech);
            jobs.push(job);
        }
        jobs.into_iter().for_each(|job| self.submit(job));
    }

    /// Runs callers of one sentence who arrive at random, and gives their waits for first audio, the shortest first.
    fn random_arrivals(&mut self, callers: usize, words: usize, per_second: f64) -> Vec<f64> {
        let (mut rng, mut at) = (fastrand::Rng::with_seed(0), 0.0);
        for _ in 0..callers {
            self.call(0, at, 1, words);
            at -= (1.0 - rng.f64()).ln() / per_second;
        }
        self.run();
        tests::assert_no_gaps(self);
        assert!(self.callers.iter().all(|caller| caller.result().is_ok()));
        let mut waits: Vec<_> = self.listeners().map(Caller::first_audio).collect();
        waits.sort_by(f64::total_cmp);
        waits
    }

    fn listeners(&self) -> impl Iterator<Item = &Caller> {
        self.callers.iter().filter(|caller| caller.request.delivery == Delivery::Live)
    }

    fn largest_batch(&self, model: usize) -> usize {
        let batches = self.device.batches.lock().unwrap();
        batches.iter().filter(|batch| batch.0 == model).map(|batch| batch.1).max().unwrap()
    }
}
