//! Qwen3-TTS at 12.5 frames a second: CustomVoice, VoiceDesign and Base.

mod batch;
mod cloning;
mod codec;
mod coder;
mod config;
mod cost;
mod encoder;
mod files;
mod load;
mod manifest;
mod prompt;
mod speaker;
mod stream;
mod talker;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::{Context, Result};
use voxhall_engine::model::{Cost, End, Family, Fault, Options, Progress, Step};
use voxhall_engine::{Codes, ModelInfo, PoolUse, Sampling};
use voxhall_text::SpeakingTime;

use crate::autoregressive::{Budget, Paging};
use crate::coder::OnDemand;
use crate::nn::{Backend, FrameDecoder, Mark, Sampler};
use crate::noise::Noise;
use cloning::{Cloner, Example};
use config::{BOOKS, Kind};
use cost::Costs;
pub use load::write_small_checkpoint;
use prompt::{Cue, Framing, Prompt, Sound};
use stream::{Carry, Segment, Stream};
use talker::Talker;

pub(crate) const LOADER: crate::Loader = crate::Loader {
    recognises: |name| files::locate(name).is_some(),
    fetch: |name, _| files::fetch(&locate(name)?),
    load: |name, options| Ok(crate::coder::model(Qwen3::load(&locate(name)?, options)?)),
    embed: Some(|name, backend, clips| load::embed(&locate(name)?, backend, clips)),
};

/// A request's opening grows, a segment at a time, until it has this many frames: four seconds.
const OPENING_FRAMES: usize = 50;
/// An instruction can ask for slower speech and longer pauses than any text suggests.
const INSTRUCTED_SLOWNESS: f64 = 1.5;

fn locate(name: &str) -> Result<crate::files::Files> {
    files::locate(name).context("it is no longer there")
}

struct Qwen3 {
    info: ModelInfo,
    backend: Backend,
    framing: Framing,
    talker: Talker,
    codec: FrameDecoder,
    /// For callers who want a clip's codes.
    encoder: OnDemand<encoder::Encoder>,
    /// Only Base has one.
    cloner: Option<Cloner>,
    paging: Paging,
    samplers: [Sampler; 2],
    fixed_frames: Option<usize>,
    costs: Costs,
}

impl Qwen3 {
    fn frames_per_second(&self) -> f64 {
        f64::from(self.info.sample_rate) / self.info.frame as f64
    }

    fn segment(&self, text: &str, options: &Options) -> Result<Segment> {
        let (config, tokenizer) = (&self.framing.config, &self.framing.tokenizer);
        let cloning = self.cloner.as_ref().zip(options.reference.as_ref());
        let voice = cloning.map(|(cloner, reference)| cloner.voice(reference, tokenizer)).transpose()?;
        let preset = config.talker.speakers().nth(options.voice).filter(|_| voice.is_none());

        let name = options.language.map(|index| self.info.languages[index].name.to_lowercase());
        let dialect = preset
            .and_then(|(.., dialect)| dialect)
            .filter(|_| matches!(name.as_deref(), None | Some("chinese")));
        let instruction = options.instructions.as_deref().filter(|_| self.info.follows_instructions);
        let cue = Cue {
            text: tokenizer.encode(text)?,
            instruction: instruction.map_or(Ok(Vec::new()), |text| self.framing.instruction(text))?,
            language: dialect.or_else(|| config.talker.codec_language_id.get(&name?).copied()),
            speaker: voice
                .as_ref()
                .map(|_| Sound::Speaker)
                .or(preset.map(|(_, token, _)| Sound::Token(token))),
            is_text_first: options.text_first.unwrap_or(config.kind != Kind::Base),
        };
        // Any wait for the disk falls on the text thread, and a damaged row fails only this request.
        let transcript = voice.iter().flat_map(|voice| &voice.outline).map(|(text, _)| text);
        for tokens in [&cue.text, &cue.instruction].into_iter().chain(transcript) {
            self.talker.text_table.rows(tokens)?;
        }

        let seconds =
            SpeakingTime::of(text).longest * if instruction.is_some() { INSTRUCTED_SLOWNESS } else { 1.0 };
        let budget =
            Budget::new(seconds * self.frames_per_second(), self.fixed_frames, options.sampling.max_tokens);
        Ok(Segment { cue, voice, budget })
    }

    fn prompt(&self, segment: &Segment, carry: Option<&Carry>) -> Prompt {
        let opening = carry.and_then(|carry| carry.opening.as_deref());
        let example = opening.map(|opening| (&opening.text[..], opening.codes.len() / BOOKS));
        let outline = || segment.voice.as_ref()?.outline.as_ref().map(|(text, frames)| (&text[..], *frames));
        self.framing.prompt(&segment.cue, example.or_else(outline))
    }

