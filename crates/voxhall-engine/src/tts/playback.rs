//! Sends a request's audio, and models the listener who plays it.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use voxhall_audio::{AudioError, Resampler, Splicer};

use super::spec::JobSpec;
use crate::api::reply::Outlet;
use crate::api::{Delivery, Error, Event};
use crate::registry::SpeechModel;
use crate::scheduler::policy::{self, COURTESY, SLACK};
use crate::scheduler::{Conditions, Time};
use crate::sync::lock;

/// Chat clients send scraps such as `...`, and retry if the audio is empty.
const SILENT_CLIP: f64 = 0.1;
/// The most silence in one event, in seconds.
const SILENT_PIECE: f64 = 1.0;
/// A player that runs dry for less is not heard to.
const SHORTEST_GAP: f64 = 0.02;
/// A buffer that is full for less time than this shows only that the encoder is busy.
const READER_GRACE: f64 = 0.5;
/// A player that reads as it plays is silent for up to this long, while it empties the socket's buffers.
const PLAYER_GRACE: f64 = 15.0;
/// A listener with more silence than this still to play needs nothing of the device.
const LONG_SILENCE: f64 = 5.0;

pub(super) struct Playback {
    pub outlet: Outlet<Event>,
    /// The reader's own delay, in seconds.
    holdback: Arc<Mutex<f64>>,
    /// The model that the request counts for.
    model: Arc<SpeechModel>,
    opened: Instant,
    delivery: Delivery,
    /// Samples played in a second, which is not their own rate if they are to be stretched.
    sample_rate: f64,
    /// The rate of the current segment's model, over that of the request's.
    segment_ratio: f64,
    /// Only if those differ.
    resampler: Option<Resampler>,
    /// The samples of the current segment that the splicer has been given.
    spliced: usize,
    splicer: Splicer,
    /// Audio that is final but not yet sent.
    unsent: Vec<f32>,
    /// In samples.
    sent: usize,
    /// The samples of silence that must come next.
    owed: usize,
    /// The least that the first event may hold, in seconds.
    first_chunk: f64,
    arrival: Time,
    /// When a listener would reach the end of what has been sent.
    runs_dry_at: Option<Time>,
    /// Since when the reader's buffer has been full.
    unread_since: Option<Time>,
    /// Whether the reader has come back after a long wait, as a player does and a silent socket does not.
    reads_as_it_plays: bool,
    /// When the listener will be near the end of a long silence, unless they are past it.
    idles_until: Option<Time>,
    /// Whether the caller has held up the next event, by not reading or not sending text.
    pub is_held_up: bool,
    pub last_step: Option<Time>,
}

impl Playback {
    pub fn new(outlet: Outlet<Event>, holdback: Arc<Mutex<f64>>, spec: &JobSpec, arrival: Time) -> Self {
        let sample_rate = spec.member.model.info.sample_rate;
        Self {
            outlet,
            holdback,
            model: spec.member.model.clone(),
            opened: Instant::now(),
            delivery: spec.delivery,
            sample_rate: f64::from(sample_rate) * spec.stretch,
            segment_ratio: 1.0,
            resampler: None,
            spliced: 0,
            splicer: Splicer::new(sample_rate),
            unsent: Vec::new(),
            sent: 0,
            owed: 0,
            first_chunk: 0.0,
            arrival,
            runs_dry_at: None,
            unread_since: None,
            reads_as_it_plays: false,
            idles_until: None,
            is_held_up: false,
            last_step: None,
        }
    }

    pub fn has_started(&self) -> bool {
        self.runs_dry_at.is_some()
    }

    /// Whether anything audible has been made.
    pub fn has_sounded(&self) -> bool {
        self.splicer.has_sounded()
    }

    /// Whether the current segment's place in the audio is settled.
    pub fn knows_times(&self) -> bool {
        self.splicer.held().is_some()
    }

    pub fn is_whole(&self) -> bool {
        self.delivery == Delivery::Whole
    }

    /// Whether this is a live stream that its model can keep up with. Any other is run for throughput.
    pub fn keeps_time(&self, conditions: &Conditions) -> bool {
        !self.is_whole() && conditions.is_real_time
    }

    /// Until the first event is sent: the seconds of audio that it still lacks. The model makes no fewer than
    /// `least` samples at a time.
    pub fn plan_first_chunk(&mut self, conditions: &Conditions, least: usize) -> Option<f64> {
        self.first_chunk = policy::first_chunk(conditions.timing, conditions.load, self.seconds(least))
            + *lock(&self.holdback);
        let lacking = self.first_chunk + self.splicer.latency() - self.output_seconds(self.unsent.len());
        (!self.has_started()).then_some(lacking)
    }

