//! Chat with a Llama or a Qwen, on the shared decoder.

mod step;
mod template;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use voxhall_engine::model::{Cost, Due, Fault, Worker};
use voxhall_engine::{Answer, Chat};

use crate::LoadOptions;
use crate::autoregressive::{Paging, Sequence, pass_cost};
use crate::checkpoint::{Entry, Gguf};
use crate::files::Files;
use crate::llama::{self, EMBEDDINGS, LlamaFiles, SETTINGS, WEIGHTS};
use crate::memory::Needs;
use crate::nn::decoder::{Decoder, KvPool, PAGE, Pages, PrefixKey};
use crate::nn::gpu::Graphs;
use crate::nn::{Backend, ConvWeights, Linear, Sampler};
use crate::noise::Noise;
use crate::tokenizer::Speller;
use template::Template;

const SAMPLER: Sampler = Sampler { temperature: 0.7, top_k: 0, top_p: 1.0, repetition_penalty: 1.0 };
/// The default pool has room for this many positions.
const USUAL_POSITIONS: usize = 12_288;

pub(crate) struct Chatter {
    backend: Backend,
    template: Template,
    stops: Vec<u32>,
    context: usize,
    table: Entry,
    vocabulary: usize,
    decoder: Decoder,
    head: Linear,
    pool: KvPool,
    paging: Paging,
    graphs: Option<Graphs>,
    /// `own` is for each row.
    cost: Cost,
}

pub(crate) struct Task {
    /// The prompt, then the answer so far.
    tokens: Vec<u32>,
    /// The most tokens in all.
    limit: usize,
    /// It has no pages while the task waits for room, and once it has ended.
    sequence: Sequence,
    sampler: Sampler,
    noise: Noise,
    speller: Speller,
    outbox: VecDeque<Answer>,
    has_ended: bool,
}

/// `name` is a repository, a folder or a GGUF file.
fn locate(name: &str) -> Result<LlamaFiles> {
    if Path::new(name).is_file() {
        return Gguf::open(Path::new(name)).map(LlamaFiles::Gguf);
    }
    let files = Files::locate(name, name, &[SETTINGS, WEIGHTS]);
    files.map(LlamaFiles::Transformers).context("it is neither a folder, a GGUF file nor a repository")
}

/// Returns the folder, or the GGUF file. The small files go first, so that a wrong name fails quickly.
pub(crate) fn fetch(name: &str) -> Result<PathBuf> {
    let files = locate(name)?;
    files.dialogue(&files.vocabulary(&files.config()?)?)?;
    match &files {
        LlamaFiles::Transformers(files) => LlamaFiles::fetch(files),
        LlamaFiles::Gguf(_) => Ok(name.into()),
    }
}

impl Chatter {
    pub fn load(name: &str, options: &LoadOptions) -> Result<Self> {
        let files = locate(name)?;
        let (config, backend, precision) =
            (files.config()?, options.backend, options.backend.precision(options.precision)?);
        let (vocabulary, shape) = (files.vocabulary(&config)?, &config.shape);
        let dialogue = files.dialogue(&vocabulary)?;
        let count = shape.weight_count() + config.tokens * shape.width;
        let usual_kv = USUAL_POSITIONS / PAGE * KvPool::page_bytes(shape, precision);
        // The head is whole in f32 while it is being packed.
        let state = backend.if_on_host(config.tokens * shape.width * size_of::<f32>());
        let needs = Needs {
            weights: count.saturating_mul(precision.bytes()),
            state,
            usual_kv,
            kv: options.kv_memory,
        };
        let paging = Paging::plan(backend, needs, shape, precision, options.max_streams.max(1))?;

        let checkpoint = files.checkpoint(&config)?;
        let weights = checkpoint.root(backend, precision);
        let head = ConvWeights::of_matrix(&llama::head(&weights)?.read()?)?;
        let chatter = Self {
            head: Linear::new(backend, precision, head)?,
            template: Template::new(&dialogue, vocabulary)?,
            stops: dialogue.stops,
            context: config.context,
            table: weights.entry(EMBEDDINGS)?.clone(),
            vocabulary: config.tokens,
            decoder: Decoder::load(&weights.at("model"), shape)?,
            pool: KvPool::new(backend, shape, precision, paging.pages)?,
            cost: pass_cost(backend, count, precision),
            paging,
            backend,
            graphs: None,
        };
        let graphs = Graphs::record(backend, precision, backend.most_rows(), |trace, size| {
            chatter.trace(trace, size, shape.width)
        })?;
        Ok(Self { graphs, ..chatter })
    }

    fn accept(&self, task: &mut Task, token: u32) -> Result<()> {
        self.paging.remember(&mut task.sequence);
        let has_stopped = self.stops.contains(&token);
        task.tokens.extend((!has_stopped).then_some(token));
        task.has_ended = has_stopped || task.tokens.len() == task.limit;

        let text = Some(token).filter(|token| !has_stopped && !self.template.controls.contains(token));
        task.outbox
            .extend(task.speller.push(&self.template.tokenizer, text, task.has_ended)?.map(Answer::Text));
        if task.has_ended {
            let prompt_tokens = task.sequence.prompt_len;
            let tokens = task.tokens.len() - prompt_tokens;
            task.outbox.push_back(Answer::End { prompt_tokens, tokens, is_truncated: !has_stopped });
            task.sequence.pages.clear();
        }
        Ok(())
    }
}

impl Worker for Chatter {
    type Input = Chat;
    type Output = Answer;
    type Task = Task;

    fn prepare(&self, chat: Chat) -> Result<Task, Fault> {
        let tokens = self.template.prompt(&chat.messages)?;
        let len = tokens.len();
        let limit = self.paging.chat_limit(self.context, len, chat.sampling.max_tokens)?;
        let mut sequence = self.paging.sequence(len, Pages::new());
        // The last token must be fed, to get logits.
        sequence.keys = PrefixKey::of_tokens(&tokens[..len - 1]);
        Ok(Task {
            tokens,
            limit,
            sequence,
            sampler: SAMPLER.with(&chat.sampling),
            noise: Noise::new(chat.seed),
            speller: Speller::default(),
            outbox: VecDeque::new(),
            has_ended: false,
        })
    }

    fn poll(&self, task: &mut Task) -> Result<Due<Answer>, Fault> {
        if let Some(answer) = task.outbox.pop_front() {
            return Ok(Due::Output(answer));
        }
        if task.has_ended {
            return Ok(Due::Done);
        }
        if !self.paging.admit(&mut task.sequence, &self.pool, task.limit) {
            return Ok(Due::Crowded);
        }
        let rows = task.sequence.next_positions().len();
        Ok(Due::Step { kind: 0, cost: Cost { own: rows as f64 * self.cost.own, ..self.cost } })
    }

    fn step(&self, _: u8, tasks: &mut [&mut Task]) -> Result<(), Fault> {
        let steps = self.paging.steps(tasks, |task| task.sequence.next_positions().len());
        Ok(steps.into_iter().try_for_each(|tasks| self.advance(tasks))?)
    }
}
