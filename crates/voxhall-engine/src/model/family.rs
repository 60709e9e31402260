//! The trait of a model that speaks.

use std::ops::Range;

use super::Fault;
use crate::api::{Codes, ModelInfo, PoolUse, Reference, Request, Sampling};

/// A loaded speech model. Tokens, logits and tensors stay behind this trait.
///
/// [`prepare`](Self::prepare) runs on a text thread, [`encode_reference`](Self::encode_reference) on the CPU's
/// executor, and everything else on that of the model's device, where only `advance` and `render` may take
/// noticeable time. Steps may use rayon, whose pool an executor belongs to. An error from one fails its whole
/// batch. A fault that is an [`Error`](crate::Error) reaches the caller as it is.
pub trait Family: Send + Sync + 'static {
    /// A piece of text, ready for the model.
    type Segment: Clone + Send;
    /// A segment being spoken. Dropping it returns whatever it leased.
    type Stream: Send;
    /// What a request's next segment inherits to keep its voice steady.
    type Carry: Clone + Send;

    fn info(&self) -> &ModelInfo;

    /// Prepares about a sentence of text. The result is empty if there is nothing to say.
    fn prepare(&self, text: &str, options: &Options) -> Result<Vec<Self::Segment>, Fault>;

    /// Which of its text's [words](voxhall_text::word_ranges) a segment says, if not all. It is asked only with
    /// [`Options::wants_words`].
    fn words_of(&self, _segment: &Self::Segment) -> Option<Range<usize>> {
        None
    }

    /// With [`ModelInfo::times_words`]: the samples of each of the stream's words, by its first render.
    fn word_times(&self, _stream: &Self::Stream) -> Option<Vec<Range<usize>>> {
        None
    }

    /// The cost of the next step of encoding the voice that a segment clones, or `None` if there is none left. Only
    /// then is it opened. This may be called from any thread.
    fn encoding_cost(&self, _segment: &Self::Segment) -> Option<Cost> {
        None
    }

    /// Takes that step on the CPU, while the model's own device goes on with other streams.
    fn encode_reference(&self, _segment: &Self::Segment) -> Result<(), Fault> {
        Ok(())
    }

    /// Whether the model's pools have room for this segment now. It must be true when no stream is open.
    fn can_open(&self, _segment: &Self::Segment, _carry: Option<&Self::Carry>) -> bool {
        true
    }

    /// Whether a listener who is already playing may open a segment though the pools are full, since waiting
    /// would be heard.
    fn has_reserve(&self) -> bool {
        false
    }

    /// This may be called from any thread.
    fn kv_use(&self) -> PoolUse {
        PoolUse::default()
    }

    fn open(
        &self,
        segment: Self::Segment,
        options: &Options,
        carry: Option<Self::Carry>,
    ) -> Result<Self::Stream, Fault>;

    /// Called just before `close`, for a stream that has said its text within these samples and then gone quiet.
    /// Its carry should be that of a stream that chose to stop there.
    fn stop_at(&self, _stream: &mut Self::Stream, _samples: usize) {}

    fn close(&self, stream: Self::Stream) -> Result<Self::Carry, Fault>;

    fn progress(&self, stream: &Self::Stream) -> Progress;

    fn cost(&self, stream: &Self::Stream, step: Step) -> Cost;

    /// The cost of the steps after the next that must be taken before there is more audio, where that is more than
    /// a frame's share of [`cost_per_second`](Self::cost_per_second).
    fn backlog(&self, _stream: &Self::Stream) -> Cost {
        Cost::default()
    }

    /// For a stream whose next audio is a draft of its start: the samples of such drafts still to come, and the cost
    /// of all the steps beyond its [backlog](Self::backlog), which are due when those have been played.
    fn after_drafts(&self, _stream: &Self::Stream) -> Option<(usize, Cost)> {
        None
    }

    /// The cost of a segment's steps of [encoding](Self::encoding_cost) after the next, where that is known.
    fn encoding_backlog(&self, _segment: &Self::Segment) -> Cost {
        Cost::default()
    }

    /// With [`ModelInfo::speaks_whole_segments`]: the cost of making this one, once it is open.
    fn cost_of_segment(&self, _segment: &Self::Segment) -> Option<Cost> {
        None
    }

    /// The cost of all the advances and renders behind one second of audio.
    fn cost_per_second(&self) -> Cost;

    /// Likewise of the [encoding](Self::encoding_cost), for a model on a GPU of which every segment needs some.
    fn encoding_cost_per_second(&self) -> Cost {
        Cost::default()
    }

    /// Takes one step of the language or acoustic model for every stream. Long work, such as a prefill,
    /// is spread over several calls that yield no audio yet.
    fn advance(&self, streams: &mut [&mut Self::Stream]) -> Result<(), Fault>;

    /// Decodes the next audio of every stream. Each count is a whole number of frames that are ready.
    fn render(&self, streams: &mut [(&mut Self::Stream, usize)]) -> Result<Vec<Vec<f32>>, Fault>;

    /// For a model [with a codec](super::Model::with_codec): the stream's whole frames from the frame `first`
    /// on. The stream is still rendered, since only its audio shows when it has gone quiet.
    fn codes(&self, _stream: &Self::Stream, _first: usize) -> Option<Codes> {
        None
    }
}

