//! Piper voices: small VITS models that speak many times faster than real time on a CPU.

pub(crate) mod catalogue;
mod config;
mod decoder;
mod duration;
mod encoder;
mod files;
mod level;
mod source;
mod spline;
mod symbols;
#[cfg(test)]
mod tests;
mod vits;

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use voxhall_engine::ModelInfo;
use voxhall_engine::model::{Cost, End, Family, Fault, Model, Options, Progress, Step};
use voxhall_nn::{Backend, Noise, Precision};

use crate::source::onnx::OnnxWeights;
use crate::tts::lines::{Alphabet, Line};
use config::{Config, Inference};
pub(crate) use files::{REPO, is_published_name, lacks_settings};
use level::Level;
use source::Source;
use symbols::Symbols;
use vits::{Take, Utterance, Vits};

pub(crate) const LOADER: crate::source::Loader = crate::source::Loader {
    recognises: files::recognises,
    fetch: |name, _| files::fetch(name),
    load: |name, options| {
        ensure!(
            !options.random_weights && options.frames.is_none(),
            "a Piper voice cannot take --random-weights, --frames or --against-cpu"
        );
        Ok(Model::new(Piper::load(
            &files::fetch(name)?,
            options.backend.host(),
            options.precision.unwrap_or(Precision::Int8),
        )?))
    },
    describe: |name, _| files::describe(name),
    embed: None,
    runs_on_gpu: false,
};

/// A multi-speaker voice gets the gain that suits the loudest of this many of its speakers.
const SPEAKERS_MEASURED: usize = 8;

/// Nominal rates for cost estimates, which the engine scales to the hardware.
const MULTIPLY_ADDS_PER_SECOND: f64 = 250e9;
const WEIGHTS_READ_PER_SECOND: f64 = 4e9;
const IDS_PER_AUDIO_SECOND: usize = 35;
const RENDERS_PER_AUDIO_SECOND: f64 = 10.0;

struct Piper {
    info: ModelInfo,
    symbols: Symbols,
    vits: Vits,
    scales: Inference,
    level: Level,
    /// Multiply-adds for each frame, and for the lookahead that an utterance's first chunk adds.
    frame_cost: usize,
    lookahead_cost: usize,
    shared_weights: usize,
}

impl Piper {
    fn load(path: &Path, backend: Backend, precision: Precision) -> Result<Self> {
        let config = Config::read(&files::config_of(path)?)?;
        let vits = Vits::load(&Source { onnx: OnnxWeights::read(path)?, backend, precision })?;
        let id = path.file_stem().unwrap_or_default().to_string_lossy();
        let mut info = config.describe(&id, vits.decoder.hop(), vits.speaker_count());
        info.placement = crate::options::placement(backend);
        let symbols = Symbols::new(&config, vits.encoder.vocabulary())?;

        let (utterances, speakers) = (symbols.encode(&symbols.sample_text())?, vits.speaker_count());
        let measure = |speaker| {
            let take = Take { speaker, scales: config.inference, speed: 1.0, noise: Noise::new(0) };
            let sample = utterances.iter().map(|ids| vits.speak(ids, take)).collect::<Result<Vec<_>>>()?;
            anyhow::Ok(Level::of(&sample.concat()))
        };
        let measured = (0..speakers).into_par_iter().step_by(speakers.div_ceil(SPEAKERS_MEASURED).max(1));
        let level =
            measured.map(measure).try_reduce_with(|a, b| Ok(a.lower(b))).context("it has no speakers")??;

        let frame_cost = vits.decoder.cost_of_first(1 << 16) >> 16;
        let lookahead_cost = vits.decoder.cost_of_first(1);
        let shared_weights = vits.decoder.shared_weights();
        Ok(Self {
            info,
            symbols,
            vits,
            scales: config.inference,
            level,
            frame_cost,
            lookahead_cost,
            shared_weights,
        })
    }

    fn advance_cost(&self, layer: usize, ids: usize) -> usize {
        match self.vits.encoder.layers.get(layer) {
            Some(layer) => layer.cost(ids),
            // Norms and splines, not the multiply-adds, take most of the duration predictor's time.
            None => 3 * ids * self.vits.durations.row_cost(),
        }
    }

