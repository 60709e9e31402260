//! Adapts a speech request to the scheduler: text in, one segment after another, audio out.

mod codes;
mod playback;
mod review;
mod script;

use std::any::Any;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex};

use playback::Playback;
pub(crate) use review::Reviewer;
use review::{Finding, Review};
pub(crate) use script::TextTask;
use script::{Passage, Script};
use voxhall_audio::ONSET;
use voxhall_text::Segmenter;

use crate::schedule::policy::{self, Chunk};
use crate::schedule::{BatchKey, Clock, Conditions, Job, Poll, Ticket, Time};
use crate::speech::Outlet;
use crate::{Cost, Delivery, End, Error, Event, Family, Options, Progress, Step};

const ADVANCE: u8 = 0;
const RENDER: u8 = 1;
/// How often a segment that went wrong is taken again, if nothing audible of it has been sent.
const RETAKES: u64 = 2;
/// Sets a retake's seed far from those that callers choose.
pub(crate) const RETAKE_SEED_STEP: u64 = 1 << 56;

/// A checked request, and what its job needs from the engine.
pub(crate) struct Order {
    pub model: usize,
    pub text: Arc<Mutex<Segmenter>>,
    pub is_dictated: bool,
    pub options: Options,
    pub timestamps: bool,
    pub reviewer: Option<Reviewer>,
    /// The samples in a frame of codes, if those are wanted in place of audio.
    pub code_frame: Option<usize>,
    /// The part of the speed that the model leaves to the reader.
    pub stretch: f64,
    pub priority_steps: Option<usize>,
    pub delivery: Delivery,
    pub arrival: Time,
    /// When to stop waiting for room.
    pub gives_up_at: Time,
    pub reader_timeout: f64,
    pub outlet: Outlet,
    pub text_thread: SyncSender<TextTask>,
}

pub(crate) struct SpeechJob<F: Family> {
    family: Arc<F>,
    model: usize,
    options: Arc<Options>,
    is_dictated: bool,
    timestamps: bool,
    reviewer: Option<Reviewer>,
    code_frame: Option<usize>,
    /// Events other than audio, which wait for room.
    notes: VecDeque<Event>,
    stretch: f64,
    /// How many more of its steps go ahead of other streams'. `None` favours it until its first audio.
    priority_steps: Option<usize>,
    gives_up_at: Time,
    reader_timeout: f64,
    script: Script<F>,
    take: Option<Take<F>>,
    carry: Option<F::Carry>,
    /// Whether any segment was cut off.
    is_truncated: bool,
    /// The size that chunks have grown to, in samples.
    chunk: usize,
    /// The samples that the last poll offered to render, and the chunk size that they belong to.
    next_render: (usize, usize),
    playback: Playback,
}

/// One attempt at a passage.
struct Take<F: Family> {
    passage: Passage<F>,
    stream: F::Stream,
    /// In samples.
    rendered: usize,
    is_audible: bool,
    /// While there is one, it holds all the audio.
    review: Option<Review>,
    /// In samples, if a review has found them.
    word_times: Option<Vec<Range<usize>>>,
}

impl<F: Family> SpeechJob<F> {
    pub fn new(family: Arc<F>, order: Order) -> Self {
        let options = Arc::new(order.options);
        Self {
            script: Script::new(family.clone(), options.clone(), order.text, order.text_thread),
            playback: Playback::new(
                order.outlet,
                order.delivery,
                family.info().sample_rate,
                order.stretch,
                order.arrival,
            ),
            family,
            model: order.model,
            options,
            is_dictated: order.is_dictated,
            timestamps: order.timestamps,
            reviewer: order.reviewer,
            code_frame: order.code_frame,
            notes: VecDeque::new(),
            stretch: order.stretch,
            priority_steps: order.priority_steps,
            gives_up_at: order.gives_up_at,
            reader_timeout: order.reader_timeout,
            take: None,
            carry: None,
            is_truncated: false,
            chunk: 0,
            next_render: (0, 0),
        }
    }

    fn open(&self, mut passage: Passage<F>) -> Result<Take<F>, Error> {
        if let Some(sentence) = passage.sentence.take().filter(|_| self.is_dictated) {
            self.playback.outlet.send(Event::Sentence(sentence));
        }
        let seed = self.options.seed.wrapping_add(passage.retakes * RETAKE_SEED_STEP);
        let options = Options { seed, ..Options::clone(&self.options) };
        let stream = self.family.open(passage.segment.clone(), &options, self.carry.clone())?;
        let review = self.reviewer.as_ref().map(Review::new);
        Ok(Take { passage, stream, rendered: 0, is_audible: false, review, word_times: None })
    }

