//! Speech from 1.5 or S2, a segment at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use candle_core::Tensor;
use voxhall_engine::model::{Cost, End, Family, Fault, Options, Progress, Step};
use voxhall_engine::{Codes, ModelInfo, PoolUse};
use voxhall_text::SpeakingTime;

use super::cloning::{Cloner, Voice};
use super::codec::{Codec, FRAME, RATE};
use super::load::Loaded;
use super::prompt::{Generation, Rows, mark, speakers};
use super::take::{Choice, Take};
use super::talker::Talker;
use crate::LoadOptions;
use crate::autoregressive::Budget;
use crate::coder::Coder;
use crate::nn::decoder::{PAGE, PrefixKey};
use crate::nn::{Draw, FrameStream};
use crate::noise::Noise;

const FRAMES_PER_SECOND: f64 = RATE as f64 / FRAME as f64;
/// A request's opening grows until each speaker who has no clip has this many frames in it: four seconds.
const OPENING_FRAMES: usize = 86;
/// It stops growing at one part in this many of the model's context.
const OPENING_SHARE: usize = 8;
/// A voice's clips may fill this share of the model's context.
const VOICE_SHARE: f64 = 0.5;
/// A listener's chunks soon grow to this many frames.
const FRAMES_PER_RENDER: f64 = 4.0;

pub(super) struct Fish {
    pub info: ModelInfo,
    pub talker: Talker,
    pub codec: Arc<Codec>,
    cloner: Cloner,
    /// Starts the prompt where there is no voice.
    preamble: Rows,
    context: usize,
    fixed_frames: Option<usize>,
}

#[derive(Clone)]
pub(super) struct Segment {
    text: String,
    /// The rows that ask for it.
    request: Rows,
    voice: Option<Arc<Voice>>,
    budget: Budget,
}

/// What a request's next segment inherits.
#[derive(Clone, Default)]
pub(super) struct Carry {
    segments_done: u64,
    /// Each segment would make up anew any speaker that no clip holds. So later ones follow these exchanges.
    opening: Rows,
    /// For each speaker in the opening.
    opening_frames: BTreeMap<usize, usize>,
    /// Who was speaking last, if S2's marks have said.
    speaker: Option<usize>,
}

pub(super) struct Stream {
    segment: Segment,
    carry: Carry,
    /// It has no rows until the voice has been learnt.
    pub take: Take,
    state: FrameStream,
    /// In frames.
    rendered: usize,
}

impl Fish {
    pub fn new(Loaded { id, talker, codec, context }: Loaded, options: &LoadOptions) -> Result<Self> {
        let mut info = ModelInfo::new(id, RATE, FRAME);
        (info.samples_tokens, info.changes_speed, info.clones, info.takes_chunks) = (true, false, true, true);
        (info.voices, info.may_stop_early) = (Vec::new(), options.frames.is_none());
        info.usual_languages =
            &["en", "zh", "ja", "de", "fr", "es", "ko", "ar", "ru", "nl", "it", "pl", "pt"];
        info.placement = talker.backend.placement();
        info.needs_transcripts = true;
        info.longest_reference = (VOICE_SHARE * context as f64 / FRAMES_PER_SECOND).floor();
        if talker.framing.generation == Generation::S2 {
            info.tags = voxhall_engine::Tags::Bracketed;
        }
        let preamble = talker.framing.preamble(&[])?;
        Ok(Self {
            info,
            talker,
            codec,
            cloner: Cloner::new(),
            preamble,
            context,
            fixed_frames: options.frames,
        })
    }

