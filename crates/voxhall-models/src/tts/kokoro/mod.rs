//! Kokoro-82M: a StyleTTS 2 model that sounds natural, and still speaks several times faster than real time on a CPU.
//!
//! It normalises over the whole of an utterance, so a listener is given a draft of its start while it is made.

mod albert;
mod blocks;
mod curves;
mod decoder;
mod decoder_steps;
mod drafts;
mod excitation;
mod files;
mod generator;
mod plan;
mod prosody;
mod source;
mod symbols;
#[cfg(test)]
mod tests;
mod track;
mod voices;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use voxhall_engine::ModelInfo;
use voxhall_engine::model::{Cost, End, Family, Fault, Model, Options, Progress, Step};
use voxhall_nn::Precision;

use crate::cost::{copying_cost, pass_cost};
use crate::memory::Needs;
use crate::options::LoadOptions;
use crate::source::onnx::OnnxWeights;
use crate::tts::lines::{Alphabet, Line};
use drafts::{CALIBRATION, Calibrations, Drafts, Outlook};
use plan::{Plan, Work};
use source::Source;
use symbols::Symbols;
use track::Track;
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
/// The most silence that is kept after an utterance, in samples. The engine adds the pauses between sentences.
const TAIL_AFTER_MARK: usize = 6 * FRAME;
const TAIL_IN_PHRASE: usize = FRAME;
/// In frames. The last sound's duration takes in the silence after it, and words are timed before that is heard.
const LONGEST_LAST_SOUND: usize = 6;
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
    /// Only with a GPU: the stages before the decoder, which the CPU's executor takes before a stream is opened.
    prelude: Option<Plan>,
    /// The other stages.
    plan: Plan,
    calibrations: Calibrations,
    ids_in_making: Arc<AtomicUsize>,
}

#[derive(Clone)]
struct Segment {
    line: Line,
    ends_in_mark: bool,
    /// How far it has come through any prelude.
    prelude: Option<Arc<Mutex<Work>>>,
}

struct Stream {
    making: Option<Box<Making>>,
    track: Track,
    /// In samples of the untrimmed utterance, once its durations are known.
    words: Vec<Range<usize>>,
}

struct Making {
    work: Work,
    /// Until they have all been made.
    drafts: Option<Drafts>,
    segment: Segment,
    _share: Share,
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
        ensure!(
            !options.random_weights && options.frames.is_none(),
            "Kokoro cannot take --random-weights, --frames or --against-cpu"
        );
        let (found, backend) = (files::fetch(name, options)?, options.graphs_or_host());
        let (symbols, voices) = (Symbols::read(&found.vocabulary)?, Voices::read(&found.voices)?);
        let precision = match backend.gpu() {
            Some(_) => backend.precision(options.precision)?,
            None => options.precision.unwrap_or(Precision::Int8),
        };
        if backend.gpu().is_some() {
            // The file also holds the weights that stay on the CPU, and has all in 32 bits. That covers the
            // prosody's small graphs.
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
        let source = Source { onnx: &OnnxWeights::read(&found.weights)?, backend, precision };
        let mut plan = Plan::new(CPU_MULTIPLY_ADDS_PER_SECOND);
        prosody::plan(&mut plan, &source)?;
        let on_gpu = backend.gpu().map(|_| Plan::new(pass_cost(backend, 1, Precision::Bf16).own.recip()));
        let mut prelude = on_gpu.map(|on_gpu| std::mem::replace(&mut plan, on_gpu));
        prelude.iter_mut().for_each(decoder_steps::end_prelude);
        decoder_steps::plan(&mut plan, &source)?;

        let mut info = describe(found.id, voices.names().map(str::to_owned).collect());
        info.placement = crate::options::placement(backend);
        Ok(Self {
            info,
            symbols,
            voices,
            prelude,
            plan,
            calibrations: Calibrations::new(),
            ids_in_making: Arc::default(),
        })
    }

    fn start(&self, ids: &[u32], options: &Options) -> Result<Work> {
        Work::new(ids.to_vec(), &self.voices.style(&blend_of(options), ids.len()))
    }

    fn outlook(&self, making: &Making) -> Option<Outlook> {
        making.drafts.as_ref()?.outlook(&self.plan, &making.work)
    }

    /// In multiply-adds.
    fn next_step(&self, Making { work, drafts, .. }: &Making) -> usize {
        let draft = drafts.as_ref().and_then(|drafts| drafts.position(&self.plan, work));
        self.plan.next_step(draft.unwrap_or_else(|| work.position())).1
    }

    fn step(&self, Stream { making: slot, track, words }: &mut Stream) -> Result<()> {
        let Some(Making { work, drafts, segment, .. }) = slot.as_deref_mut() else { return Ok(()) };
        let mut whole = None;
        match drafts.as_mut().filter(|_| self.plan.is_at_generator(work)) {
            Some(drafts) => drafts.step(&self.plan, work, track)?,
            None => whole = self.plan.speak(work)?,
        }
        drafts.take_if(|drafts| drafts.are_done(work));
        if work.durations.is_empty() {
            return Ok(());
        }
        let place = |id: usize| work.durations[..id].iter().sum::<usize>().saturating_sub(EARLINESS) * FRAME;
        let last = self.symbols.last_sound(&segment.line.ids);
        let end = place(last + 1).min(place(last) + LONGEST_LAST_SOUND * FRAME);
        if words.is_empty() {
            let span = |ids: &Range<usize>| place(ids.start).min(end)..place(ids.end).min(end);
            *words = segment.line.words.iter().map(span).collect();
        }
        if let Some(audio) = whole {
            track.add_whole(&audio, end, if segment.ends_in_mark { TAIL_AFTER_MARK } else { TAIL_IN_PHRASE });
            *slot = None;
        }
        Ok(())
    }
}

