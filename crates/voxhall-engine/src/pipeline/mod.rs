//! Adapts a speech request to the scheduler: text in, one segment after another, audio out.

mod playback;
mod script;

use std::any::Any;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use playback::Playback;
use script::Script;
pub(crate) use script::TextTask;

use crate::schedule::policy::{self, Chunk};
use crate::schedule::{BatchKey, Clock, Conditions, Job, Poll, Ticket, Time};
use crate::speech::Outlet;
use crate::{Cost, Delivery, End, Error, Family, Options, Progress, Step};

const ADVANCE: u8 = 0;
const RENDER: u8 = 1;

/// A checked request, and what its job needs from the engine.
pub(crate) struct Order {
    pub model: usize,
    pub text: String,
    pub options: Options,
    pub delivery: Delivery,
    pub arrival: Time,
    pub reader_timeout: f64,
    pub outlet: Outlet,
    pub text_thread: SyncSender<TextTask>,
}

pub(crate) struct SpeechJob<F: Family> {
    family: Arc<F>,
    model: usize,
    options: Arc<Options>,
    reader_timeout: f64,
    script: Script<F>,
    stream: Option<F::Stream>,
    /// The silence due after the open stream.
    pause: f64,
    carry: Option<F::Carry>,
    /// The size that chunks have grown to, in samples.
    chunk: usize,
    /// The samples that the last poll offered to render, and the chunk size that they belong to.
    next_render: (usize, usize),
    playback: Playback,
}

impl<F: Family> SpeechJob<F> {
    pub fn new(family: Arc<F>, order: Order) -> Self {
        let options = Arc::new(order.options);
        Self {
            script: Script::new(family.clone(), options.clone(), order.text, order.text_thread),
            playback: Playback::new(order.outlet, order.delivery, family.info().sample_rate, order.arrival),
            family,
            model: order.model,
            options,
            reader_timeout: order.reader_timeout,
            stream: None,
            pause: 0.0,
            carry: None,
            chunk: 0,
            next_render: (0, 0),
        }
    }

    /// A stream with audio ready may still advance. If it sat out until its render was due, the others
    /// would run in smaller batches and everyone would fall behind.
    fn tickets(&mut self, stream: &F::Stream, progress: Progress, conditions: &Conditions) -> Vec<Ticket> {
        let lacking = self.playback.plan_first_chunk(conditions.load);
        let firm_deadline = self.playback.firm_deadline(conditions);
        let lead = firm_deadline.map_or(f64::INFINITY, |deadline| deadline - conditions.now);
        let cost = |step| self.family.cost(stream, step).scaled(conditions.pace);
        let wait_for = |samples: usize| match progress.end {
            None => self.playback.seconds(samples.saturating_sub(progress.ready)) * conditions.load,
            Some(_) => 0.0,
        };

        let frame = self.family.info().frame;
        let frames = match lacking {
            Some(seconds) => ((seconds / self.playback.seconds(frame)).ceil() as usize).max(1),
            None => policy::next_chunk(self.chunk / frame, lead, conditions.jobs, |frames| Chunk {
                seconds: self.playback.seconds(frames * frame),
                wait: wait_for(frames * frame),
                render: cost(Step::Render { samples: frames * frame }),
            }),
        };
        let chunk = frames * frame;
        let deadline = firm_deadline.unwrap_or_else(|| self.playback.soft_deadline(conditions));
        let ticket = |verb, step, deadline, leads| Ticket {
            key: BatchKey { model: self.model, verb },
            deadline,
            is_firm: firm_deadline.is_some(),
            leads,
            cost: cost(step),
        };

        let mut tickets = Vec::new();
        let samples = chunk.min(progress.ready);
        let is_complete = samples == chunk || progress.end.is_some();
        if is_complete || samples > 0 && firm_deadline.is_some() {
            let leads = is_complete || policy::is_urgent(lead);
            tickets.push(ticket(RENDER, Step::Render { samples }, deadline, leads));
        }
        if progress.end.is_none() {
            // The next frame falls due after those that are ready, less the time to make and render it.
            let making = wait_for(progress.ready + frame) + cost(Step::Render { samples: frame }).alone();
            let banked = if tickets.is_empty() { 0.0 } else { self.playback.seconds(progress.ready) };
            tickets.push(ticket(ADVANCE, Step::Advance, deadline + banked - making, true));
        }
        self.next_render = (samples, if is_complete { chunk } else { self.chunk });
        tickets
    }