    /// When someone who is listening now will hear a gap, if this stream can be kept from having one.
    pub fn firm_deadline(&self, conditions: &Conditions) -> Option<Time> {
        self.runs_dry_at.filter(|_| self.keeps_time(conditions)).map(|dry| dry - *lock(&self.holdback))
    }

    pub fn soft_deadline(&self, conditions: &Conditions) -> Time {
        let wanted = match self.delivery {
            Delivery::Live => self.runs_dry_at.unwrap_or(self.arrival + conditions.timing.first_audio()),
            Delivery::Whole => self.runs_dry_at.unwrap_or(self.arrival) + SLACK,
        };
        if self.keeps_time(conditions) {
            return wanted;
        }
        wanted.max(policy::background_deadline(conditions.now, self.last_step.unwrap_or(self.arrival)))
    }

    /// The deadline of a live stream while it counts as new, and once it no longer does. One that is already
    /// playing stays behind any that has yet to start.
    pub fn favoured_deadline(&self, is_favoured: bool, &Conditions { now, timing, .. }: &Conditions) -> Time {
        match (is_favoured, self.has_started()) {
            (true, false) => self.arrival + timing.first_audio(),
            (true, true) => now + timing.first_audio(),
            (false, _) => self.last_step.unwrap_or(self.arrival) + COURTESY,
        }
    }

    /// Whether someone is playing this stream's speech, or is waiting to.
    pub fn has_listener(&self) -> bool {
        self.delivery == Delivery::Live && self.idles_until.is_none()
    }

    pub fn is_playing(&self, now: Time) -> bool {
        self.lead(now) > 0.0
    }

    /// The seconds of audio that the listener has yet to play.
    pub fn lead(&self, now: Time) -> f64 {
        self.runs_dry_at.map_or(0.0, |dry| (dry - now).max(0.0))
    }

    /// The seconds of audio so far, sent or not.
    pub fn length(&self) -> f64 {
        self.output_seconds(self.sent + self.unsent.len() + self.owed)
    }

    /// Notes what the reader and the clock have done, and says whether there is room for more.
    pub fn observe(&mut self, now: Time) -> bool {
        self.idles_until.take_if(|until| *until <= now);
        let has_room = self.outlet.has_room();
        if !has_room {
            self.unread_since.get_or_insert(now);
        } else if let Some(since) = self.unread_since.take() {
            self.reads_as_it_plays |= now - since > READER_GRACE;
        }
        has_room
    }

    /// For a full buffer: when the reader counts as away.
    pub fn reader_leaves_at(&self, now: Time) -> Time {
        let grace = if self.reads_as_it_plays && self.is_playing(now) { PLAYER_GRACE } else { READER_GRACE };
        self.unread_since.unwrap_or(now) + grace
    }

    /// For a full buffer: when the reader is dropped. One with audio in hand may simply be playing it, so
    /// `timeout` runs only from when that audio would have ended.
    pub fn reader_deadline(&self, now: Time, timeout: f64) -> Result<Time, Error> {
        let paused_at = self.runs_dry_at.into_iter().chain(self.last_step).reduce(f64::max).unwrap_or(now);
        Some(paused_at + timeout).filter(|&deadline| now < deadline).ok_or(Error::ReaderStalled)
    }

    /// Its samples come at `rate`, and are sent at that of the request's model.
    pub fn begin_segment(&mut self, rate: u32) -> Result<(), Error> {
        let wanted = self.model.info.sample_rate;
        self.resampler = (rate != wanted).then(|| Resampler::new(rate, wanted)).transpose().map_err(fault)?;
        (self.segment_ratio, self.spliced) = (f64::from(rate) / f64::from(wanted), 0);
        Ok(())
    }

    /// This and the next three methods each send at most one event.
    pub fn push(&mut self, samples: &[f32], now: Time) -> Result<(), Error> {
        let resampled = self.resampler.as_mut().map(|it| it.push(samples)).transpose().map_err(fault)?;
        let samples = resampled.as_deref().unwrap_or(samples);
        self.spliced += samples.len();
        self.splicer.push(samples, &mut self.unsent);
        self.send_if_enough(now);
        Ok(())
    }

    pub fn end_segment(&mut self, pause: f64, now: Time) -> Result<(), Error> {
        if let Some(resampler) = self.resampler.take() {
            self.splicer.push(&resampler.finish().map_err(fault)?, &mut self.unsent);
        }
        self.splicer.end_segment(self.samples(pause), &mut self.unsent);
        self.send_if_enough(now);
        Ok(())
    }