    fn estimate(&self, renders: f64, multiply_adds: usize) -> Cost {
        let shared = renders * self.shared_weights as f64 / WEIGHTS_READ_PER_SECOND;
        Cost { shared, own: multiply_adds as f64 / MULTIPLY_ADDS_PER_SECOND }
    }
}

struct Stream {
    utterance: Utterance,
    /// Its place within the request, which gives each its own noise.
    number: u64,
    /// Each word's ids.
    words: Vec<Range<usize>>,
}

impl Family for Piper {
    type Segment = Line;
    type Stream = Stream;
    type Carry = u64;

    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn prepare(&self, text: &str, options: &Options) -> Result<Vec<Line>, Fault> {
        Ok(self.symbols.lines(text, &options.phonetics, options.wants_words)?)
    }

    fn words_of(&self, line: &Line) -> Option<Range<usize>> {
        Some(line.word_numbers())
    }

    fn word_times(&self, stream: &Stream) -> Option<Vec<Range<usize>>> {
        let start = |id| self.vits.start_of(&stream.utterance, id);
        stream.words.iter().map(|ids| Some(start(ids.start)?..start(ids.end)?)).collect()
    }

    fn open(&self, line: Line, options: &Options, previous: Option<u64>) -> Result<Stream, Fault> {
        let (number, temperature) =
            (previous.map_or(0, |number| number + 1), options.sampling.temperature.unwrap_or(1.0));
        let mut scales = self.scales;
        scales.noise_scale *= temperature;
        scales.duration_noise *= temperature;
        let noise = Noise::new(options.seed).fork(number);
        let take = Take { speaker: options.voice, scales, speed: options.speed, noise };
        Ok(Stream { utterance: self.vits.open(&line.ids, take)?, number, words: line.words })
    }

    fn close(&self, Stream { number, .. }: Stream) -> Result<u64, Fault> {
        Ok(number)
    }

    fn progress(&self, Stream { utterance, .. }: &Stream) -> Progress {
        let remaining = self.vits.remaining(utterance);
        Progress { ready: remaining.unwrap_or(0), end: remaining.map(|_| End::Stop) }
    }

    fn cost(&self, Stream { utterance, .. }: &Stream, step: Step) -> Cost {
        match (step, utterance) {
            (Step::Advance, Utterance::Encoding { hidden, layers_done, .. }) => {
                self.estimate(0.0, self.advance_cost(*layers_done, hidden.dims()[0]))
            }
            (Step::Advance, Utterance::Decoding { .. }) => Cost::default(),
            (Step::Render { samples }, _) => {
                let has_begun =
                    matches!(utterance, Utterance::Decoding { decoder, .. } if decoder.position > 0);
                let lookahead = if has_begun { 0 } else { self.lookahead_cost };
                self.estimate(1.0, samples / self.info.frame * self.frame_cost + lookahead)
            }
        }
    }

    fn cost_per_second(&self) -> Cost {
        let steps = 0..=self.vits.encoder.layers.len();
        let encoding: usize = steps.map(|layer| self.advance_cost(layer, IDS_PER_AUDIO_SECOND)).sum();
        let frames = self.info.sample_rate as usize / self.info.frame;
        self.estimate(RENDERS_PER_AUDIO_SECOND, encoding + frames * self.frame_cost)
    }

    fn advance(&self, streams: &mut [&mut Stream]) -> Result<(), Fault> {
        Ok(streams.par_iter_mut().try_for_each(|Stream { utterance, .. }| self.vits.advance(utterance))?)
    }

    fn render(&self, streams: &mut [(&mut Stream, usize)]) -> Result<Vec<Vec<f32>>, Fault> {
        let utterances =
            streams.iter_mut().map(|(Stream { utterance, .. }, samples)| (utterance, *samples)).collect();
        let mut chunks = self.vits.render(utterances)?;
        chunks.iter_mut().for_each(|chunk| self.level.apply(chunk));
        Ok(chunks)
    }
}
