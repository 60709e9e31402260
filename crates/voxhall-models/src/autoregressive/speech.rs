//! Speech from a token model and its codec, a segment at a time.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use voxhall_engine::model::{Cost, End, Family, Fault, Model, Options, Progress, Step};
use voxhall_engine::{Codes, Error, ModelInfo, PoolUse};
use voxhall_nn::Noise;
use voxhall_nn::conv_stream::{CodecDecoder, CodecStream};
use voxhall_nn::ops::Teacher;
use voxhall_text::SpeakingTime;

use super::text::TextRows;
use super::voice::{PRIMING_FRAMES, VoiceCache};
use super::{Backbone, Prompt, Sequence, SpeechFamily, Spoken, Voice};
use crate::codec::Codec;
use crate::cost::{copying_cost, times, unshared};
use crate::options::{LoadOptions, placement};

/// An instruction can ask for slower speech and longer pauses than any text suggests.
const INSTRUCTED_SLOWNESS: f64 = 1.5;
/// A listener's chunks soon grow to this many frames.
const FRAMES_PER_RENDER: f64 = 4.0;
/// Once a stream has given this much audio, it can afford to have each frame decoded a step late.
const SETTLED_SECONDS: f64 = 1.0;

pub(crate) struct SpeechDriver<F: SpeechFamily> {
    pub info: ModelInfo,
    pub backbone: Backbone<F>,
    pub codec: Arc<Codec<F::Encoder>>,
    voices: VoiceCache,
    pub fixed_frames: Option<usize>,
    opening_silences: Vec<Duration>,
}

pub(crate) struct Segment<F: SpeechFamily> {
    pub script: F::Script,
    pub voice: Option<Arc<Voice>>,
    /// The most frames, and what reaching that many means.
    pub limit: (usize, End),
    text: TextRows,
}

#[derive(Clone, Default)]
pub(crate) struct Carry<Opening> {
    segments_done: u64,
    pub opening: Opening,
    text: TextRows,
}

pub(crate) struct Stream<F: SpeechFamily> {
    pub segment: Segment<F>,
    carry: Carry<F::Opening>,
    pub sequence: Sequence,
    codec: CodecStream,
    /// That the codec has been given.
    frames_fed: usize,
    samples_rendered: usize,
    /// The samples at its start that are silenced, for a benchmark.
    silence: usize,
}

impl<F: SpeechFamily> SpeechDriver<F> {
    /// `info` needs only what is the family's own. The cache keeps so many `voices`.
    pub fn new(
        mut info: ModelInfo,
        backbone: Backbone<F>,
        codec: Arc<Codec<F::Encoder>>,
        voices: NonZeroUsize,
        options: &LoadOptions,
    ) -> Result<Self> {
        info.sample_rate = codec.info.sample_rate;
        info.frame = codec.decoder.graph.rate();
        info.ready_together = codec.info.frame;
        info.placement = placement(backbone.backend);
        info.samples_tokens = true;
        info.changes_speed = false;
        info.may_stop_early = options.frames.is_none();
        if info.clones {
            codec.encoder.preload()?;
        }
        Ok(Self {
            info,
            backbone,
            codec,
            voices: VoiceCache::new(voices),
            fixed_frames: options.frames,
            opening_silences: options.opening_silences.clone(),
        })
    }

    pub fn into_model(self) -> Model {
        let codec = self.codec.clone().into_worker();
        Model::new(self).with_codec(codec)
    }

    /// With a teacher, it takes that one's picks.
    pub fn advance_with(&self, streams: &mut [&mut Stream<F>], teacher: Option<&mut Teacher>) -> Result<()> {
        let (mut sequences, mut overlapped) = (Vec::new(), Vec::new());
        let decodes = streams.iter().any(|stream| self.overlaps(stream) && self.is_decoding_due(stream));
        for stream in streams.iter_mut() {
            let overlaps = decodes && self.overlaps(stream);
            let Stream { sequence, codec, .. } = &mut **stream;
            if sequence
                .prompt
                .continues
                .as_ref()
                .map_or(Ok(true), |voice| voice.prime(&self.codec.decoder, codec))?
            {
                sequence.prompt.continues = None;
                sequences.push(sequence);
            }
            overlapped.extend(overlaps.then_some(codec));
        }
        self.codec.decoder.decode_during(overlapped, || self.backbone.advance(&mut sequences, teacher))?;
        for stream in streams {
            let codes = self.codes_from(stream, stream.frames_fed);
            let is_last = stream.end().is_some();
            self.codec.decoder.feed(&mut stream.codec, &codes, is_last);
            stream.frames_fed = stream.frames();
        }
        Ok(())
    }

    /// Whether a stream's frames are decoded during a step after their own, which a GPU can run at the same time.
    fn overlaps(&self, stream: &Stream<F>) -> bool {
        let is_settled = stream.samples_rendered as f64 >= SETTLED_SECONDS * f64::from(self.info.sample_rate);
        self.codec.decoder.can_overlap(&stream.codec) && is_settled && stream.end().is_none()
    }

