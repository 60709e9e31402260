//! Stand-ins that spend simulated time as real models spend real time.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use super::Hardware;
use crate::api::{Error, ModelInfo, Owner};
use crate::model::{Cost, End, Family, Fault, Options, Placement, Progress, Step};
use crate::scheduler::{Class, Clock, Conditions, Job, Poll, Resumption, Target, Ticket, Time};
use crate::tts::job::RETAKE_SEED_STEP;

pub const RATE: u32 = 1000;
pub const FRAME: usize = 80;
pub const FRAMES_PER_WORD: usize = 4;
pub const ENCODING_STEP: f64 = 0.02;
const PREFILL_WORDS_PER_STEP: usize = 8;

#[derive(Clone, Copy)]
pub struct Profile {
    pub tokens_per_frame: usize,
    pub token: Cost,
    /// `own` is for each frame.
    pub render: Cost,
    /// How much longer steps take than the model estimates.
    pub slowness: f64,
    /// Streams that the state pool has room for.
    pub slots: usize,
    /// And for this many more, if they are playing.
    pub reserve: usize,
    pub max_frames: usize,
    /// The stream with this seed panics in `render`.
    pub cursed_seed: Option<u64>,
    /// What is wrong with the first so many takes of each segment.
    pub flaw: Option<(Flaw, u64)>,
    pub takes_vary: bool,
    /// Whether a segment has no audio until it is all made, but for a draft of its start if that is awaited.
    pub is_whole: bool,
    pub is_on_gpu: bool,
    /// For a model that clones: the steps of encoding a voice.
    pub encoding_steps: usize,
    /// For a model that encodes each word on the CPU, in a step: how much longer that takes than it estimates.
    pub prelude_slowness: Option<f64>,
    /// The samples of silence that a request starts with.
    pub opening_silence: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    StopsAfter(usize),
    NeverStops,
    IsSilent,
}

/// Prefills in slices, then steps a ragged batch one token at a time.
pub struct TokenModel {
    index: usize,
    info: ModelInfo,
    profile: Profile,
    device: Arc<Hardware>,
    cpu: Arc<Hardware>,
    pool: Arc<()>,
    /// The steps that its one cloned voice still needs.
    unencoded: AtomicUsize,
}

#[derive(Clone)]
pub struct Segment {
    words: usize,
    is_cloned: bool,
    /// The steps that it still needs on the CPU.
    prelude: Arc<AtomicUsize>,
}

pub struct Stream {
    seed: u64,
    flaw: Option<Flaw>,
    prefill_steps: usize,
    tokens: usize,
    frames: usize,
    /// The frames that are made first by themselves, and then again with the rest.
    drafted: usize,
    rendered: usize,
    /// Samples in the request's earlier segments.
    offset: usize,
    _lease: Arc<()>,
}

/// Tells apart every caller and position, so that a lost, repeated or misrouted sample shows.
pub fn sample(seed: u64, position: usize) -> f32 {
    (1 + seed as usize * 100_000 + position) as f32
}

impl TokenModel {
    pub fn new(index: usize, profile: Profile, device: &Arc<Hardware>, cpu: &Arc<Hardware>) -> Self {
        let info = ModelInfo {
            may_stop_early: true,
            changes_speed: false,
            takes_vary: profile.takes_vary,
            speaks_whole_segments: profile.is_whole,
            clones: profile.encoding_steps > 0,
            embedding_width: Some(1),
            placement: Placement::new(if profile.is_on_gpu { "gpu" } else { "cpu" }, "simulated", None),
            ..ModelInfo::new(format!("model {index}"), RATE, FRAME)
        };
        Self {
            index,
            info,
            profile,
            device: device.clone(),
            cpu: cpu.clone(),
            pool: Arc::default(),
            unencoded: profile.encoding_steps.into(),
        }
    }

    pub fn on(mut self, device: &str) -> Self {
        self.info.placement = Placement::new(device, "simulated", None);
        self
    }

    /// A tenth too low, as a real estimate may be.
    fn cost_of_whole(&self, frames: usize, tokens_made: usize) -> Option<Cost> {
        let Profile { is_whole, token, tokens_per_frame, .. } = self.profile;
        is_whole.then(|| token.scaled(0.9 * (frames * tokens_per_frame).saturating_sub(tokens_made) as f64))
    }