/// A request's settings as a model sees them: checked, with names resolved.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// An index into [`ModelInfo::voices`].
    pub voice: usize,
    /// The name to use instead, for a model that [takes any](ModelInfo::takes_any_voice).
    pub unlisted_voice: Option<String>,
    /// Empty, or for a model that [blends](ModelInfo::blends_voices) each voice and its share, of which `voice` has
    /// the largest.
    pub blend: Vec<(usize, f32)>,
    pub reference: Option<Reference>,
    /// An index into [`ModelInfo::languages`].
    pub language: Option<usize>,
    pub instructions: Option<String>,
    pub speed: f32,
    /// Only [`Family::open`] is given that of the take.
    pub seed: u64,
    pub sampling: Sampling,
    pub text_first: Option<bool>,
    /// Whether the words of each segment will be asked for.
    pub wants_words: bool,
    /// Whether a listener is waiting for the segment, with little or nothing to play meanwhile. Only
    /// [`Family::open`] is told.
    pub is_awaited: bool,
    /// The phonemes that were given for some of the text. Only [`Family::prepare`] is given them.
    pub phonetics: Vec<voxhall_text::Phonetic>,
}

impl Request {
    /// For driving a [`Family`] without an engine.
    pub fn options(&self, voice: usize, language: Option<usize>) -> Options {
        Options {
            voice,
            unlisted_voice: None,
            blend: Vec::new(),
            phonetics: Vec::new(),
            reference: self.reference.clone(),
            language,
            instructions: self.instructions.clone(),
            speed: self.speed.unwrap_or(1.0),
            seed: self.seed_or_any(),
            sampling: self.sampling,
            text_first: self.text_first,
            wants_words: self.timestamps || self.verify,
            is_awaited: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// Samples that `render` could give now.
    pub ready: usize,
    /// Set once `advance` has nothing left to do.
    pub end: Option<End>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum End {
    Stop,
    /// The stream reached a limit that the caller or the operator set.
    Limit,
    /// The stream went on for longer than its text could take to say.
    Runaway,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Advance,
    Render { samples: usize },
}

/// An estimate in seconds. Only its proportions need be right: the engine times every step and scales
/// each model's estimates to the hardware.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    /// Paid once by a batch of any size, such as reading the weights.
    pub shared: f64,
    /// Paid by each stream.
    pub own: f64,
}

impl Cost {
    pub(crate) fn alone(self) -> f64 {
        self.shared + self.own
    }

    pub(crate) fn scaled(self, factor: f64) -> Self {
        Self { shared: self.shared * factor, own: self.own * factor }
    }

    /// The cost of doing both in one batch.
    pub fn with(self, other: Self) -> Self {
        Self { shared: self.shared.max(other.shared), own: self.own + other.own }
    }
}
