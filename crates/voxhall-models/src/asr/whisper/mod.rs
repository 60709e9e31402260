//! Whisper: transcription, and the times of known words.

mod alignment;
mod config;
mod decoder;
mod decoder_steps;
mod denoise;
mod encoder;
mod encoder_steps;
mod fallback;
#[cfg(test)]
mod gpu_tests;
mod language;
mod passage;
#[cfg(test)]
mod recording_tests;
mod rules;
mod task;
#[cfg(test)]
mod tests;
mod window;
mod window_pool;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;
use voxhall_engine::model::{Cost, Due, Fault, Placement, Worker};
use voxhall_engine::{Language, TranscriptionEvent, TranscriptionRequest};
use voxhall_nn::Precision;
use voxhall_nn::layers::FixedKvPool;

use crate::cost::pass_cost;
use crate::languages;
use crate::llm::llama::{SETTINGS, VOCABULARY, Vocabulary, WEIGHTS};
use crate::options::{LoadOptions, placement};
use crate::source::files::{Files, index_of};
use crate::tokenizer::Tokenizer;
use config::{Generation, POSITIONS, Sizes};
use decoder::{Decoder, Lane};
use decoder_steps::DecoderSteps;
use encoder_steps::{EncoderSteps, GPU_STEP_MULTIPLY_ADDS};
use task::{Settings, Task};
use window::{Outcome, Window};

// The kinds of step. Of those that a recording's windows need, the lowest goes first.
const WARP: u8 = 0;
const ALIGN: u8 = 1;
const ENCODE: u8 = 2;
const DECODE: u8 = 3;
/// A nominal time for the host to apply the rules to one logit.
const RULE_SECONDS: f64 = 2e-9;

pub(crate) struct Whisper {
    pub placement: Placement,
    tokenizer: Tokenizer,
    generation: Generation,
    /// With their tokens, which a model of English alone lacks.
    languages: Vec<(Language, Option<u32>)>,
    bands: usize,
    encoder: EncoderSteps,
    decoder: DecoderSteps,
    /// `own` is for each row.
    token_cost: Cost,
    /// What a window adds to a step that gives logits, however many rows it feeds.
    lane_seconds: f64,
    alignment_lead: isize,
    can_translate: bool,
    /// Tests turn this off, to compare with transformers or with a GPU.
    pub shortens_windows: bool,
}

/// `name` is a short name such as `whisper-base`, a repository or a folder.
fn locate(name: &str) -> Result<Files> {
    let repo = if name.starts_with("whisper-") { format!("openai/{name}") } else { name.to_owned() };
    // Other programs' conversions go by the short names too, and have settings of their own.
    let index = index_of(WEIGHTS);
    let signs = [WEIGHTS, &index, SETTINGS];
    Files::locate(name, &repo, if repo == name { &signs } else { &signs[..2] }).context(
        "it is neither a folder, a repository nor a name such as whisper-small, qwen3-asr or qwen3-aligner",
    )
}

pub(crate) fn recognises(name: &str) -> bool {
    match locate(name) {
        Ok(Files::Hub(repo)) => repo.to_lowercase().contains("whisper"),
        Ok(folder) => {
            folder.json::<Value>(SETTINGS).is_ok_and(|settings| settings["model_type"] == "whisper")
        }
        Err(_) => false,
    }
}

pub(crate) fn fetch(name: &str) -> Result<PathBuf> {
    let files = locate(name)?;
    Sizes::read(&files).and_then(|_| crate::llm::llama::LlamaFiles::fetch(&files))
}