    /// Says what the take needs next. `None` means that something has changed, and it must be asked again.
    fn carry_on(&mut self, take: Take<F>, conditions: &Conditions) -> Result<Option<Poll>, Error> {
        let mut progress = self.family.progress(&take.stream);
        let codes = self.unsent_codes(&take)?;
        progress.ready = codes.as_ref().map_or(progress.ready, |(_, samples)| *samples);
        let length = self.playback.seconds(take.rendered + progress.ready) * self.stretch;
        let is_mute = progress.ready == 0 && !take.is_audible && self.family.info().may_stop_early;
        let stopped_early = progress.end == Some(End::Stop) && (length < take.passage.shortest || is_mute);
        let is_unheard = !take.is_audible || take.review.is_some();

        if (stopped_early || progress.end == Some(End::Runaway)) && is_unheard && self.may_differ(&take) {
            self.playback.end_segment(0.0, conditions.now);
            self.retake(take);
        } else if stopped_early {
            return Err(Error::StoppedEarly);
        } else if progress.ready == 0 && progress.end.is_some() && take.review.is_some() {
            return self.review(take, conditions.now);
        } else if let Progress { ready: 0, end: Some(end) } = progress {
            self.is_truncated |= end != End::Stop;
            self.carry = Some(self.family.close(take.stream)?);
            self.playback.end_segment(take.passage.pause / self.stretch, conditions.now);
        } else {
            // Nobody is waiting for the start of a whole file or of a review, so a take is judged before it is rendered.
            if (self.playback.is_whole() || take.review.is_some()) && progress.end.is_none() {
                progress.ready = 0;
            }
            if let Some((codes, samples)) = codes.filter(|_| progress.ready > 0) {
                self.send_codes(take, codes, samples, conditions.now);
                return Ok(None);
            }
            let tickets = self.tickets(&take.stream, progress, conditions);
            self.take = Some(take);
            return Ok(Some(Poll::Ready(tickets)));
        }
        Ok(None)
    }

    fn may_differ(&self, take: &Take<F>) -> bool {
        take.passage.retakes < RETAKES && self.options.sampling.temperature != Some(0.0)
    }

    fn retake(&mut self, take: Take<F>) {
        self.script.passages.push_front(Passage { retakes: take.passage.retakes + 1, ..take.passage });
    }

    /// Moves on the review of a take whose audio is complete.
    fn review(&mut self, mut take: Take<F>, now: Time) -> Result<Option<Poll>, Error> {
        let finding =
            take.review.as_mut().map_or(Ok(Finding::Done), |review| review.next(&take.passage.text))?;
        let poll = matches!(finding, Finding::Pending).then_some(Poll::Blocked(None));
        match finding {
            Finding::Pending => {}
            Finding::IsFaithful(false) if self.may_differ(&take) => {
                self.retake(take);
                return Ok(None);
            }
            Finding::IsFaithful(has_passed) => {
                let (text, retakes) = (take.passage.text.clone(), take.passage.retakes);
                self.notes.push_back(Event::Verdict { text, retakes, has_passed });
            }
            Finding::Times(times) => take.word_times = Some(times),
            Finding::Done => {
                let audio = take.review.take().map_or(Vec::new(), |review| review.audio);
                self.play(&mut take, &audio, now);
            }
        }
        self.take = Some(take);
        Ok(poll)
    }

    /// Sends the take's latest samples, and its words as soon as their place in the audio is known.
    fn play(&mut self, take: &mut Take<F>, samples: &[f32], now: Time) {
        self.playback.push(samples, now);
        if self.timestamps && self.playback.has_sounded() && !take.passage.words.is_empty() {
            let times = take.word_times.take().or_else(|| self.family.word_times(&take.stream));
            let (mut words, time) =
                (std::mem::take(&mut take.passage.words), |at| self.playback.time_of(at, take.rendered));
            for (word, samples) in words.iter_mut().zip(times.unwrap_or_default()) {
                word.time = time(samples.start)..time(samples.end);
            }
            self.notes.push_back(Event::Words(words));
        }
    }