    /// Where a frame takes several steps, it waits until the next is nearly made. One pass of the codec then serves
    /// every stream, however far out of phase they are.
    fn is_decoding_due(&self, Stream { sequence, codec, .. }: &Stream<F>) -> bool {
        let decoder = &self.codec.decoder;
        (sequence.drawn().len() + 1).is_multiple_of(F::FRAME_ROWS)
            && decoder.ready(codec) > decoder.decoded(codec)
    }

    /// Of whole frames.
    fn codes_from(&self, stream: &Stream<F>, first: usize) -> Vec<u32> {
        let rows = stream.sequence.drawn().take(stream.frames() * F::FRAME_ROWS).skip(first * F::FRAME_ROWS);
        rows.flat_map(|row| self.backbone.network.codes(row)).collect()
    }

    fn frames_per_second(&self) -> f64 {
        f64::from(self.codec.info.sample_rate) / self.codec.info.frame as f64
    }

    /// From what the text could take, a benchmark's fixed length, and the caller's limit.
    fn limit(&self, text: &str, options: &Options) -> (usize, End) {
        let is_instructed = self.info.follows_instructions && options.instructions.is_some();
        let seconds = SpeakingTime::of(text).longest * if is_instructed { INSTRUCTED_SLOWNESS } else { 1.0 };
        let plausible = (seconds * self.frames_per_second()).ceil() as usize;
        match (self.fixed_frames, options.sampling.max_tokens) {
            (fixed, Some(most @ 1..)) if most <= fixed.unwrap_or(plausible) => (most, End::Limit),
            (Some(frames), _) => (frames, End::Stop),
            (None, _) => (plausible, End::Runaway),
        }
    }

    /// A segment's prompt, and the positions that it leases.
    fn plan(&self, segment: &Segment<F>, opening: Option<&F::Opening>) -> Result<(Prompt, usize)> {
        let none = F::Opening::default();
        let prompt = self.backbone.network.prompt(
            &segment.script,
            segment.voice.as_ref(),
            opening.unwrap_or(&none),
        )?;
        let positions = prompt.rows.len() / self.backbone.width() + segment.limit.0 * F::FRAME_ROWS;
        Ok((prompt, positions.min(self.backbone.most_positions)))
    }
}

impl<F: SpeechFamily> Stream<F> {
    pub fn frames(&self) -> usize {
        self.sequence.drawn().len() / F::FRAME_ROWS
    }

    pub fn end(&self) -> Option<End> {
        let (most, end) = self.segment.limit;
        self.sequence.has_stopped.then_some(End::Stop).or((self.frames() >= most).then_some(end))
    }
}

impl<F: SpeechFamily> Family for SpeechDriver<F> {
    type Segment = Segment<F>;
    type Stream = Stream<F>;
    type Carry = Carry<F::Opening>;

    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn prepare(&self, text: &str, options: &Options) -> Result<Vec<Segment<F>>, Fault> {
        let family = &self.backbone.network;
        let reference = options.reference.as_ref().filter(|_| self.info.clones);
        let voice = reference
            .map(|reference| self.voices.get(reference, &self.codec, |clips| family.draft_voice(clips)));
        let voice = voice.transpose()?;
        let script = family.script(&self.info, text, options)?;
        // Any wait for the disk falls on the text thread, and a damaged row fails only this request.
        let prompt = family.prompt(&script, voice.as_ref(), &F::Opening::default())?;
        let rows = self.backbone.text.read(prompt.text_tokens(self.backbone.width()), &[])?;
        Ok(vec![Segment { script, voice, limit: self.limit(text, options), text: rows }])
    }

    fn encoding_cost(&self, segment: &Segment<F>) -> Option<Cost> {
        segment.voice.as_ref().filter(|voice| voice.is_waiting()).map(|_| unshared(self.codec.encode_cost))
    }

    fn encode_reference(&self, _: &Segment<F>) -> Result<(), Fault> {
        self.voices.step();
        Ok(())
    }

    fn kv_use(&self) -> PoolUse {
        self.backbone.kv_use()
    }

    fn can_open(&self, segment: &Segment<F>, carry: Option<&Self::Carry>) -> bool {
        // A fault is left for `open` to report.
        let positions =
            self.plan(segment, carry.map(|carry| &carry.opening)).map_or(0, |(_, positions)| positions);
        self.codec.decoder.has_room() && self.backbone.has_room(positions)
    }