impl Whisper {
    pub fn load(name: &str, options: &LoadOptions) -> Result<Self> {
        let (files, backend) = (locate(name)?, options.graphs_or_host());
        let ((sizes, generation), precision) = (Sizes::read(&files)?, backend.precision(options.precision)?);
        let manifest = sizes.manifest();
        let (windows, needs) = window_pool::size(&sizes, backend, precision, options.streams())?;
        needs.fit(backend, options)?;

        let tokenizer = Vocabulary::from_json(files.json(VOCABULARY)?)?.text;
        let checkpoint = files.checkpoint(WEIGHTS, &manifest)?;
        let model = checkpoint.root(backend, precision).at("model");
        let mut languages: Vec<_> = generation
            .lang_to_id
            .iter()
            .map(|(token, &id)| (languages::of_code(token.trim_matches(['<', '|', '>'])), Some(id)))
            .collect();
        languages.extend(languages.is_empty().then(|| (languages::of_code("en"), None)));
        let mut token_cost = pass_cost(backend, manifest.count(|name| name.contains("decoder")), precision);
        let audio_values = sizes.decoder_layers * POSITIONS * 2 * sizes.width;
        token_cost.own += pass_cost(backend, audio_values, Precision::F32).own;
        // On a GPU, reading a window's keys and values takes far longer than multiplying by them.
        let reading = backend.gpu().map_or(0.0, |_| pass_cost(backend, audio_values, Precision::Bf16).shared);
        let shape = sizes.decoder_shape()?.kv_shape();
        let audio = Arc::new(FixedKvPool::new(backend, shape, precision, POSITIONS, windows)?);
        let decoder =
            Decoder::load(&model.at("decoder"), &sizes, &generation.alignment_heads, windows, audio.clone())?;
        Ok(Self {
            encoder: EncoderSteps::load(&model, &sizes, audio, windows, GPU_STEP_MULTIPLY_ADDS)?,
            decoder: DecoderSteps::new(backend, decoder, windows)?,
            placement: placement(backend),
            lane_seconds: reading + sizes.tokens as f64 * RULE_SECONDS,
            alignment_lead: sizes.alignment_lead(),
            can_translate: !sizes.is_turbo(),
            shortens_windows: true,
            bands: sizes.bands,
            tokenizer,
            generation,
            languages,
            token_cost,
        })
    }

    /// Only the decoder's steps gain from a batch. Others take one window of a recording, to stay short.
    fn windows_in_step(kind: u8) -> usize {
        if kind == DECODE { usize::MAX } else { 1 }
    }

    fn lanes<'a>(&self, kind: u8, tasks: &'a [&mut Task]) -> Vec<Lane<'a>> {
        let due = |task: &'a &mut Task| {
            task.windows()
                .filter(move |window| self.next_step(window).0 == kind)
                .take(Self::windows_in_step(kind))
        };
        tasks.iter().flat_map(due).map(|window| window.lane(self.decoder.slice)).collect()
    }

    /// Visits the windows that [`lanes`](Self::lanes) gives, in the same order.
    fn for_each_due(
        &self,
        kind: u8,
        tasks: &mut [&mut Task],
        mut visit: impl FnMut(&mut Settings, &mut Window) -> Result<Option<Outcome>>,
    ) -> Result<()> {
        tasks.iter_mut().try_for_each(|task| {
            let mut turns = 0..Self::windows_in_step(kind);
            task.for_each_window(|settings, window| {
                let is_due = self.next_step(window).0 == kind && turns.next().is_some();
                if is_due { visit(settings, window) } else { Ok(None) }
            })
        })
    }

    fn decode(&self, tasks: &mut [&mut Task]) -> Result<()> {
        let mut logits = self.decoder.logits(&self.lanes(DECODE, tasks))?;
        let mut rows = logits.chunks_mut(self.decoder.tokens());
        self.for_each_due(DECODE, tasks, |settings, window| {
            self.carry_on(settings, window, rows.next().context("a window has no logits")?)
        })
    }

    fn follow_heads(&self, tasks: &mut [&mut Task]) -> Result<()> {
        let mut weights = self.decoder.alignment_weights(&self.lanes(ALIGN, tasks))?.into_iter();
        self.for_each_due(ALIGN, tasks, |_, window| {
            window.add_weights(weights.next().context("a window has no weights")?, self.decoder.slice);
            Ok(None)
        })
    }
}

impl Worker for Whisper {
    type Input = TranscriptionRequest;
    type Output = TranscriptionEvent;
    type Task = Task;

    fn placement(&self) -> Option<Placement> {
        Some(self.placement.clone())
    }

    fn prepare(&self, request: TranscriptionRequest) -> Result<Task, Fault> {
        self.new_task(request)
    }

    fn poll(&self, task: &mut Task) -> Result<Due<TranscriptionEvent>, Fault> {
        Ok(self.next_due(task)?)
    }

    fn step(&self, kind: u8, tasks: &mut [&mut Task]) -> Result<(), Fault> {
        Ok(match kind {
            DECODE => self.decode(tasks),
            ALIGN => self.follow_heads(tasks),
            WARP => self.for_each_due(kind, tasks, |settings, window| Ok(window.warp(settings))),
            _ => self.for_each_due(kind, tasks, |_, window| {
                self.encoder.step(&mut window.encoding).map(|()| None)
            }),
        }?)
    }
}
