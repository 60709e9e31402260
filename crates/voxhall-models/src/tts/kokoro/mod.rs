//! Kokoro-82M: a StyleTTS 2 model that sounds natural, and still speaks several times faster than real time on a CPU.
//!
//! It normalises over the whole of an utterance, so none of one's audio is ready until all of it is.

mod blocks;
mod decoder;
mod decoder_steps;
mod excitation;
mod files;
mod generator;
mod plan;
mod prosody;
mod source;
mod symbols;
#[cfg(test)]
mod tests;
mod voices;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use voxhall_audio::ONSET;
use voxhall_engine::ModelInfo;
use voxhall_engine::model::{Cost, End, Family, Fault, Model, Options, Progress, Step};
use voxhall_nn::Precision;

use crate::cost::{copying_cost, pass_cost};
use crate::memory::Needs;
use crate::options::LoadOptions;
use crate::source::onnx::OnnxWeights;
use crate::tts::lines::{Alphabet, Line};
use plan::{Plan, Work};
use source::Source;
use symbols::Symbols;
use voices::Voices;

pub(crate) const LOADER: crate::source::Loader = crate::source::Loader {
    recognises: |name| files::locate(name).is_some(),
    fetch: |name, options| Ok(files::fetch(name, options)?.weights),
    load: |name, options| options.or_on_cpu(|options| Kokoro::load(name, options)).map(Model::new),
    describe: |name, options| {
        let (id, names) = files::id_and_voices(name, options)?;
        Ok(describe(id, names))
    },
    embed: None,
    runs_on_gpu: true,
};

const SAMPLE_RATE: u32 = 24_000;
/// The samples in a frame, which is the unit of durations.
const FRAME: usize = 600;
/// A sound is heard this many frames before its place among the durations, as the makers' timestamps have it too.
const EARLINESS: usize = 3;
/// The most silence that is kept at each end of an utterance, in samples. The engine adds the pauses between
/// sentences.
const LEAD: usize = FRAME;
const TAIL_AFTER_MARK: usize = 6 * FRAME;
const TAIL_IN_PHRASE: usize = FRAME;
/// With this many ids in the making, each of which takes up to a megabyte, other sentences wait. Their own length
/// does not count, or short ones could keep a long one out for ever.
const MOST_IDS: usize = 400;
/// Likewise for listeners who are playing. Others can reach twice [`MOST_IDS`], since a sentence may be as long.
const MOST_IDS_WITH_RESERVE: usize = 1000;

/// Nominal rates for cost estimates, which the engine scales to the hardware.
const CPU_MULTIPLY_ADDS_PER_SECOND: f64 = 250e9;
const IDS_PER_AUDIO_SECOND: usize = 18;
const FRAMES_PER_SECOND: usize = SAMPLE_RATE as usize / FRAME;

struct Kokoro {
    info: ModelInfo,
    symbols: Symbols,
    voices: Voices,
    /// Only on a GPU: the stages before the decoder, which the CPU's executor takes before a stream is opened.
    prelude: Option<Plan>,
    /// The other stages.
    plan: Plan,
    ids_in_making: Arc<AtomicUsize>,
}

#[derive(Clone)]
struct Segment {
    line: Line,
    ends_in_mark: bool,
    /// How far it has come through any prelude.
    draft: Option<Arc<Mutex<Work>>>,
}

enum Stream {
    Making { work: Box<Work>, segment: Segment, _share: Share },
    Made { audio: Vec<f32>, rendered: usize, words: Vec<Range<usize>> },
}

/// A stream's part of [`MOST_IDS`].
struct Share(Arc<AtomicUsize>, usize);

