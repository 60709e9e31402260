//! Adapts a speech request to the scheduler: text in, one segment after another, audio out.

use std::collections::VecDeque;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex};

use super::cast::CastMember;
use super::playback::Playback;
use super::reader::ScriptReader;
use super::script::Script;
use super::spec::JobSpec;
use super::take::Take;
use crate::api::reply::Outlet;
use crate::api::{Error, Event, Owner, SpeechStream};
use crate::executor::{Executors, Preparation};
use crate::model::Cost;
use crate::model::erased::AnyFamily;
use crate::scheduler::{
    Class, Clock, Conditions, HeldSlot, Job, Placeholder, Poll, Resumption, Target, Time, batch_of,
};
use crate::sync::Waker;

pub(super) const ADVANCE: u8 = 0;
pub(super) const RENDER: u8 = 1;
pub(super) const ENCODE: u8 = 2;
/// With this many events unread, the engine stops working for a reader at the end of the segment. To stop
/// sooner would leave the model's pools leased.
const BUFFERED_EVENTS: usize = 4;
/// More than a text chunk has, so that none waits to be read.
const TEXT_CHUNK_EVENTS: usize = 1 << 16;
/// Sets a retake's seed far from those that callers choose.
pub(crate) const RETAKE_SEED_STEP: u64 = 1 << 56;

pub(crate) struct SpeechJob {
    /// That of the take, or else of the last or the next one.
    pub(super) member: Arc<CastMember>,
    /// That member's model, or else its encoder of voices.
    pub(super) target: Arc<Target>,
    /// On its model's device, while its voice is encoded on the CPU.
    held_slot: Option<HeldSlot>,
    placeholder: Option<Placeholder>,
    waker: Arc<Waker>,
    pub(super) spec: JobSpec,
    /// Events other than audio, which wait for room.
    pub(super) notes: VecDeque<Event>,
    /// How many more of its steps go ahead of other streams'. `None` favours it until its first audio.
    pub(super) priority_steps: Option<usize>,
    /// When to stop waiting for room.
    pub(super) gives_up_at: Time,
    max_wait: f64,
    reader_timeout: f64,
    pub(super) script: Script,
    pub(super) take: Option<Take>,
    pub(super) has_opened: bool,
    /// What went wrong with any segment, to be reported after the last.
    pub(super) flaw: Option<Error>,
    /// The size that chunks have grown to, in samples.
    pub(super) chunk: usize,
    /// The samples that the last poll offered to render, and the chunk size that they belong to.
    pub(super) next_render: (usize, usize),
    pub(super) playback: Playback,
}

impl SpeechJob {
    pub fn new(
        spec: JobSpec,
        text: Arc<Mutex<ScriptReader>>,
        text_thread: SyncSender<Preparation>,
        executors: &Executors,
        arrival: Time,
    ) -> (Self, SpeechStream) {
        let capacity = if spec.text_chunk.is_some() { TEXT_CHUNK_EVENTS } else { BUFFERED_EVENTS };
        let (outlet, events) = Outlet::open(capacity, &executors.waker);
        let speech =
            SpeechStream::new(events, spec.member.model.info.sample_rate, spec.seed, spec.stretch as f32);
        let limits = &executors.limits;
        let job = Self {
            member: spec.member.clone(),
            target: spec.member.model.target.clone(),
            held_slot: None,
            placeholder: None,
            waker: executors.waker.clone(),
            script: Script::new(text, spec.lead_in, text_thread),
            playback: Playback::new(outlet, speech.holdback.clone(), &spec, arrival),
            spec,
            notes: VecDeque::new(),
            priority_steps: limits.priority_steps,
            gives_up_at: arrival + limits.max_wait.as_secs_f64(),
            max_wait: limits.max_wait.as_secs_f64(),
            reader_timeout: limits.reader_timeout.as_secs_f64(),
            take: None,
            has_opened: false,
            flaw: None,
            chunk: 0,
            next_render: (0, 0),
        };
        (job, speech)
    }

