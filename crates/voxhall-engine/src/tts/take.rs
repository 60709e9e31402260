//! The life of one attempt at a passage: opened, judged, reviewed, and then closed or taken again.

use std::ops::Range;

use voxhall_audio::{Leveller, ONSET};

use super::cast::CastMember;
use super::ending::Ending;
use super::job::{RETAKE_SEED_STEP, SpeechJob};
use super::review::{Finding, Review};
use super::script::{Passage, options_of};
use super::spec::VoiceState;
use crate::api::{Error, Event, Verdict};
use crate::model::erased::AnyState;
use crate::model::{End, Options, Progress};
use crate::scheduler::{Conditions, Poll, Time};
use crate::sync::lock;

/// How often a segment that went wrong is taken again, if nothing audible of it has been sent.
const RETAKES: u64 = 2;
/// In seconds: the most that one event holds of audio that was held back.
const LONGEST_PIECE: usize = 4;
/// In seconds: the pause after a take that was cut short in its quiet, which is pause enough.
const LEAST_PAUSE: f64 = 0.01;

/// In seconds: a listener who has been given less than this before a segment is taken to be waiting for it.
const LEAST_COVER: f64 = 1.0;

/// One attempt at a passage.
pub(super) struct Take {
    passage: Passage,
    pub stream: AnyState,
    leveller: Option<Leveller>,
    /// For a model that chooses when to stop.
    ending: Option<Ending>,
    /// What has been rendered and not yet played.
    held: Vec<f32>,
    /// In samples.
    rendered: usize,
    played: usize,
    /// The samples that the model had made before its last step, and the steps since it last made more.
    made: (usize, usize),
    pub is_audible: bool,
    /// Whether none of it is played until all of it has been judged.
    pub is_withheld: bool,
    review: Option<Review>,
    /// In samples, if a review has found them.
    word_times: Option<Vec<Range<usize>>>,
}

impl Take {
    pub fn add(&mut self, samples: Vec<f32>) {
        self.rendered += samples.len();
        self.is_audible = self.is_audible || samples.iter().any(|sample| sample.abs() >= ONSET);
        self.ending.iter_mut().for_each(|ending| ending.push(&samples));
        self.held.extend(samples);
    }

    /// Counts a step that is about to be taken.
    pub fn count_step(&mut self, ready: usize) {
        self.made = (self.rendered + ready, self.steps_into_frame(ready) + 1);
    }

    /// The steps already taken towards its next audio. Those before its first may be a prefill, and are left out.
    pub fn steps_into_frame(&self, ready: usize) -> usize {
        let (samples, steps) = self.made;
        if samples > 0 && samples == self.rendered + ready { steps } else { 0 }
    }

    /// While nobody waits for its start, a take is not rendered until it has ended or may have gone quiet.
    fn to_schedule(&self, progress: Progress, is_whole: bool) -> Progress {
        let is_awaited = !is_whole && self.review.is_none();
        let length = self.rendered + progress.ready;
        let could_be_quiet = self.ending.as_ref().is_some_and(|ending| ending.could_end_within(length));
        if progress.end.is_none() && !is_awaited && !could_be_quiet {
            return Progress { ready: 0, end: None };
        }
        self.ending.as_ref().map_or(progress, |ending| ending.limit(progress))
    }

    /// For a take that has ended: drops a long quiet at its end, so that all that is left can be played.
    fn trim(&mut self) {
        let length = self.ending.as_ref().map_or(self.rendered, Ending::length);
        self.held.truncate(length.saturating_sub(self.played));
    }
}