impl Drop for Share {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

impl Kokoro {
    fn load(name: &str, options: &LoadOptions) -> Result<Self> {
        ensure!(!options.random_weights && options.frames.is_none(), "Kokoro is measured on its own weights");
        let (found, backend) = (files::fetch(name, options)?, options.graphs_or_host());
        let (symbols, voices) = (Symbols::read(&found.vocabulary)?, Voices::read(&found.voices)?);
        let precision = match backend.gpu() {
            Some(_) => backend.precision(options.precision)?,
            None => options.precision.unwrap_or(Precision::Int8),
        };
        if backend.gpu().is_some() {
            // The file also holds the weights that stay on the CPU, and has all in 32 bits.
            let weights = usize::try_from(found.weights.metadata()?.len())?;
            Needs {
                weights,
                state: 0,
                graphs: decoder_steps::graph_bytes(precision),
                usual_kv: 0,
                kv: Some(0),
            }
            .fit(backend, options)?;
        }
        let source = Source { onnx: OnnxWeights::read(&found.weights)?, backend: backend.host(), precision };
        let mut plan = Plan::new(CPU_MULTIPLY_ADDS_PER_SECOND);
        prosody::plan(&mut plan, &source)?;
        let on_gpu = backend.gpu().map(|_| Plan::new(pass_cost(backend, 1, Precision::Bf16).own.recip()));
        let mut prelude = on_gpu.map(|on_gpu| std::mem::replace(&mut plan, on_gpu));
        prelude.iter_mut().for_each(decoder_steps::end_prelude);
        decoder_steps::plan(&mut plan, &Source { backend, ..source })?;

        let mut info = describe(found.id, voices.names().map(str::to_owned).collect());
        info.placement = crate::options::placement(backend);
        Ok(Self { info, symbols, voices, prelude, plan, ids_in_making: Arc::default() })
    }

    fn start(&self, ids: &[u32], options: &Options) -> Result<Work> {
        let alone = [(options.voice, 1.0)];
        let blend = if options.blend.is_empty() { &alone[..] } else { &options.blend };
        Work::new(ids.to_vec(), &self.voices.style(blend, ids.len()))
    }
}

fn describe(id: String, names: Vec<String>) -> ModelInfo {
    let mut info = ModelInfo::new(id, SAMPLE_RATE, FRAME);
    info.descriptions = names.iter().map(|name| voices::describe(name)).collect();
    info.default_voice = names.iter().position(|name| name == voices::DEFAULT).unwrap_or(0);
    info.voice_languages = names.iter().map(|name| symbols::listed_language(name)).collect();
    info.voice_regions = names.iter().map(|name| symbols::region(name)).collect();
    (info.voices, info.languages) = (names, symbols::languages());
    // Its own speed cannot make a sound shorter than a frame, so fast speech would come out too long.
    (info.times_words, info.changes_speed) = (true, false);
    (info.blends_voices, info.speaks_whole_segments, info.takes_vary) = (true, true, false);
    info
}

/// With the voices that its repository has.
pub(crate) fn describe_official() -> ModelInfo {
    describe(files::ID.to_owned(), files::VOICES.split(' ').map(str::to_owned).collect())
}

/// Trims the silence, and finds the words.
fn finish(work: &Work, mut audio: Vec<f32>, segment: &Segment) -> Stream {
    let is_loud = |sample: &f32| sample.abs() >= ONSET;
    let tail = if segment.ends_in_mark { TAIL_AFTER_MARK } else { TAIL_IN_PHRASE };
    let start = audio.iter().position(is_loud).unwrap_or(0).saturating_sub(LEAD) / FRAME * FRAME;
    let end =
        audio.iter().rposition(is_loud).map_or(audio.len(), |last| (last + tail).next_multiple_of(FRAME));
    audio.truncate(end);
    audio.drain(..start);
    let time = |id: usize| {
        let frame = work.durations[..id].iter().sum::<usize>().saturating_sub(EARLINESS);
        (frame * FRAME).saturating_sub(start).min(audio.len())
    };
    let words = segment.line.words.iter().map(|ids| time(ids.start)..time(ids.end)).collect();
    Stream::Made { audio, rendered: 0, words }
}

impl Family for Kokoro {
    type Segment = Segment;
    type Stream = Stream;
    type Carry = ();

    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn prepare(&self, text: &str, options: &Options) -> Result<Vec<Segment>, Fault> {
        let language = options.language.map(|index| self.info.languages[index].code.as_str());
        let reader = self.symbols.reader(&self.info.voices[options.voice], language)?;
        let segment = |line: Line| {
            let draft = self.prelude.as_ref().map(|_| self.start(&line.ids, options)).transpose()?;
            let draft = draft.map(|work| Arc::new(Mutex::new(work)));
            Ok(Segment { ends_in_mark: self.symbols.ends_in_mark(&line.ids), line, draft })
        };
        reader.lines(text, &options.phonetics, options.wants_words)?.into_iter().map(segment).collect()
    }

    fn encoding_cost(&self, segment: &Segment) -> Option<Cost> {
        let (prelude, work) = (self.prelude.as_ref()?, segment.draft.as_ref()?.lock());
        (!prelude.is_done(&work)).then(|| prelude.cost_of_next_step(&work))
    }