    /// Says whether any was owed. The last of a lead-in waits for the first speech, which it must not leave late.
    pub fn pay_silence(&mut self, now: Time) -> bool {
        if self.output_seconds(self.owed) > LONG_SILENCE {
            let starts_at = self.runs_dry_at.map_or(now, |dry| dry.max(now));
            self.idles_until = Some(starts_at + self.output_seconds(self.owed) - LONG_SILENCE);
        }
        let samples = self.owed.min(self.samples(SILENT_PIECE).max(1));
        self.owed -= samples;
        self.unsent.resize(self.unsent.len() + samples, 0.0);
        if samples > 0 && (self.has_started() || self.output_seconds(self.unsent.len()) > SILENT_PIECE) {
            self.send(now);
        }
        samples > 0
    }

    pub fn finish(&mut self, now: Time) {
        if self.sent == 0 && self.unsent.is_empty() {
            self.unsent.resize(self.samples(SILENT_CLIP), 0.0);
        }
        self.send(now);
    }

    pub fn owe_silence(&mut self, seconds: f64) {
        self.owed += self.samples(seconds);
    }

    pub fn owes_silence(&self) -> bool {
        self.owed > 0
    }

    /// Whether it is more than one event holds. Paying that much starts the stream.
    pub fn owes_long_silence(&self) -> bool {
        self.output_seconds(self.owed) > SILENT_PIECE
    }

    fn send_if_enough(&mut self, now: Time) {
        if self.has_started() || self.output_seconds(self.unsent.len()) >= self.first_chunk {
            self.send(now);
        }
    }

    fn send(&mut self, now: Time) {
        if !self.unsent.is_empty() {
            let audio = std::mem::take(&mut self.unsent);
            let samples = audio.len();
            self.deliver(Event::Audio(audio), samples, now);
        }
    }

    /// Sends an event that plays for this many samples.
    pub fn deliver(&mut self, event: Event, samples: usize, now: Time) {
        self.record_delay(now);
        let starts_at = match self.delivery {
            // A listener who ran dry resumes from now, and is owed nothing for the gap.
            Delivery::Live => self.runs_dry_at.map_or(now, |dry| dry.max(now)),
            Delivery::Whole => self.runs_dry_at.unwrap_or(self.arrival),
        };
        self.runs_dry_at = Some(starts_at + self.output_seconds(samples));
        self.sent += samples;
        self.model.stats.record(|stats| {
            stats.audio_seconds += self.output_seconds(samples);
            stats.audio_chunks += 1;
        });
        self.outlet.send(event);
    }

    fn record_delay(&mut self, now: Time) {
        if std::mem::take(&mut self.is_held_up) || self.is_whole() {
            return;
        }
        match self.runs_dry_at.map(|dry| now - dry + *lock(&self.holdback)) {
            None => self.model.stats.record(|stats| stats.first_audio.record(now - self.arrival)),
            Some(gap) if gap > SHORTEST_GAP => self.model.stats.record(|stats| stats.gaps.record(gap)),
            Some(_) => {}
        }
    }

    pub fn record_queue_wait(&self, now: Time) {
        self.model.stats.record(|stats| stats.queue_wait.record(now - self.arrival));
    }

    /// When a sample of the current segment is played.
    pub fn time_of(&self, sample: usize) -> f64 {
        let end = self.sent + self.unsent.len() + self.splicer.held().unwrap_or(0);
        let sample = (sample as f64 / self.segment_ratio).round() as usize;
        self.output_seconds((end + sample).saturating_sub(self.spliced))
    }

    fn samples(&self, seconds: f64) -> usize {
        (seconds * self.sample_rate).round() as usize
    }

    /// For so many samples of the current segment.
    pub fn seconds(&self, samples: usize) -> f64 {
        self.output_seconds(samples) / self.segment_ratio
    }

    fn output_seconds(&self, samples: usize) -> f64 {
        samples as f64 / self.sample_rate
    }
}

fn fault(error: AudioError) -> Error {
    Error::Model(error.to_string())
}

impl Drop for Playback {
    fn drop(&mut self) {
        let latency = self.opened.elapsed().as_secs_f64();
        self.model.stats.record(|stats| match self.outlet.outcome.get() {
            Some(Ok(())) => {
                stats.completed += 1;
                stats.latency_seconds += latency;
            }
            Some(Err(Error::Busy)) => stats.refused += 1,
            Some(Err(_)) => stats.failed += 1,
            None => stats.cancelled += 1,
        });
    }
}