    fn pages_for(&self, segment: &Segment, prompt: &Prompt) -> usize {
        self.paging.pages_for(prompt.rows.len() + segment.budget.frames)
    }

    /// The request's opening with this stream added, if it is still too short to hold the voice steady.
    fn opening_after(&self, stream: &Stream) -> Result<Option<Arc<Example>>> {
        let before = &stream.carry.opening;
        let is_enough = before.as_ref().is_some_and(|opening| opening.codes.len() >= OPENING_FRAMES * BOOKS);
        if stream.segment.cue.speaker.is_some() || is_enough || stream.end != Some(End::Stop) {
            return Ok(before.clone());
        }
        let (text, codes) =
            before.as_ref().map_or((&[][..], &[][..]), |opening| (&opening.text, &opening.codes));
        let (text, codes) = ([text, &stream.segment.cue.text].concat(), [codes, &stream.codes].concat());
        Ok(Some(Arc::new(Example { text, codes, codec: self.codec.save(&stream.codec)? })))
    }
}

impl Family for Qwen3 {
    type Segment = Segment;
    type Stream = Stream;
    type Carry = Carry;

    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn prepare(&self, text: &str, options: &Options) -> Result<Vec<Segment>, Fault> {
        Ok(vec![self.segment(text, options)?])
    }

    fn kv_use(&self) -> PoolUse {
        self.talker.pool.usage()
    }

    fn can_open(&self, segment: &Segment, carry: Option<&Carry>) -> bool {
        self.codec.has_room()
            && self.pages_for(segment, &self.prompt(segment, carry)) <= self.talker.pool.free_pages()
    }

    fn open(&self, mut segment: Segment, options: &Options, carry: Option<Carry>) -> Result<Stream, Fault> {
        let prompt = self.prompt(&segment, carry.as_ref());
        let pages = self.pages_for(&segment, &prompt);
        segment.budget = segment.budget.within(pages, prompt.rows.len(), 1)?;
        let carry = carry.unwrap_or(Carry { segments_done: 0, opening: None });
        // As in the makers' code, the predictor keeps its own settings, but greedy means greedy throughout.
        let mut for_predictor = Sampling::default();
        for_predictor.temperature = options.sampling.temperature.filter(|&temperature| temperature == 0.0);
        let codes = self.framing.config.talker.predictor.vocab_size;
        Ok(Stream {
            noise: Noise::new(options.seed).fork(carry.segments_done),
            segment,
            carry,
            sequence: self.paging.sequence(prompt.rows.len(), self.talker.pool.lease(pages)?),
            prompt,
            samplers: [self.samplers[0].with(&options.sampling), self.samplers[1].with(&for_predictor)],
            marks: [vec![Mark::Free; codes], vec![Mark::Barred]].concat(),
            codes: Vec::new(),
            end: None,
            codec: self.codec.open()?,
            rendered: 0,
        })
    }

    fn stop_at(&self, stream: &mut Stream, samples: usize) {
        stream.codes.truncate(samples.div_ceil(self.info.frame) * BOOKS);
        stream.end = Some(End::Stop);
    }

    fn close(&self, stream: Stream) -> Result<Carry, Fault> {
        Ok(Carry { segments_done: stream.carry.segments_done + 1, opening: self.opening_after(&stream)? })
    }

    fn progress(&self, stream: &Stream) -> Progress {
        Progress { ready: (stream.frames() - stream.rendered) * self.info.frame, end: stream.end }
    }

    fn cost(&self, stream: &Stream, step: Step) -> Cost {
        match step {
            Step::Render { samples } => self.costs.render(samples / self.info.frame),
            Step::Advance if stream.unlearnt_voice().is_some() => self.costs.lesson,
            Step::Advance => {
                self.costs.advance(stream.sequence.next_positions().len(), stream.sequence.draws_next())
            }
        }
    }

    fn cost_per_second(&self) -> Cost {
        self.costs.speech(self.frames_per_second())
    }

    fn advance(&self, streams: &mut [&mut Stream]) -> Result<(), Fault> {
        Ok(self.advance_with(streams, |draw, logits| draw.sample(self.backend, logits))?)
    }

    fn render(&self, streams: &mut [(&mut Stream, usize)]) -> Result<Vec<Vec<f32>>, Fault> {
        let orders = streams.iter_mut().map(|(stream, samples)| {
            let first = stream.rendered;
            stream.rendered += *samples / self.info.frame;
            (&mut stream.codec, &stream.codes[first * BOOKS..stream.rendered * BOOKS])
        });
        Ok(self.codec.decode(&mut orders.collect::<Vec<_>>())?)
    }

    fn codes(&self, stream: &Stream, first: usize) -> Option<Codes> {
        Some(Codes { codebooks: BOOKS, values: stream.codes[first * BOOKS..].to_vec() })
    }
}