impl SpeechJob {
    /// Opens a take of the next passage, or says what must be waited for.
    pub(super) fn begin(
        &mut self,
        mut next: Passage,
        conditions: &Conditions,
    ) -> Result<Option<Poll>, Error> {
        self.member = next.member.clone();
        if let Some(poll) = self.turn_to(&next, conditions) {
            self.script.passages.push_front(next);
            return Ok(Some(poll));
        }
        let voice_states = self.spec.voice_states.clone();
        let mut voice_states = lock(&voice_states);
        let VoiceState { carry, loudness } = voice_states.entry(self.member.number).or_default();
        // Newcomers keep their order, or small ones could keep a large one out for ever.
        let is_new = !self.has_opened && !self.playback.has_started();
        let is_playing = self.playback.has_listener() && self.playback.has_started();
        let family = &self.member.model.family;
        let has_room =
            || family.can_open(&next.segment, carry.as_ref()) || is_playing && family.has_reserve();
        if conditions.is_crowded && is_new || conditions.must_yield || !has_room() {
            self.script.passages.push_front(next);
            return match is_new {
                true if conditions.now >= self.gives_up_at => Err(Error::Busy),
                _ => Ok(Some(Poll::Crowded(is_new.then_some(self.gives_up_at)))),
            };
        }

        if is_new && !self.spec.is_dictated {
            self.playback.record_queue_wait(conditions.now);
        }
        if let Some(sentence) = next.sentence.take().filter(|_| self.spec.is_dictated) {
            self.playback.outlet.send(Event::Sentence(sentence));
        }
        self.add_silence(std::mem::take(&mut next.silence));
        // A take holds its part of the model's pools, which must not wait on a long silence.
        if self.playback.owes_long_silence() {
            self.script.passages.push_front(next);
            return Ok(None);
        }
        let CastMember { model, reviewer, .. } = self.member.as_ref();
        self.has_opened = true;
        self.playback.begin_segment(model.info.sample_rate)?;
        // The clock plays no part, so that a seed repeats its audio.
        let cover = self.playback.length();
        let options = Options {
            seed: self.spec.seed.wrapping_add(next.retakes * RETAKE_SEED_STEP),
            is_awaited: !self.playback.is_whole() && reviewer.is_none() && cover < LEAST_COVER,
            ..options_of(&self.member)
        };
        self.take = Some(Take {
            stream: model.family.open(next.segment.clone(), &options, carry.clone())?,
            leveller: next.is_levelled.then(|| Leveller::new(model.info.sample_rate, *loudness)),
            ending: model.info.may_stop_early.then(|| Ending::new(&model.info, &next)),
            passage: next,
            held: Vec::new(),
            rendered: 0,
            played: 0,
            made: (0, 0),
            is_audible: false,
            // Nobody is waiting for the start of a whole file, so a take of one can always be taken again.
            is_withheld: reviewer.is_some() || self.playback.is_whole() && model.info.may_stop_early,
            review: reviewer.as_ref().map(Review::new),
            word_times: None,
        });
        Ok(None)
    }

    /// Goes to the model that a passage needs next, and encodes its voice. `None` means that it can be opened.
    fn turn_to(&mut self, next: &Passage, conditions: &Conditions) -> Option<Poll> {
        let encoding = next.member.model.family.encoding_cost(&next.segment);
        let target = if encoding.is_some() { &next.member.model.encoder } else { &next.member.model.target };
        if self.target.device == next.member.model.target.device && self.target.device != target.device {
            self.hold_slot();
        }
        let left = std::mem::replace(&mut self.target, target.clone());
        if left.device != target.device {
            Some(Poll::Parked)
        } else if left.number != target.number {
            // These conditions are another model's.
            Some(Poll::Blocked(Some(conditions.now)))
        } else {
            encoding.map(|cost| Poll::Ready(vec![self.encoding_ticket(next, cost, conditions)]))
        }
    }

    fn close(&mut self, mut take: Take, end: End, now: Time) -> Result<(), Error> {
        let family = &self.member.model.family;
        let was_trimmed = take.played < take.rendered;
        if end == End::Stop && (was_trimmed || family.progress(&take.stream).end != Some(End::Stop)) {
            family.stop_at(&mut take.stream, take.played);
        }
        let mut voice_states = lock(&self.spec.voice_states);
        let state = voice_states.entry(self.member.number).or_default();
        state.carry = Some(family.close(take.stream)?);
        state.loudness = take.leveller.map_or(state.loudness, Leveller::finish);
        let pause = if was_trimmed { take.passage.pause.min(LEAST_PAUSE) } else { take.passage.pause };
        self.playback.end_segment(pause / self.spec.stretch, now)
    }

    /// Says what the take needs next. `None` means that something has changed, and it must be asked again.
    pub(super) fn carry_on(
        &mut self,
        mut take: Take,
        conditions: &Conditions,
    ) -> Result<Option<Poll>, Error> {
        let progress = self.member.model.family.progress(&take.stream);
        let progress = take.ending.as_ref().map_or(progress, |ending| ending.judge(progress));
        // Only its audio shows whether a take that reached its budget had gone quiet.
        let ran_away = progress.end == Some(End::Runaway) && (progress.ready == 0 || take.ending.is_none());
        let length = self.playback.seconds(take.rendered + progress.ready) * self.spec.stretch;
        let is_mute = progress.ready == 0 && !take.is_audible && self.member.model.info.may_stop_early;
        let went_quiet_early =
            progress.ready == 0 && take.ending.as_ref().is_some_and(Ending::went_quiet_early);
        let is_short = length < take.passage.shortest || is_mute || went_quiet_early;
        let stopped_early = progress.end == Some(End::Stop) && is_short;
        let is_unheard = !take.is_audible || take.is_withheld;

        if (stopped_early || ran_away) && is_unheard && self.may_differ(&take) {
            self.playback.end_segment(0.0, conditions.now)?;
            self.retake(take);
            return Ok(None);
        }
        if stopped_early && self.spec.text_chunk.is_none() {
            return Err(Error::StoppedEarly);
        }
        let Progress { ready: 0, end: Some(end) } = progress else {
            let progress = take.to_schedule(progress, self.playback.is_whole());
            let tickets = self.tickets(&take, progress, conditions);
            self.take = Some(take);
            return Ok(Some(Poll::Ready(tickets)));
        };

        take.trim();
        if take.review.is_some() {
            return self.review(take);
        }
        if take.held.is_empty() {
            let flaw = stopped_early
                .then_some(Error::StoppedEarly)
                .or((end != End::Stop).then_some(Error::Truncated));
            self.flaw = self.flaw.take().or(flaw);
            self.close(take, end, conditions.now)?;
        } else {
            let piece = LONGEST_PIECE * self.member.model.info.sample_rate as usize;
            let samples = take.held.len().min(piece);
            self.send(&mut take, samples, conditions.now)?;
            self.take = Some(take);
        }
        Ok(None)
    }

