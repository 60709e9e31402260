//! Adapts a speech request to the scheduler: text in, one segment after another, audio out.

mod codes;
mod playback;
mod reader;
mod review;
mod script;
mod tickets;

use std::any::Any;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex};

use playback::Playback;
pub(crate) use reader::{Cue, Cues, Reader};
pub(crate) use review::Reviewer;
use review::{Finding, Review};
pub(crate) use script::TextTask;
use script::{Passage, Script};
use voxhall_audio::{Leveller, Loudness, ONSET};

use crate::cast::{Cast, Role};
use crate::erased::{AnyFamily, AnyStream, Opaque};
use crate::schedule::{Clock, Conditions, Job, Poll, Time};
use crate::speech::Outlet;
use crate::sync::lock;
use crate::{Cost, Delivery, End, Error, Event, Limits, Options, Progress};

const ADVANCE: u8 = 0;
const RENDER: u8 = 1;
/// How often a segment that went wrong is taken again, if nothing audible of it has been sent.
const RETAKES: u64 = 2;
/// Sets a retake's seed far from those that callers choose.
pub(crate) const RETAKE_SEED_STEP: u64 = 1 << 56;

/// What a voice's next segment inherits.
#[derive(Clone, Default)]
pub(crate) struct Memory {
    carry: Option<Opaque>,
    loudness: Loudness,
}

/// By the numbers of their roles.
pub(crate) type Memories = HashMap<usize, Memory>;

/// What a checked request wants of its job.
pub(crate) struct Order {
    /// Who is expected to speak first.
    pub role: Arc<Role>,
    pub seed: u64,
    pub memories: Arc<Mutex<Memories>>,
    pub is_dictated: bool,
    /// Its place in a recital. An excerpt goes on after a segment that stopped early, and reports that at its end.
    pub excerpt: Option<usize>,
    pub timestamps: bool,
    /// The samples in a frame of codes, if those are wanted in place of audio.
    pub code_frame: Option<usize>,
    /// The part of the speed that the model leaves to the reader.
    pub stretch: f64,
    /// In seconds.
    pub lead_in: f64,
    pub delivery: Delivery,
}

impl Order {
    pub fn of(cast: &Cast) -> Self {
        Self {
            role: cast.lead.clone(),
            seed: cast.lead.options.seed,
            memories: Arc::default(),
            is_dictated: false,
            excerpt: None,
            timestamps: cast.request.timestamps,
            code_frame: None,
            stretch: cast.stretch().into(),
            lead_in: cast.request.lead_in.as_secs_f64(),
            delivery: cast.request.delivery,
        }
    }
}

pub(crate) struct SpeechJob {
    /// That of the take, or else of the last or the next one.
    role: Arc<Role>,
    order: Order,
    /// Events other than audio, which wait for room.
    notes: VecDeque<Event>,
    /// How many more of its steps go ahead of other streams'. `None` favours it until its first audio.
    priority_steps: Option<usize>,
    /// When to stop waiting for room.
    gives_up_at: Time,
    reader_timeout: f64,
    script: Script,
    take: Option<Take>,
    /// What went wrong with any segment, to be reported after the last.
    flaw: Option<Error>,
    /// The size that chunks have grown to, in samples.
    chunk: usize,
    /// The samples that the last poll offered to render, and the chunk size that they belong to.
    next_render: (usize, usize),
    playback: Playback,
}

/// One attempt at a passage.
struct Take {
    passage: Passage,
    stream: AnyStream,
    leveller: Option<Leveller>,
    /// In samples.
    rendered: usize,
    is_audible: bool,
    /// While there is one, it holds all the audio.
    review: Option<Review>,
    /// In samples, if a review has found them.
    word_times: Option<Vec<Range<usize>>>,
}

impl SpeechJob {
    pub fn new(
        order: Order,
        text: Arc<Mutex<dyn Cues>>,
        outlet: Outlet,
        limits: &Limits,
        arrival: Time,
        text_thread: SyncSender<TextTask>,
    ) -> Self {
        let sample_rate = order.role.family.info().sample_rate;
        Self {
            role: order.role.clone(),
            script: Script::new(text, order.lead_in, text_thread),
            playback: Playback::new(outlet, order.delivery, sample_rate, order.stretch, arrival),
            order,
            notes: VecDeque::new(),
            priority_steps: limits.priority_steps,
            gives_up_at: arrival + limits.max_wait.as_secs_f64(),
            reader_timeout: limits.reader_timeout.as_secs_f64(),
            take: None,
            flaw: None,
            chunk: 0,
            next_render: (0, 0),
        }
    }