    fn speakers<'a>(&self, text: &'a str) -> impl Iterator<Item = usize> + 'a {
        speakers(if self.talker.framing.generation == Generation::S2 { text } else { "" })
    }

    /// A turn that is cut between segments keeps its speaker.
    fn resume(&self, mut segment: Segment, carry: Option<&Carry>) -> Result<Segment> {
        let is_marked =
            self.speakers(&segment.text).next().is_some_and(|first| segment.text.starts_with(&mark(first)));
        if let Some(speaker) = carry.and_then(|carry| carry.speaker).filter(|_| !is_marked) {
            segment.text.insert_str(0, &mark(speaker));
            segment.request = self.talker.framing.request(&segment.text)?;
        }
        Ok(segment)
    }

    /// The positions in a segment's prompt, and the pages that it leases.
    fn room_for(&self, segment: &Segment, carry: Option<&Carry>) -> (usize, usize) {
        let width = self.talker.framing.width();
        let start = segment.voice.as_ref().map_or(self.preamble.len() / width, |voice| voice.len);
        let prompt = start + (carry.map_or(0, |carry| carry.opening.len()) + segment.request.len()) / width;
        (
            prompt,
            self.talker.paging.pages_for((prompt + segment.budget.frames).min(self.context / PAGE * PAGE)),
        )
    }

    pub fn advance_with(
        &self,
        streams: &mut [&mut Stream],
        choose: impl FnMut(Choice, &Draw, &Tensor) -> Result<Tensor>,
    ) -> Result<()> {
        let mut takes = Vec::new();
        for stream in streams {
            if let Some(voice) = stream.unlearnt_voice() {
                self.cloner.study(voice, &self.talker.framing, &self.codec)?;
                continue;
            }
            let Stream { segment, carry, take, .. } = stream;
            if take.rows.is_empty() {
                let start =
                    segment.voice.as_ref().and_then(|voice| voice.rows.get()).unwrap_or(&self.preamble);
                take.rows = [&start[..], &carry.opening].concat();
                take.sequence.keys = PrefixKey::of_rows(&take.rows, take.width);
                self.talker.paging.reuse(&mut take.sequence);
                take.rows.extend(&segment.request);
            }
            takes.push(take);
        }
        self.talker.advance(&mut takes, choose)
    }

    /// S2 can draw more codes than its later books have, and its codec takes those for the last.
    fn codes_of(&self, stream: &Stream, first: usize, count: usize) -> Vec<u32> {
        let frames = stream.take.drawn().skip(first).take(count);
        frames
            .flat_map(|row| {
                row[1..].iter().zip(&self.codec.books).map(|(&code, &len)| code.min(len as u32 - 1))
            })
            .collect()
    }
}

impl Stream {
    pub fn unlearnt_voice(&self) -> Option<&Arc<Voice>> {
        self.segment.voice.as_ref().filter(|voice| voice.rows.get().is_none())
    }

    pub fn end(&self) -> Option<End> {
        let Budget { frames, end } = self.segment.budget;
        self.take.has_stopped.then_some(End::Stop).or((self.take.drawn().len() >= frames).then_some(end))
    }
}

impl Family for Fish {
    type Segment = Segment;
    type Stream = Stream;
    type Carry = Carry;

    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn prepare(&self, text: &str, options: &Options) -> Result<Vec<Segment>, Fault> {
        let (framing, reference) = (&self.talker.framing, options.reference.as_ref());
        let voice =
            reference.map(|reference| self.cloner.voice(reference, framing, &self.codec)).transpose()?;
        let request = framing.request(text)?;
        // Any wait for the disk falls on the text thread, and a damaged row fails only this request.
        self.talker.text_rows(&request)?;
        let plausible = SpeakingTime::of(text).longest * FRAMES_PER_SECOND;
        let budget = Budget::new(plausible, self.fixed_frames, options.sampling.max_tokens);
        Ok(vec![Segment { text: text.to_owned(), request, voice, budget }])
    }

    fn kv_use(&self) -> PoolUse {
        self.talker.pool.usage()
    }

    fn can_open(&self, segment: &Segment, carry: Option<&Carry>) -> bool {
        // A fault is left for `open` to report.
        let pages = self.resume(segment.clone(), carry).map_or(0, |segment| self.room_for(&segment, carry).1);
        self.codec.decoder.has_room() && pages <= self.talker.pool.free_pages()
    }