    fn steps_to_encode<'a>(&'a self, segment: &'a Segment) -> &'a AtomicUsize {
        if segment.is_cloned { &self.unencoded } else { &segment.prelude }
    }

    fn spend(&self, costs: impl ExactSizeIterator<Item = Cost>) {
        let streams = costs.len();
        self.device.work(
            self.index,
            streams,
            costs.reduce(Cost::with).unwrap().alone() * self.profile.slowness,
        );
    }
}

impl Family for TokenModel {
    type Segment = Segment;
    type Stream = Stream;
    type Carry = usize;

    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn prepare(&self, text: &str, options: &Options) -> Result<Vec<Segment>, Fault> {
        let words = text.split(' ').count();
        let prelude = Arc::new(self.profile.prelude_slowness.map_or(0, |_| words).into());
        Ok(vec![Segment { words, is_cloned: options.reference.is_some(), prelude }])
    }

    fn encoding_cost(&self, segment: &Segment) -> Option<Cost> {
        (self.steps_to_encode(segment).load(Ordering::Relaxed) > 0)
            .then_some(Cost { shared: ENCODING_STEP, own: 0.0 })
    }

    fn encoding_backlog(&self, segment: &Segment) -> Cost {
        let steps = segment.prelude.load(Ordering::Relaxed).saturating_sub(1);
        Cost { shared: 0.0, own: steps as f64 * ENCODING_STEP }
    }

    fn encoding_cost_per_second(&self) -> Cost {
        let words = f64::from(RATE) / (FRAMES_PER_WORD * FRAME) as f64;
        Cost { shared: 0.0, own: self.profile.prelude_slowness.map_or(0.0, |_| words * ENCODING_STEP) }
    }

    fn encode_reference(&self, segment: &Segment) -> Result<(), Fault> {
        self.cpu.work(self.index, 1, ENCODING_STEP * self.profile.prelude_slowness.unwrap_or(1.0));
        assert_ne!(self.steps_to_encode(segment).fetch_sub(1, Ordering::Relaxed), 0);
        Ok(())
    }

    fn can_open(&self, _: &Segment, _: Option<&usize>) -> bool {
        Arc::strong_count(&self.pool) <= self.profile.slots
    }

    fn has_reserve(&self) -> bool {
        Arc::strong_count(&self.pool) <= self.profile.slots + self.profile.reserve
    }

    fn open(&self, segment: Segment, options: &Options, carry: Option<usize>) -> Result<Stream, Fault> {
        assert_eq!(self.encoding_cost(&segment), None);
        let words = segment.words;
        let (take, seed) = (options.seed / RETAKE_SEED_STEP, options.seed % RETAKE_SEED_STEP);
        let flaw = self.profile.flaw.filter(|(_, takes)| take < *takes).map(|(flaw, _)| flaw);
        Ok(Stream {
            seed,
            flaw,
            prefill_steps: if self.profile.is_whole { 0 } else { words.div_ceil(PREFILL_WORDS_PER_STEP) },
            tokens: 0,
            frames: match flaw {
                Some(Flaw::StopsAfter(frames)) => frames,
                Some(Flaw::NeverStops) => usize::MAX,
                _ => words * FRAMES_PER_WORD,
            },
            drafted: if self.profile.is_whole && options.is_awaited {
                words * FRAMES_PER_WORD / 4
            } else {
                0
            },
            rendered: 0,
            offset: carry.unwrap_or(0),
            _lease: self.pool.clone(),
        })
    }

    fn close(&self, stream: Stream) -> Result<usize, Fault> {
        Ok(stream.offset + stream.rendered)
    }

    fn progress(&self, stream: &Stream) -> Progress {
        let made = stream.tokens / self.profile.tokens_per_frame;
        let frames = made.saturating_sub(stream.drafted);
        let limit = (frames == self.profile.max_frames).then_some(End::Runaway);
        let end = (frames == stream.frames).then_some(End::Stop).or(limit);
        let is_withheld = self.profile.is_whole && end.is_none();
        let playable = if is_withheld { made.min(stream.drafted) } else { frames };
        Progress { ready: playable * FRAME - stream.rendered, end }
    }

    fn cost(&self, stream: &Stream, step: Step) -> Cost {
        let Profile { token, render, .. } = self.profile;
        match step {
            Step::Advance if stream.prefill_steps > 0 => {
                Cost { own: token.own * PREFILL_WORDS_PER_STEP as f64, ..token }
            }
            Step::Advance => token,
            Step::Render { samples } => Cost { own: render.own * (samples / FRAME) as f64, ..render },
        }
    }