    fn encoding_backlog(&self, segment: &Segment) -> Cost {
        let Some((prelude, draft)) = self.prelude.as_ref().zip(segment.draft.as_ref()) else {
            return Cost::default();
        };
        prelude.cost_after_next_step(&draft.lock())
    }

    fn encode_reference(&self, segment: &Segment) -> Result<(), Fault> {
        let Some((prelude, draft)) = self.prelude.as_ref().zip(segment.draft.as_ref()) else { return Ok(()) };
        Ok(prelude.step(&mut draft.lock())?)
    }

    fn words_of(&self, segment: &Segment) -> Option<Range<usize>> {
        Some(segment.line.word_numbers())
    }

    fn word_times(&self, stream: &Stream) -> Option<Vec<Range<usize>>> {
        if let Stream::Made { words, .. } = stream { Some(words.clone()) } else { None }
    }

    fn can_open(&self, _: &Segment, _: Option<&()>) -> bool {
        self.ids_in_making.load(Ordering::Relaxed) < MOST_IDS
    }

    fn has_reserve(&self) -> bool {
        self.ids_in_making.load(Ordering::Relaxed) < MOST_IDS_WITH_RESERVE
    }

    fn open(&self, segment: Segment, options: &Options, _: Option<()>) -> Result<Stream, Fault> {
        let ids = &segment.line.ids;
        let mut work = Box::new(self.start(ids, options)?);
        if self.encoding_cost(&segment).is_some() {
            return Err("a sentence was opened before its prosody was known".into());
        }
        if let Some(draft) = &segment.draft {
            // The segment lasts as long as it is played, and must not keep megabytes of input for that long.
            *work = std::mem::replace(&mut *draft.lock(), *work).passed_on();
        }
        self.ids_in_making.fetch_add(ids.len(), Ordering::Relaxed);
        Ok(Stream::Making { work, _share: Share(self.ids_in_making.clone(), ids.len()), segment })
    }

    fn close(&self, _: Stream) -> Result<(), Fault> {
        Ok(())
    }

    fn progress(&self, stream: &Stream) -> Progress {
        match stream {
            Stream::Making { .. } => Progress { ready: 0, end: None },
            Stream::Made { audio, rendered, .. } => {
                Progress { ready: audio.len() - rendered, end: Some(End::Stop) }
            }
        }
    }

    fn cost(&self, stream: &Stream, step: Step) -> Cost {
        match (step, stream) {
            (Step::Advance, Stream::Making { work, .. }) => self.plan.cost_of_next_step(work),
            (Step::Advance, Stream::Made { .. }) => Cost::default(),
            (Step::Render { samples }, _) => copying_cost(samples),
        }
    }

    fn backlog(&self, stream: &Stream) -> Cost {
        let Stream::Making { work, .. } = stream else { return Cost::default() };
        self.plan.cost_after_next_step(work)
    }

    fn cost_of_segment(&self, segment: &Segment) -> Option<Cost> {
        let ids = segment.line.ids.len();
        Some(self.plan.cost_of_all(ids, plan::usual_frames(ids)))
    }

    fn cost_per_second(&self) -> Cost {
        self.plan.cost_of_all(IDS_PER_AUDIO_SECOND, FRAMES_PER_SECOND)
    }

    fn encoding_cost_per_second(&self) -> Cost {
        let cost = |prelude: &Plan| prelude.cost_of_all(IDS_PER_AUDIO_SECOND, FRAMES_PER_SECOND);
        self.prelude.as_ref().map(cost).unwrap_or_default()
    }

    fn advance(&self, streams: &mut [&mut Stream]) -> Result<(), Fault> {
        for stream in streams {
            if let Stream::Making { work, segment, .. } = stream
                && let Some(audio) = self.plan.speak(work)?
            {
                **stream = finish(work, audio, segment);
            }
        }
        Ok(())
    }

    fn render(&self, streams: &mut [(&mut Stream, usize)]) -> Result<Vec<Vec<f32>>, Fault> {
        let next = |(stream, samples): &mut (&mut Stream, usize)| {
            let Stream::Made { audio, rendered, .. } = stream else { return Vec::new() };
            *rendered += *samples;
            audio[*rendered - *samples..*rendered].iter().map(|sample| sample.clamp(-1.0, 1.0)).collect()
        };
        Ok(streams.iter_mut().map(next).collect())
    }
}
