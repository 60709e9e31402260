//! Orpheus: a Llama that speaks in SNAC's codes, seven tokens to a frame.

mod cloning;
mod coder;
mod files;
mod load;
mod prompt;
mod step;
mod talker;
#[cfg(test)]
mod tests;
mod variant;

use std::sync::Arc;

use anyhow::Result;
use voxhall_engine::model::{Cost, End, Family, Fault, Options, Progress, Step};
use voxhall_engine::{Codes, ModelInfo, PoolUse};
use voxhall_text::SpeakingTime;

use crate::autoregressive::{Budget, Paging, Sequence};
use crate::coder::OnDemand;
use crate::nn::{Backend, Mark, Sampler};
use crate::noise::Noise;
use crate::snac::{self, FRAME_CODES};
use cloning::{Cloner, Voice};
pub use load::write_small_checkpoint;
use prompt::Framing;
use talker::Talker;

pub(crate) const LOADER: crate::Loader = crate::Loader {
    recognises: |name| files::locate(name).is_some(),
    fetch: files::fetch,
    load: |name, options| Ok(crate::coder::model(Orpheus::load(name, options)?)),
    embed: None,
};

/// The settings of the makers' notebook.
const SAMPLER: Sampler = Sampler { temperature: 0.6, top_k: 0, top_p: 0.95, repetition_penalty: 1.1 };
/// The voice that leaves the name out of the prompt, for a fine-tune that was trained without one.
const NO_NAME: &str = "none";
/// A request's opening grows, a segment at a time, until it has this many tokens: about four seconds.
const OPENING_TOKENS: usize = 350;
/// A listener's chunks soon grow to this many in a second.
const RENDERS_PER_SECOND: f64 = 4.0;

struct Orpheus {
    info: ModelInfo,
    backend: Backend,
    framing: Framing,
    talker: Talker,
    paging: Paging,
    codec: snac::Decoder,
    /// For callers who want a clip's codes.
    encoder: OnDemand<snac::Encoder>,
    cloner: Option<Cloner>,
    frames_per_second: f64,
    fixed_frames: Option<usize>,
    /// `own` is for each token, and for each sample.
    token_cost: Cost,
    sample_cost: Cost,
    /// For a step of the encoder, which stays on the CPU.
    listening_cost: Cost,
}

#[derive(Clone)]
struct Segment {
    /// The tokens that ask for this text.
    turn: Vec<u32>,
    voice: Option<Arc<Voice>>,
    /// Whether a name or a clip says who speaks.
    has_speaker: bool,
    budget: Budget,
}

#[derive(Clone, Default)]
struct Carry {
    segments_done: u64,
    /// With no speaker, each segment would make up a new voice. So later ones follow these finished turns.
    opening: Vec<u32>,
}

struct Stream {
    segment: Segment,
    carry: Carry,
    /// The prompt, then what has been said. It is empty until the voice has been learnt.
    tokens: Vec<u32>,
    sequence: Sequence,
    sampler: Sampler,
    noise: Noise,
    /// For each slot of a frame: its codes, then the stop token.
    marks: [Vec<Mark>; FRAME_CODES],
    codes: Vec<u32>,
    end: Option<End>,
    codec: snac::Stream,
}

impl Orpheus {
    /// The positions in a segment's prompt, and the pages that it leases.
    fn room_for(&self, segment: &Segment, carry: Option<&Carry>) -> (usize, usize) {
        let examples = segment.voice.as_ref().map_or(0, |voice| voice.len);
        let prompt = examples + carry.map_or(0, |carry| carry.opening.len()) + segment.turn.len();
        (prompt, self.paging.pages_for(prompt + FRAME_CODES * segment.budget.frames))
    }
}

impl Stream {
    fn unlearnt_voice(&self) -> Option<&Arc<Voice>> {
        self.segment.voice.as_ref().filter(|voice| voice.tokens.get().is_none())
    }
}

impl Family for Orpheus {
    type Segment = Segment;
    type Stream = Stream;
    type Carry = Carry;

    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn prepare(&self, text: &str, options: &Options) -> Result<Vec<Segment>, Fault> {
        let cloning = self.cloner.as_ref().zip(options.reference.as_ref());
        let voice = cloning.map(|(cloner, reference)| cloner.voice(reference, &self.framing)).transpose()?;
        let name = options
            .unlisted_voice
            .as_ref()
            .or(self.info.voices.get(options.voice))
            .filter(|name| voice.is_none() && *name != NO_NAME);
        let turn = self.framing.turn(&name.map_or(text.to_owned(), |name| format!("{name}: {text}")))?;
        // Any wait for the disk falls on the text thread, and a damaged row fails only this request.
        self.talker.text_rows(&turn)?;
        let plausible = SpeakingTime::of(text).longest * self.frames_per_second;
        let budget = Budget::new(plausible, self.fixed_frames, options.sampling.max_tokens);
        Ok(vec![Segment { turn, has_speaker: name.is_some() || voice.is_some(), voice, budget }])
    }