    fn open(
        &self,
        mut segment: Segment<F>,
        options: &Options,
        carry: Option<Self::Carry>,
    ) -> Result<Stream<F>, Fault> {
        segment.voice.iter().try_for_each(|voice| voice.check())?;
        let carry = carry.unwrap_or_default();
        let (prompt, positions) = self.plan(&segment, Some(&carry.opening))?;
        let noise = Noise::new(options.seed).fork(carry.segments_done);
        let mut sequence = Sequence::new(prompt, self.backbone.width(), options.sampling, noise);
        match positions.saturating_sub(sequence.prompt_len) / F::FRAME_ROWS {
            0 => {
                let room = positions.saturating_sub(F::FRAME_ROWS);
                let len = sequence.prompt_len;
                let message =
                    format!("the prompt has {len} positions, and --kv-memory leaves room for {room}");
                return Err(Error::invalid("input", message).into());
            }
            frames if frames < segment.limit.0 => segment.limit = (frames, End::Limit),
            _ => {}
        }
        sequence.may_stop = self.fixed_frames.is_none();
        sequence.text = self
            .backbone
            .text
            .read(sequence.prompt.text_tokens(sequence.width), &[&segment.text, &carry.text])?;
        self.backbone.admit(&mut sequence, positions)?;
        // A temperature of 0 removes all randomness, so the codec's noise is then the same for every seed.
        let codec =
            self.codec.decoder.open(if sequence.is_greedy() { Noise::new(0) } else { noise.fork(1) })?;
        let silence = (options.seed as usize).checked_rem(self.opening_silences.len()).map_or(0, |choice| {
            (self.opening_silences[choice].as_secs_f64() * f64::from(self.info.sample_rate)) as usize
        });
        Ok(Stream { segment, carry, sequence, codec, frames_fed: 0, samples_rendered: 0, silence })
    }

    fn stop_at(&self, Stream { sequence, .. }: &mut Stream<F>, samples: usize) {
        let rows = sequence.prompt_len + samples.div_ceil(self.codec.info.frame) * F::FRAME_ROWS;
        sequence.prompt.rows.truncate(rows * sequence.width);
        sequence.has_stopped = true;
    }

    fn close(&self, stream: Stream<F>) -> Result<Self::Carry, Fault> {
        let spoken = Spoken {
            sequence: &stream.sequence,
            codes: self.codes_from(&stream, 0),
            is_whole: stream.end() == Some(End::Stop),
            codec_state: &|| self.codec.decoder.save(&stream.codec),
        };
        let mut opening = stream.carry.opening;
        self.backbone.network.extend_opening(&mut opening, stream.segment.script, spoken)?;
        Ok(Carry { segments_done: stream.carry.segments_done + 1, opening, text: stream.sequence.text })
    }

    fn progress(&self, stream: &Stream<F>) -> Progress {
        let ready = if self.overlaps(stream) { CodecDecoder::decoded } else { CodecDecoder::ready };
        Progress { ready: ready(&self.codec.decoder, &stream.codec), end: stream.end() }
    }

    fn cost(&self, stream: &Stream<F>, step: Step) -> Cost {
        match step {
            Step::Render { samples } if self.overlaps(stream) => copying_cost(samples),
            Step::Render { samples } => {
                let left = samples.saturating_sub(self.codec.decoder.decoded(&stream.codec));
                let copying = copying_cost(samples);
                let decoding = times(self.codec.decode_cost, left as f64 / self.codec.info.frame as f64);
                if left == 0 { copying } else { Cost { own: decoding.own + copying.own, ..decoding } }
            }
            Step::Advance
                if stream.sequence.prompt.continues.as_ref().is_some_and(|voice| !voice.is_primed()) =>
            {
                unshared(times(self.codec.decode_cost, PRIMING_FRAMES as f64))
            }
            Step::Advance => {
                let cost = self.backbone.cost(Some(&stream.sequence));
                let frames = if self.overlaps(stream) { (F::FRAME_ROWS as f64).recip() } else { 0.0 };
                Cost { own: cost.own + frames * self.codec.decode_cost.own, ..cost }
            }
        }
    }

    fn cost_per_second(&self) -> Cost {
        let (row, frame) = (self.backbone.cost(None), self.codec.decode_cost);
        let rows = F::FRAME_ROWS as f64;
        Cost {
            shared: self.frames_per_second() * (rows * row.shared + frame.shared / FRAMES_PER_RENDER),
            own: self.frames_per_second() * (rows * row.own + frame.own),
        }
    }

    fn advance(&self, streams: &mut [&mut Stream<F>]) -> Result<(), Fault> {
        Ok(self.advance_with(streams, None)?)
    }

    fn render(&self, streams: &mut [(&mut Stream<F>, usize)]) -> Result<Vec<Vec<f32>>, Fault> {
        let orders = streams.iter_mut().map(|(stream, samples)| (&mut stream.codec, *samples));
        let mut chunks = self.codec.decoder.decode(&mut orders.collect::<Vec<_>>())?;
        for ((stream, _), chunk) in streams.iter_mut().zip(&mut chunks) {
            let silenced = stream.silence.saturating_sub(stream.samples_rendered).min(chunk.len());
            chunk[..silenced].fill(0.0);
            stream.samples_rendered += chunk.len();
        }
        Ok(chunks)
    }

    fn codes(&self, stream: &Stream<F>, first: usize) -> Option<Codes> {
        Some(Codes { codebooks: self.codec.info.codebooks.len(), values: self.codes_from(stream, first) })
    }
}

// Deriving it would ask the family itself to be `Clone`.
impl<F: SpeechFamily> Clone for Segment<F> {
    fn clone(&self) -> Self {
        Self {
            script: self.script.clone(),
            voice: self.voice.clone(),
            limit: self.limit,
            text: self.text.clone(),
        }
    }
}