    /// A stream with audio ready may still advance. If it sat out until its render was due, the others
    /// would run in smaller batches and everyone would fall behind.
    fn tickets(&mut self, stream: &F::Stream, progress: Progress, conditions: &Conditions) -> Vec<Ticket> {
        let lacking = self.playback.plan_first_chunk(conditions.load);
        // A take that is held back cannot meet a deadline, and must not stall others by trying.
        let firm_deadline = self.playback.firm_deadline(conditions).filter(|_| self.reviewer.is_none());
        let lead = firm_deadline.map_or(f64::INFINITY, |deadline| deadline - conditions.now);
        let cost = |step| self.family.cost(stream, step).scaled(conditions.pace);
        let wait_for = |samples: usize| match progress.end {
            None => self.playback.seconds(samples.saturating_sub(progress.ready)) * conditions.load,
            Some(_) => 0.0,
        };

        let frame = self.family.info().frame;
        let frames = match lacking.filter(|_| self.reviewer.is_none()) {
            Some(seconds) => ((seconds / self.playback.seconds(frame)).ceil() as usize).max(1),
            None => policy::next_chunk((self.chunk / frame).max(1), lead, conditions.jobs, |frames| Chunk {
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
            // For throughput, streams that can finish go first, and make way for others to fill the batch.
            let shift = if self.playback.keeps_time(conditions) { banked - making } else { policy::TURN };
            let mut advance = ticket(ADVANCE, Step::Advance, deadline + shift, true);
            let is_safe = !policy::is_urgent(lead + shift - advance.cost.alone())
                && self.playback.keeps_time(conditions);
            if let Some(left) = self.priority_steps.filter(|&left| is_safe && (left > 0 || !advance.is_firm))
            {
                (advance.deadline, advance.is_firm) =
                    (self.playback.favoured_deadline(left > 0, conditions.now), false);
            }
            tickets.push(advance);
        }
        self.next_render = (samples, if is_complete { chunk } else { self.chunk });
        tickets
    }

    fn advance(family: &F, jobs: &mut [&mut Self]) -> Result<(), Error> {
        jobs[0].playback.outlet.stats().advances += jobs.len() as u64;
        jobs.iter_mut()
            .for_each(|job| job.priority_steps = job.priority_steps.map(|left| left.saturating_sub(1)));
        let mut streams: Vec<_> =
            jobs.iter_mut().filter_map(|job| Some(&mut job.take.as_mut()?.stream)).collect();
        Ok(family.advance(&mut streams)?)
    }

    fn render(family: &F, jobs: &mut [&mut Self], clock: &dyn Clock) -> Result<(), Error> {
        let orders =
            jobs.iter_mut().filter_map(|job| Some((&mut job.take.as_mut()?.stream, job.next_render.0)));
        let chunks = family.render(&mut orders.collect::<Vec<_>>())?;
        for (job, samples) in jobs.iter_mut().zip(chunks) {
            // The first event may be gathered from several renders, the last of them tiny.
            job.chunk =
                if job.playback.has_started() { job.next_render.1 } else { job.chunk.max(job.next_render.1) };
            let Some(mut take) = job.take.take() else { continue };
            take.rendered += samples.len();
            take.is_audible = take.is_audible || samples.iter().any(|sample| sample.abs() >= ONSET);
            match &mut take.review {
                Some(review) => review.audio.extend(samples),
                None => job.play(&mut take, &samples, clock.now()),
            }
            job.take = Some(take);
        }
        Ok(())
    }
}

impl<F: Family> Job for SpeechJob<F> {
    fn model(&self) -> usize {
        self.model
    }

    fn demand(&self) -> Cost {
        if self.playback.has_listener() {
            self.family.cost_per_second().scaled(self.stretch)
        } else {
            Cost::default()
        }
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
            if let Some(note) = self.notes.pop_front() {
                self.playback.outlet.send(note);
            } else if let Some(take) = self.take.take() {
                match self.carry_on(take, conditions)? {
                    Some(Poll::Blocked(_)) => return Ok(Poll::Blocked(turn_again)),
                    Some(poll) => return Ok(poll),
                    None => turn_again = Some(conditions.now),
                }
            } else if let Some(next) = self.script.passages.pop_front() {
                // Newcomers keep their order, or small ones could keep a large one out for ever.
                let is_new = self.playback.last_step.is_none();
                if conditions.is_crowded && is_new
                    || !self.family.can_open(&next.segment, self.carry.as_ref())
                {
                    self.script.passages.push_front(next);
                    return match is_new {
                        true if conditions.now >= self.gives_up_at => Err(Error::Busy),
                        _ => Ok(Poll::Crowded(turn_again.or(is_new.then_some(self.gives_up_at)))),
                    };
                }
                self.take = Some(self.open(next)?);
            } else if self.script.is_finished() {
                if self.code_frame.is_none() && (self.playback.has_sounded() || !self.is_truncated) {
                    self.playback.finish(conditions.now);
                }
                return if self.is_truncated { Err(Error::Truncated) } else { Ok(Poll::Done) };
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
        jobs[0].playback.outlet.stats().batches += 1;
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