    fn open(&self, segment: Segment, options: &Options, carry: Option<Carry>) -> Result<Stream, Fault> {
        let mut segment = self.resume(segment, carry.as_ref())?;
        let ((prompt_len, pages), carry) =
            (self.room_for(&segment, carry.as_ref()), carry.unwrap_or_default());
        segment.budget = segment.budget.within(pages, prompt_len, 1)?;
        let mut take =
            Take::new(&self.talker, &options.sampling, Noise::new(options.seed).fork(carry.segments_done));
        (take.sequence.prompt_len, take.may_stop) = (prompt_len, self.fixed_frames.is_none());
        take.sequence.pages = self.talker.pool.lease(pages)?;
        Ok(Stream { segment, carry, take, state: self.codec.decoder.open()?, rendered: 0 })
    }

    fn stop_at(&self, Stream { take, .. }: &mut Stream, samples: usize) {
        take.rows.truncate((take.sequence.prompt_len + samples.div_ceil(FRAME)) * take.width);
        take.has_stopped = true;
    }

    fn close(&self, stream: Stream) -> Result<Carry, Fault> {
        let (is_whole, Stream { segment, mut carry, take, .. }) = (stream.end() == Some(End::Stop), stream);
        let is_cloned =
            |speaker| segment.voice.as_ref().is_some_and(|voice| voice.speakers.contains(&speaker));
        let lacks =
            |speaker| !is_cloned(speaker) && carry.opening_frames.get(&speaker) < Some(&OPENING_FRAMES);
        let speakers: BTreeSet<_> = self.speakers(&segment.text).collect();
        let is_wanted = match speakers.is_empty() {
            true => segment.voice.is_none() && lacks(0),
            false => speakers.iter().copied().any(lacks),
        };
        if is_whole && is_wanted && carry.opening.len() / take.width < self.context / OPENING_SHARE {
            carry.opening.extend(segment.request.iter().chain(take.drawn().flatten()));
            self.talker.framing.finish(&mut carry.opening)?;
            for &speaker in speakers.iter().chain(speakers.is_empty().then_some(&0)) {
                *carry.opening_frames.entry(speaker).or_default() +=
                    take.drawn().len() / speakers.len().max(1);
            }
        }
        let speaker = self.speakers(&segment.text).last();
        Ok(Carry { segments_done: carry.segments_done + 1, speaker, ..carry })
    }

    fn progress(&self, stream: &Stream) -> Progress {
        Progress { ready: (stream.take.drawn().len() - stream.rendered) * FRAME, end: stream.end() }
    }

    fn cost(&self, stream: &Stream, step: Step) -> Cost {
        match step {
            Step::Render { samples } => {
                let cost = self.codec.decode_cost();
                Cost { own: (samples / FRAME) as f64 * cost.own, ..cost }
            }
            Step::Advance if stream.unlearnt_voice().is_some() => {
                let Cost { shared, own } = self.codec.listening_cost();
                Cost { shared: 0.0, own: shared + own }
            }
            Step::Advance => self
                .talker
                .cost(stream.take.sequence.next_positions().len(), stream.take.sequence.draws_next()),
        }
    }

    fn cost_per_second(&self) -> Cost {
        let (advance, render) = (self.talker.cost(1, true), self.codec.decode_cost());
        Cost {
            shared: FRAMES_PER_SECOND * (advance.shared + render.shared / FRAMES_PER_RENDER),
            own: FRAMES_PER_SECOND * (advance.own + render.own),
        }
    }

    fn advance(&self, streams: &mut [&mut Stream]) -> Result<(), Fault> {
        Ok(self.advance_with(streams, |_, draw, logits| draw.sample(self.talker.backend, logits))?)
    }

    fn render(&self, streams: &mut [(&mut Stream, usize)]) -> Result<Vec<Vec<f32>>, Fault> {
        let next = |(stream, samples): &(&mut Stream, usize)| {
            self.codes_of(stream, stream.rendered, samples / FRAME)
        };
        let codes: Vec<_> = streams.iter().map(next).collect();
        let orders = streams.iter_mut().zip(&codes).map(|((stream, samples), codes)| {
            stream.rendered += *samples / FRAME;
            (&mut stream.state, &codes[..])
        });
        Ok(self.codec.decoder.decode(&mut orders.collect::<Vec<_>>())?)
    }

    fn codes(&self, stream: &Stream, first: usize) -> Option<Codes> {
        Some(Codes { codebooks: self.codec.books.len(), values: self.codes_of(stream, first, usize::MAX) })
    }
}