    /// Puts off a take of which nothing has been played. Its seed will give the same audio later.
    pub(super) fn put_off_take(&mut self) -> bool {
        let Some(take) = self.take.take_if(|take| take.played == 0) else { return false };
        self.script.passages.push_front(take.passage);
        true
    }

    fn may_differ(&self, take: &Take) -> bool {
        let is_random =
            self.member.model.info.takes_vary && self.member.options.sampling.temperature != Some(0.0);
        is_random && take.passage.retakes < RETAKES
    }

    fn retake(&mut self, take: Take) {
        self.script.passages.push_front(Passage { retakes: take.passage.retakes + 1, ..take.passage });
    }

    /// Moves on the review of a take whose audio is complete.
    fn review(&mut self, mut take: Take) -> Result<Option<Poll>, Error> {
        let finding = take
            .review
            .as_mut()
            .map_or(Ok(Finding::Done), |review| review.next(&take.held, &take.passage.text))?;
        let poll = matches!(finding, Finding::Pending).then_some(Poll::Blocked(None));
        match finding {
            Finding::Pending => {}
            Finding::Verdict(Verdict::Failed) if self.may_differ(&take) => {
                self.retake(take);
                return Ok(None);
            }
            Finding::Verdict(verdict) => {
                let text = take.passage.text.clone();
                let retakes = take.passage.retakes;
                self.notes.push_back(Event::Verdict { text, retakes, verdict });
            }
            Finding::Times(times) => take.word_times = Some(times),
            Finding::Done => take.review = None,
        }
        self.take = Some(take);
        Ok(poll)
    }

    /// Sends what can be played of a take that may go on.
    pub(super) fn play(&mut self, take: &mut Take, now: Time) -> Result<(), Error> {
        if take.is_withheld {
            return Ok(());
        }
        let playable = take.ending.as_ref().map_or(take.rendered, Ending::playable);
        self.send(take, playable.saturating_sub(take.played), now)
    }

    /// Sends the take's next samples, and its words as soon as their place in the audio is known.
    fn send(&mut self, take: &mut Take, count: usize, now: Time) -> Result<(), Error> {
        let mut samples: Vec<_> = take.held.drain(..count).collect();
        take.played += count;
        if let Some(frame) = self.spec.code_frame {
            return self.send_codes(take, count, frame, now);
        }
        take.leveller.iter_mut().for_each(|leveller| leveller.apply(&mut samples));
        self.playback.push(&samples, now)?;
        if self.spec.timestamps && self.playback.knows_times() && !take.passage.words.is_empty() {
            let times = take.word_times.take().or_else(|| self.member.model.family.word_times(&take.stream));
            let mut words = std::mem::take(&mut take.passage.words);
            let time = |at| self.playback.time_of(at);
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
        Ok(())
    }

    /// Sends the frames, each of `frame` samples, that end within the last `count` samples played.
    fn send_codes(&mut self, take: &mut Take, count: usize, frame: usize, now: Time) -> Result<(), Error> {
        let frames = (take.played - count) / frame..take.played / frame;
        if frames.is_empty() {
            return Ok(());
        }
        let codes = self.member.model.family.codes(&take.stream, frames.start);
        let mut codes = codes.ok_or(Error::Unsupported("this model does not give its codes"))?;
        codes.values.truncate(frames.len() * codes.codebooks);
        // Silent codes are not trimmed as silent audio is, so none can be taken back.
        take.is_audible = true;
        self.playback.deliver(Event::Codes(codes), frames.len() * frame, now);
        Ok(())
    }
}