    fn advance(family: &F, jobs: &mut [&mut Self]) -> Result<(), Error> {
        let mut streams: Vec<_> = jobs.iter_mut().filter_map(|job| job.stream.as_mut()).collect();
        Ok(family.advance(&mut streams)?)
    }

    fn render(family: &F, jobs: &mut [&mut Self], clock: &dyn Clock) -> Result<(), Error> {
        let orders = jobs.iter_mut().filter_map(|job| Some((job.stream.as_mut()?, job.next_render.0)));
        let chunks = family.render(&mut orders.collect::<Vec<_>>())?;
        for (job, samples) in jobs.iter_mut().zip(chunks) {
            // The first event may be gathered from several renders, the last of them tiny.
            job.chunk =
                if job.playback.has_started() { job.next_render.1 } else { job.chunk.max(job.next_render.1) };
            job.playback.push(&samples, clock.now());
        }
        Ok(())
    }
}

impl<F: Family> Job for SpeechJob<F> {
    fn model(&self) -> usize {
        self.model
    }

    fn demand(&self) -> Cost {
        if self.playback.has_listener() { self.family.cost_per_second() } else { Cost::default() }
    }

    fn is_abandoned(&self) -> bool {
        self.playback.outlet.is_abandoned()
    }

    fn poll(&mut self, conditions: &Conditions) -> Result<Poll, Error> {
        // Closing a stream may make room for a job that was polled earlier, so another turn must follow.
        let mut turn_again = None;
        loop {
            self.script.refill()?;
            if !self.playback.outlet.has_room() {
                let until = self.playback.wait_for_reader(conditions.now, self.reader_timeout)?;
                return Ok(Poll::Blocked(turn_again.or(Some(until))));
            }
            if let Some(stream) = self.stream.take() {
                match self.family.progress(&stream) {
                    Progress { ready: 0, end: Some(End::Limit) } => return Err(Error::Truncated),
                    Progress { ready: 0, end: Some(End::Stop) } => {
                        self.carry = Some(self.family.close(stream));
                        turn_again = Some(conditions.now);
                        self.playback.end_segment(self.pause, conditions.now);
                    }
                    progress => {
                        let tickets = self.tickets(&stream, progress, conditions);
                        self.stream = Some(stream);
                        return Ok(Poll::Ready(tickets));
                    }
                }
            } else if let Some(next) =
                self.script.passages.pop_front_if(|next| self.family.can_open(&next.segment))
            {
                self.stream = Some(self.family.open(next.segment, &self.options, self.carry.take())?);
                self.pause = next.pause;
            } else if self.script.is_finished() {
                self.playback.finish(conditions.now);
                return Ok(Poll::Done);
            } else {
                return Ok(Poll::Blocked(turn_again));
            }
        }
    }

    fn step(&mut self, verb: u8, followers: Vec<&mut dyn Job>, clock: &dyn Clock) -> Result<(), Error> {
        let family = self.family.clone();
        let followers = followers.into_iter().map(|job| {
            (job as &mut dyn Any).downcast_mut::<Self>().expect("jobs with one key are of one type")
        });
        let mut jobs: Vec<_> = std::iter::once(self).chain(followers).collect();
        match verb {
            ADVANCE => Self::advance(&family, &mut jobs)?,
            _ => Self::render(&family, &mut jobs, clock)?,
        }
        jobs.iter_mut().for_each(|job| job.playback.last_step = Some(clock.now()));
        Ok(())
    }

    fn conclude(&self, outcome: Result<(), Error>) {
        self.playback.outlet.conclude(outcome);
    }
}