    /// Opens a take of the next passage, or says what must be waited for.
    fn begin(&mut self, mut next: Passage, conditions: &Conditions) -> Result<Option<Poll>, Error> {
        if std::mem::replace(&mut self.role, next.role.clone()).model != self.role.model {
            // These conditions are another model's.
            self.script.passages.push_front(next);
            return Ok(Some(Poll::Blocked(Some(conditions.now))));
        }
        let memories = self.order.memories.clone();
        let mut memories = lock(&memories);
        let Memory { carry, loudness } = memories.entry(self.role.number).or_default();
        // Newcomers keep their order, or small ones could keep a large one out for ever.
        let is_new = self.playback.last_step.is_none();
        if conditions.is_crowded && is_new || !self.role.family.can_open(&next.segment, carry.as_ref()) {
            self.script.passages.push_front(next);
            return match is_new {
                true if conditions.now >= self.gives_up_at => Err(Error::Busy),
                _ => Ok(Some(Poll::Crowded(is_new.then_some(self.gives_up_at)))),
            };
        }

        if is_new && !self.order.is_dictated {
            self.playback.record_queue_wait(conditions.now);
        }
        if let Some(sentence) = next.sentence.take().filter(|_| self.order.is_dictated) {
            self.playback.outlet.send(Event::Sentence(sentence));
        }
        self.add_silence(std::mem::take(&mut next.silence));
        let Role { family, options, reviewer, .. } = self.role.as_ref();
        let options = Options {
            seed: self.order.seed.wrapping_add(next.retakes * RETAKE_SEED_STEP),
            ..options.clone()
        };
        self.take = Some(Take {
            stream: family.open(next.segment.clone(), &options, carry.clone())?,
            leveller: next.is_levelled.then(|| Leveller::new(family.info().sample_rate, *loudness)),
            passage: next,
            rendered: 0,
            is_audible: false,
            review: reviewer.as_ref().map(Review::new),
            word_times: None,
        });
        Ok(None)
    }

    /// Codes have no way to say nothing.
    fn add_silence(&mut self, seconds: f64) {
        if self.order.code_frame.is_none() {
            self.playback.owe_silence(seconds);
        }
    }

    fn close(&mut self, take: Take, now: Time) -> Result<(), Error> {
        let mut memories = lock(&self.order.memories);
        let memory = memories.entry(self.role.number).or_default();
        memory.carry = Some(self.role.family.close(take.stream)?);
        memory.loudness = take.leveller.map_or(memory.loudness, Leveller::finish);
        self.playback.end_segment(take.passage.pause / self.order.stretch, now);
        Ok(())
    }