    /// Has its text prepared during the step that is running, so that it can join the next.
    pub fn prepare_early(&mut self) -> Result<(), Error> {
        self.script.refill()
    }

    /// Codes have no way to say nothing.
    pub(super) fn add_silence(&mut self, seconds: f64) {
        if self.spec.code_frame.is_none() {
            self.playback.owe_silence(seconds);
        }
    }

    /// Lets it leave its device and come back without being admitted again, there or here.
    pub(super) fn hold_slot(&mut self) {
        let (placeholder, slot) = Placeholder::of(self, self.target.clone(), self.waker.clone());
        self.placeholder = Some(placeholder);
        self.held_slot = Some(slot);
    }

    /// The seconds of its model's audio that it must be given each second. While it is away, its placeholder says.
    fn audio_rate(&self) -> f64 {
        let is_at_model = Arc::ptr_eq(&self.target, &self.member.model.target);
        if self.playback.has_listener() && is_at_model { self.spec.stretch } else { 0.0 }
    }

    /// Takes a step of encoding the next passage's voice, unless another job has finished that.
    fn encode(&mut self, clock: &dyn Clock) -> Result<(), Error> {
        let family = &self.member.model.family;
        if let Some(next) =
            self.script.passages.front().filter(|next| family.encoding_cost(&next.segment).is_some())
        {
            family.encode_reference(&next.segment)?;
        }
        self.gives_up_at = clock.now() + self.max_wait;
        Ok(())
    }

    fn advance(family: &AnyFamily, jobs: &mut [&mut Self]) -> Result<(), Error> {
        jobs.iter_mut()
            .for_each(|job| job.priority_steps = job.priority_steps.map(|left| left.saturating_sub(1)));
        let mut streams = Vec::new();
        for take in jobs.iter_mut().filter_map(|job| job.take.as_mut()) {
            take.count_step(family.progress(&take.stream).ready);
            streams.push(&mut take.stream);
        }
        Ok(family.advance(&mut streams)?)
    }

    fn render(family: &AnyFamily, jobs: &mut [&mut Self], clock: &dyn Clock) -> Result<(), Error> {
        let batch =
            jobs.iter_mut().filter_map(|job| Some((&mut job.take.as_mut()?.stream, job.next_render.0)));
        let chunks = family.render(&mut batch.collect::<Vec<_>>())?;
        for (job, samples) in jobs.iter_mut().zip(chunks) {
            // The first event may be gathered from several renders, the last of them tiny.
            job.chunk =
                if job.playback.has_started() { job.next_render.1 } else { job.chunk.max(job.next_render.1) };
            let Some(mut take) = job.take.take() else { continue };
            take.add(samples);
            job.play(&mut take, clock.now())?;
            job.take = Some(take);
        }
        Ok(())
    }
}

impl Job for SpeechJob {
    fn target(&self) -> &Target {
        &self.target
    }

    fn demand(&self) -> Cost {
        self.member.model.family.cost_per_second().scaled(self.audio_rate())
    }

    fn lead(&self, now: Time) -> f64 {
        self.playback.lead(now)
    }

    fn cpu_demand(&self) -> f64 {
        let model = &self.member.model;
        model.encoding_load() * model.devices as f64 * self.audio_rate()
    }

    fn class(&self) -> Class {
        match self.held_slot {
            Some(_) => Class::Subrequest,
            None if self.playback.has_listener() => Class::Live,
            None => Class::Batch,
        }
    }

    fn owner(&self) -> Option<Owner> {
        self.spec.owner
    }

    fn is_short(&self) -> bool {
        self.spec.is_short
    }

    fn is_starting(&self) -> bool {
        self.playback.has_listener() && !self.playback.has_started()
    }