fn blend_of(options: &Options) -> Vec<(usize, f32)> {
    if options.blend.is_empty() { vec![(options.voice, 1.0)] } else { options.blend.clone() }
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
            let work = self.prelude.as_ref().map(|_| self.start(&line.ids, options)).transpose()?;
            let prelude = work.map(|work| Arc::new(Mutex::new(work)));
            Ok(Segment { ends_in_mark: self.symbols.ends_in_mark(&line.ids), line, prelude })
        };
        reader.lines(text, &options.phonetics, options.wants_words)?.into_iter().map(segment).collect()
    }

    fn encoding_cost(&self, segment: &Segment) -> Option<Cost> {
        let (prelude, work) = (self.prelude.as_ref()?, segment.prelude.as_ref()?.lock());
        (!prelude.is_done(&work)).then(|| prelude.cost_of_next_step(&work))
    }

    fn encoding_backlog(&self, segment: &Segment) -> Cost {
        let Some((prelude, work)) = self.prelude.as_ref().zip(segment.prelude.as_ref()) else {
            return Cost::default();
        };
        prelude.cost_after_next_step(&work.lock())
    }

    fn encode_reference(&self, segment: &Segment) -> Result<(), Fault> {
        let Some((prelude, work)) = self.prelude.as_ref().zip(segment.prelude.as_ref()) else {
            return Ok(());
        };
        Ok(prelude.step(&mut work.lock())?)
    }

    fn words_of(&self, segment: &Segment) -> Option<Range<usize>> {
        Some(segment.line.word_numbers())
    }

    fn word_times(&self, stream: &Stream) -> Option<Vec<Range<usize>>> {
        let trimmed =
            |word: &Range<usize>| Some(stream.track.trimmed(word.start)?..stream.track.trimmed(word.end)?);
        stream.words.iter().map(trimmed).collect()
    }

    fn can_open(&self, _: &Segment, _: Option<&()>) -> bool {
        self.ids_in_making.load(Ordering::Relaxed) < MOST_IDS
    }

    fn has_reserve(&self) -> bool {
        self.ids_in_making.load(Ordering::Relaxed) < MOST_IDS_WITH_RESERVE
    }

    fn open(&self, segment: Segment, options: &Options, _: Option<()>) -> Result<Stream, Fault> {
        let ids = &segment.line.ids;
        let mut work = self.start(ids, options)?;
        if self.encoding_cost(&segment).is_some() {
            return Err("a sentence was opened before its prosody was known".into());
        }
        if let Some(prelude) = &segment.prelude {
            // The segment lasts as long as it is played, and must not keep megabytes of input for that long.
            work = std::mem::replace(&mut *prelude.lock(), work).passed_on();
        }
        let calibration = || self.start(&self.symbols.ids_of(CALIBRATION), options);
        let drafts = || self.calibrations.drafts(&blend_of(options), calibration);
        let drafts = (options.is_awaited && self.plan.can_draft()).then(drafts).transpose()?;
        let share = ids.len() + drafts.as_ref().map_or(0, Drafts::extra_ids);
        self.ids_in_making.fetch_add(share, Ordering::Relaxed);
        let making = Making { work, drafts, _share: Share(self.ids_in_making.clone(), share), segment };
        Ok(Stream { making: Some(Box::new(making)), track: Track::default(), words: Vec::new() })
    }

    fn close(&self, _: Stream) -> Result<(), Fault> {
        Ok(())
    }

    fn progress(&self, Stream { track, .. }: &Stream) -> Progress {
        Progress { ready: track.ready(), end: track.is_whole().then_some(End::Stop) }
    }

    fn cost(&self, stream: &Stream, step: Step) -> Cost {
        match step {
            Step::Advance => {
                self.plan.estimate(stream.making.as_ref().map_or(0, |making| self.next_step(making)))
            }
            Step::Render { samples } => copying_cost(samples),
        }
    }

    fn backlog(&self, stream: &Stream) -> Cost {
        let Some(making) = &stream.making else { return Cost::default() };
        let left = self
            .outlook(making)
            .map_or_else(|| self.plan.left(making.work.position()), |outlook| outlook.next);
        self.plan.estimate(left.saturating_sub(self.next_step(making)))
    }

    fn after_drafts(&self, stream: &Stream) -> Option<(usize, Cost)> {
        let Outlook { later, frames, .. } = self.outlook(stream.making.as_ref()?)?;
        Some((frames * FRAME, self.plan.estimate(later)))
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
        Ok(streams.iter_mut().try_for_each(|stream| self.step(stream))?)
    }

    fn render(&self, streams: &mut [(&mut Stream, usize)]) -> Result<Vec<Vec<f32>>, Fault> {
        Ok(streams.iter_mut().map(|(stream, samples)| stream.track.render(*samples)).collect())
    }
}