    fn can_open(&self, segment: &Segment, carry: Option<&Carry>) -> bool {
        self.codec.has_room() && self.room_for(segment, carry).1 <= self.talker.pool.free_pages()
    }

    fn kv_use(&self) -> PoolUse {
        self.talker.pool.usage()
    }

    fn open(&self, mut segment: Segment, options: &Options, carry: Option<Carry>) -> Result<Stream, Fault> {
        let (prompt_len, pages) = self.room_for(&segment, carry.as_ref());
        segment.budget = segment.budget.within(pages, prompt_len, FRAME_CODES)?;
        let carry = carry.unwrap_or_default();
        let noise = Noise::new(options.seed).fork(carry.segments_done);
        // A temperature of 0 removes all randomness, so the codec's noise is then the same for every seed.
        let hiss = if options.sampling.temperature == Some(0.0) { Noise::new(0) } else { noise.fork(1) };
        let marks = |slot| {
            let stop = if slot == 0 && self.fixed_frames.is_none() { Mark::Free } else { Mark::Barred };
            [vec![Mark::Free; self.framing.codes], vec![stop]].concat()
        };
        Ok(Stream {
            segment,
            carry,
            tokens: Vec::new(),
            sequence: self.paging.sequence(prompt_len, self.talker.pool.lease(pages)?),
            sampler: SAMPLER.with(&options.sampling),
            noise: noise.fork(0),
            marks: std::array::from_fn(marks),
            codes: Vec::new(),
            end: None,
            codec: self.codec.open(hiss)?,
        })
    }

    fn stop_at(&self, stream: &mut Stream, samples: usize) {
        let frames = samples as f64 / f64::from(self.info.sample_rate) * self.frames_per_second;
        stream.codes.truncate(frames.round() as usize * FRAME_CODES);
        stream.end = Some(End::Stop);
    }

    fn close(&self, Stream { segment, mut carry, codes, end, .. }: Stream) -> Result<Carry, Fault> {
        if !segment.has_speaker && carry.opening.len() < OPENING_TOKENS && end == Some(End::Stop) {
            carry.opening.extend(self.framing.example(&segment.turn, &codes));
        }
        Ok(Carry { segments_done: carry.segments_done + 1, ..carry })
    }

    fn progress(&self, stream: &Stream) -> Progress {
        let ready = self.codec.ready(&stream.codec, stream.codes.len() / FRAME_CODES, stream.end.is_some());
        Progress { ready, end: stream.end }
    }

    fn cost(&self, stream: &Stream, step: Step) -> Cost {
        let times = |cost: Cost, count: f64| Cost { own: count * cost.own, ..cost };
        match step {
            Step::Render { samples } => times(self.sample_cost, samples as f64),
            Step::Advance if stream.unlearnt_voice().is_some() => self.listening_cost,
            Step::Advance => times(self.token_cost, stream.sequence.next_positions().len() as f64),
        }
    }

    fn cost_per_second(&self) -> Cost {
        let tokens = self.frames_per_second * FRAME_CODES as f64;
        Cost {
            shared: tokens * self.token_cost.shared + RENDERS_PER_SECOND * self.sample_cost.shared,
            own: tokens * self.token_cost.own + f64::from(self.info.sample_rate) * self.sample_cost.own,
        }
    }

    fn advance(&self, streams: &mut [&mut Stream]) -> Result<(), Fault> {
        Ok(self.advance_with(streams, |draw, logits| draw.sample(self.backend, logits))?)
    }

    fn render(&self, streams: &mut [(&mut Stream, usize)]) -> Result<Vec<Vec<f32>>, Fault> {
        let orders = streams.iter_mut().map(|(stream, samples)| {
            self.codec.feed(&mut stream.codec, &stream.codes, stream.end.is_some())?;
            Ok((&mut stream.codec, *samples))
        });
        Ok(self.codec.decode(&mut orders.collect::<Result<Vec<_>>>()?)?)
    }

    fn codes(&self, stream: &Stream, first: usize) -> Option<Codes> {
        let frames = &stream.codes.as_chunks::<FRAME_CODES>().0[first..];
        Some(Codes { codebooks: FRAME_CODES, values: frames.concat() })
    }
}