    fn resume(&mut self, now: Time) -> Result<Resumption, Error> {
        self.script.refill()?;
        let held_slot = self.held_slot.take();
        if !self.playback.observe(now) {
            let until = self.playback.reader_deadline(now, self.reader_timeout)?;
            return Ok(Resumption::AwaitsReader { until });
        }
        let is_finished = self.script.is_finished();
        let has_output = !self.notes.is_empty() || self.playback.owes_silence();
        if self.spec.is_dictated && self.script.passages.is_empty() && !is_finished && !has_output {
            return Ok(Resumption::AwaitsInput);
        }
        self.gives_up_at = now + self.max_wait;
        let has_slot = held_slot.is_some();
        self.held_slot = held_slot.filter(|_| !Arc::ptr_eq(&self.target, &self.member.model.target));
        Ok(if has_slot || is_finished || self.playback.is_playing(now) {
            Resumption::Now
        } else if self.playback.has_started() {
            Resumption::First
        } else {
            Resumption::AsNew
        })
    }

    fn take_placeholder(&mut self) -> Option<Box<dyn Job>> {
        Some(Box::new(self.placeholder.take()?))
    }

    fn preempt(&mut self) -> bool {
        self.put_off_take()
    }

    fn is_abandoned(&self) -> bool {
        self.playback.outlet.is_abandoned()
    }

    fn poll(&mut self, conditions: &Conditions) -> Result<Poll, Error> {
        // Closing a stream may make room for a job that was polled earlier, so another turn must follow.
        let mut turn_again = None;
        loop {
            self.script.refill()?;
            if !self.playback.observe(conditions.now) && self.take.is_none() {
                self.playback.is_held_up = true;
                let until = self.playback.reader_leaves_at(conditions.now);
                let is_away = conditions.now >= until;
                return Ok(if is_away { Poll::Parked } else { Poll::Blocked(turn_again.or(Some(until))) });
            }
            if let Some(note) = self.notes.pop_front() {
                self.playback.outlet.send(note);
            } else if self.playback.pay_silence(conditions.now) {
                // Hours of it must not keep others from their turns.
                return Ok(Poll::Blocked(Some(conditions.now)));
            } else if let Some(take) = self.take.take() {
                match self.carry_on(take, conditions)? {
                    Some(Poll::Blocked(_)) => return Ok(Poll::Blocked(turn_again)),
                    Some(poll) => return Ok(poll),
                    None => turn_again = Some(conditions.now),
                }
            } else if let Some(next) = self.script.passages.pop_front() {
                match self.begin(next, conditions)? {
                    Some(Poll::Crowded(until)) => return Ok(Poll::Crowded(turn_again.or(until))),
                    Some(poll) => return Ok(poll),
                    None => {}
                }
            } else if self.script.is_finished() && self.script.silence > 0.0 {
                let seconds = std::mem::take(&mut self.script.silence);
                self.add_silence(seconds);
            } else if self.script.is_finished() {
                if self.spec.code_frame.is_none() && (self.playback.has_sounded() || self.flaw.is_none()) {
                    self.playback.finish(conditions.now);
                }
                return self.flaw.take().map_or(Ok(Poll::Done), Err);
            } else {
                self.playback.is_held_up |= self.spec.is_dictated;
                let awaits_text = self.spec.is_dictated && self.script.lacks_text();
                return Ok(if awaits_text { Poll::Parked } else { Poll::Blocked(turn_again) });
            }
        }
    }

    fn step(&mut self, verb: u8, followers: Vec<&mut dyn Job>, clock: &dyn Clock) -> Result<(), Error> {
        let model = self.member.model.clone();
        let mut jobs = batch_of(self, followers);
        if verb != ENCODE {
            model.stats.record(|stats| {
                stats.batches += 1;
                stats.batch_sizes.record(jobs.len() as f64);
                stats.advances += if verb == ADVANCE { jobs.len() as u64 } else { 0 };
            });
        }
        match verb {
            ADVANCE => Self::advance(model.family.as_ref(), &mut jobs)?,
            RENDER => Self::render(model.family.as_ref(), &mut jobs, clock)?,
            _ => jobs.iter_mut().try_for_each(|job| job.encode(clock))?,
        }
        jobs.iter_mut().for_each(|job| job.playback.last_step = Some(clock.now()));
        Ok(())
    }

    fn conclude(&self, outcome: Result<(), Error>) {
        self.playback.outlet.outcome.get_or_init(|| outcome);
    }
}