    fn backlog(&self, stream: &Stream) -> Cost {
        let tokens = (stream.tokens + 1).checked_sub(stream.drafted * self.profile.tokens_per_frame);
        tokens
            .filter(|&made| made > 0)
            .and_then(|made| self.cost_of_whole(stream.frames, made))
            .unwrap_or_default()
    }

    fn after_drafts(&self, stream: &Stream) -> Option<(usize, Cost)> {
        let made = stream.tokens / self.profile.tokens_per_frame;
        let left = stream.drafted.checked_sub(made).filter(|&left| left > 0)?;
        Some((left * FRAME, self.cost_of_whole(left - 1 + stream.frames, 0)?))
    }

    fn cost_of_segment(&self, Segment { words, .. }: &Segment) -> Option<Cost> {
        self.cost_of_whole(words * FRAMES_PER_WORD, 0)
    }

    fn cost_per_second(&self) -> Cost {
        let (tokens, render) =
            (self.profile.token.scaled(self.profile.tokens_per_frame as f64), self.profile.render);
        Cost { shared: tokens.shared + render.shared, own: tokens.own + render.own }
            .scaled(f64::from(RATE) / FRAME as f64)
    }

    fn advance(&self, streams: &mut [&mut Stream]) -> Result<(), Fault> {
        self.spend(streams.iter().map(|stream| self.cost(stream, Step::Advance)));
        for stream in streams {
            assert_eq!(self.progress(stream).end, None);
            match stream.prefill_steps {
                0 => stream.tokens += 1,
                _ => stream.prefill_steps -= 1,
            }
        }
        Ok(())
    }

    fn render(&self, streams: &mut [(&mut Stream, usize)]) -> Result<Vec<Vec<f32>>, Fault> {
        self.spend(
            streams.iter().map(|(stream, samples)| self.cost(stream, Step::Render { samples: *samples })),
        );
        let chunks = streams.iter_mut().map(|(stream, samples)| {
            assert_ne!(Some(stream.seed), self.profile.cursed_seed);
            assert!(*samples > 0 && *samples % FRAME == 0 && *samples <= self.progress(stream).ready);
            let start = stream.offset + stream.rendered;
            stream.rendered += *samples;
            let gain = f32::from(stream.flaw != Some(Flaw::IsSilent));
            (start..start + *samples)
                .map(|position| {
                    gain * f32::from(position >= self.profile.opening_silence) * sample(stream.seed, position)
                })
                .collect()
        });
        Ok(chunks.collect())
    }
}

/// Work that makes no audio, such as a transcription: a number of slices and one soft deadline.
pub struct SilentJob {
    pub model: usize,
    pub target: Arc<Target>,
    pub slices: usize,
    pub deadline: Time,
    pub device: Arc<Hardware>,
    pub finished_at: Arc<OnceLock<Time>>,
}

impl SilentJob {
    pub const SLICE: f64 = 0.01;
}

impl Job for SilentJob {
    fn target(&self) -> &Target {
        &self.target
    }

    fn class(&self) -> Class {
        Class::Batch
    }

    fn owner(&self) -> Option<Owner> {
        None
    }

    fn is_short(&self) -> bool {
        false
    }

    fn resume(&mut self, _: Time) -> Result<Resumption, Error> {
        unreachable!("it never parks")
    }

    fn demand(&self) -> Cost {
        Cost::default()
    }

    fn is_abandoned(&self) -> bool {
        false
    }

    fn poll(&mut self, conditions: &Conditions) -> Result<Poll, Error> {
        let cost = Cost { shared: 0.0, own: Self::SLICE * conditions.pace };
        let ticket = Ticket::new(self.target.number, 0, self.deadline, cost);
        Ok(if self.slices == 0 { Poll::Done } else { Poll::Ready(vec![ticket]) })
    }

    fn step(&mut self, _: u8, followers: Vec<&mut dyn Job>, _: &dyn Clock) -> Result<(), Error> {
        assert!(followers.is_empty());
        self.device.work(self.model, 1, Self::SLICE);
        self.slices -= 1;
        Ok(())
    }

    fn conclude(&self, outcome: Result<(), Error>) {
        outcome.unwrap();
        self.finished_at.set(self.device.now()).unwrap();
    }
}