    /// Says what the take needs next. `None` means that something has changed, and it must be asked again.
    fn carry_on(&mut self, take: Take, conditions: &Conditions) -> Result<Option<Poll>, Error> {
        let mut progress = self.role.family.progress(&take.stream);
        let codes = self.unsent_codes(&take)?;
        progress.ready = codes.as_ref().map_or(progress.ready, |(_, samples)| *samples);
        let length = self.playback.seconds(take.rendered + progress.ready) * self.order.stretch;
        let is_mute = progress.ready == 0 && !take.is_audible && self.role.family.info().may_stop_early;
        let stopped_early = progress.end == Some(End::Stop) && (length < take.passage.shortest || is_mute);
        let is_unheard = !take.is_audible || take.review.is_some();

        if (stopped_early || progress.end == Some(End::Runaway)) && is_unheard && self.may_differ(&take) {
            self.playback.end_segment(0.0, conditions.now);
            self.retake(take);
        } else if stopped_early && self.order.excerpt.is_none() {
            return Err(Error::StoppedEarly);
        } else if progress.ready == 0 && progress.end.is_some() && take.review.is_some() {
            return self.review(take, conditions.now);
        } else if let Progress { ready: 0, end: Some(end) } = progress {
            let flaw = stopped_early
                .then_some(Error::StoppedEarly)
                .or((end != End::Stop).then_some(Error::Truncated));
            self.flaw = self.flaw.take().or(flaw);
            self.close(take, conditions.now)?;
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

    fn may_differ(&self, take: &Take) -> bool {
        take.passage.retakes < RETAKES && self.role.options.sampling.temperature != Some(0.0)
    }

    fn retake(&mut self, take: Take) {
        self.script.passages.push_front(Passage { retakes: take.passage.retakes + 1, ..take.passage });
    }

    /// Moves on the review of a take whose audio is complete.
    fn review(&mut self, mut take: Take, now: Time) -> Result<Option<Poll>, Error> {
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
    fn play(&mut self, take: &mut Take, samples: &[f32], now: Time) {
        self.playback.push(samples, now);
        if self.order.timestamps && self.playback.knows_times() && !take.passage.words.is_empty() {
            let times = take.word_times.take().or_else(|| self.role.family.word_times(&take.stream));
            let (mut words, time) =
                (std::mem::take(&mut take.passage.words), |at| self.playback.time_of(at, take.rendered));
            for (word, samples) in words.iter_mut().zip(times.unwrap_or_default()) {
                word.time = time(samples.start)..time(samples.end);
            }
            // One written word, such as `$15`, may be said as several.
            words.dedup_by(|later, first| {
                let is_same = later.span == first.span;
                first.time.end = if is_same { later.time.end } else { first.time.end };
                is_same
            });
            self.notes.push_back(Event::Words(words));
        }
    }

    fn advance(family: &AnyFamily, jobs: &mut [&mut Self]) -> Result<(), Error> {
        jobs[0].playback.outlet.stats().advances += jobs.len() as u64;
        jobs.iter_mut()
            .for_each(|job| job.priority_steps = job.priority_steps.map(|left| left.saturating_sub(1)));
        let mut streams: Vec<_> =
            jobs.iter_mut().filter_map(|job| Some(&mut job.take.as_mut()?.stream)).collect();
        Ok(family.advance(&mut streams)?)
    }

    fn render(family: &AnyFamily, jobs: &mut [&mut Self], clock: &dyn Clock) -> Result<(), Error> {
        let orders =
            jobs.iter_mut().filter_map(|job| Some((&mut job.take.as_mut()?.stream, job.next_render.0)));
        let chunks = family.render(&mut orders.collect::<Vec<_>>())?;
        for (job, mut samples) in jobs.iter_mut().zip(chunks) {
            // The first event may be gathered from several renders, the last of them tiny.
            job.chunk =
                if job.playback.has_started() { job.next_render.1 } else { job.chunk.max(job.next_render.1) };
            let Some(mut take) = job.take.take() else { continue };
            take.rendered += samples.len();
            take.is_audible = take.is_audible || samples.iter().any(|sample| sample.abs() >= ONSET);
            take.leveller.iter_mut().for_each(|leveller| leveller.apply(&mut samples));
            match &mut take.review {
                Some(review) => review.audio.extend(samples),
                None => job.play(&mut take, &samples, clock.now()),
            }
            job.take = Some(take);
        }
        Ok(())
    }
}

impl Job for SpeechJob {
    fn model(&self) -> usize {
        self.role.model
    }

    fn demand(&self) -> Cost {
        if self.playback.has_listener() {
            self.role.family.cost_per_second().scaled(self.order.stretch)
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
                self.playback.is_held_up = true;
                let until = self.playback.wait_for_reader(conditions.now, self.reader_timeout)?;
                return Ok(Poll::Blocked(turn_again.or(Some(until))));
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
                if self.order.code_frame.is_none() && (self.playback.has_sounded() || self.flaw.is_none()) {
                    self.playback.finish(conditions.now);
                }
                return self.flaw.take().map_or(Ok(Poll::Done), Err);
            } else {
                self.playback.is_held_up |= self.order.is_dictated;
                return Ok(Poll::Blocked(turn_again));
            }
        }
    }

    fn step(&mut self, verb: u8, followers: Vec<&mut dyn Job>, clock: &dyn Clock) -> Result<(), Error> {
        let family = self.role.family.clone();
        let followers = followers.into_iter().map(|job| {
            (job as &mut dyn Any).downcast_mut::<Self>().expect("jobs with one key are of one type")
        });
        let mut jobs: Vec<_> = std::iter::once(self).chain(followers).collect();
        jobs[0].playback.outlet.stats().batches += 1;
        jobs[0].playback.outlet.stats().batch_sizes.record(jobs.len() as f64);
        match verb {
            ADVANCE => Self::advance(family.as_ref(), &mut jobs)?,
            _ => Self::render(family.as_ref(), &mut jobs, clock)?,
        }
        jobs.iter_mut().for_each(|job| job.playback.last_step = Some(clock.now()));
        Ok(())
    }

    fn conclude(&self, outcome: Result<(), Error>) {
        self.playback.outlet.conclude(outcome);
    }
}
