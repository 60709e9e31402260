//! Chat with a Llama or a Qwen.

mod template;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use voxhall_engine::Chat;
use voxhall_engine::model::Fault;
use voxhall_nn::kv::PAGE;
use voxhall_nn::layers::Linear;
use voxhall_nn::sampling::{Draw, FilterOrder, Sampler};
use voxhall_nn::weights::{ConvWeights, Gguf};

use super::llama::{self, EMBEDDINGS, LlamaFiles, SETTINGS, WEIGHTS};
use crate::autoregressive::{
    Backbone, BackboneParts, ChatDriver, ChatFamily, Heads, Network, Sequence, StepOps, TextTable, kv_pages,
};
use crate::memory::{Needs, TOKEN_GRAPH_BYTES};
use crate::options::LoadOptions;
use crate::source::files::Files;
use crate::tokenizer::Tokenizer;
use template::Template;

const SAMPLER: Sampler = Sampler { temperature: 0.7, top_k: 0, top_p: 1.0, repetition_penalty: 1.0 };
/// The default pool has room for this many positions.
const USUAL_POSITIONS: usize = 12_288;

pub(crate) struct Llama {
    template: Template,
    stops: Vec<u32>,
    head: Linear,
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

pub(crate) fn load(name: &str, options: &LoadOptions) -> Result<ChatDriver<Llama>> {
    let files = locate(name)?;
    let config = files.config()?;
    let vocabulary = files.vocabulary(&config)?;
    let dialogue = files.dialogue(&vocabulary)?;
    let precisions = options.precisions()?;
    let table = config.tokens * config.shape.width;
    let checkpoint = files.checkpoint(&config)?;
    let weights = checkpoint.root(options.backend, precisions.weights);
    let needs = Needs {
        weights: config.shape.layer_bytes(&weights.at("model"))
            + table * precisions.weights.bytes()
            + TextTable::resident_bytes(table, precisions.weights),
        // The head is whole in f32 while it is being packed.
        state: options.backend.if_on_host(table * size_of::<f32>()),
        graphs: TOKEN_GRAPH_BYTES,
        usual_kv: USUAL_POSITIONS / PAGE * config.shape.kv_shape().page_bytes(precisions.kv),
        kv: options.kv_memory,
    };
    let pages = kv_pages(options, &config.shape, needs)?;

    let network = Llama {
        head: Linear::new(
            weights.backend,
            weights.precision,
            ConvWeights::of_matrix(&llama::head(&weights)?.read()?)?,
        )?,
        template: Template::new(&dialogue, vocabulary)?,
        stops: dialogue.stops,
    };
    let parts = BackboneParts {
        weights: &weights.at("model"),
        config: &config.shape,
        text: TextTable::resident(&weights, weights.entry(EMBEDDINGS)?, config.tokens)?,
        pages,
        context: config.context,
        head_work: table,
    };
    Backbone::load(network, parts, options).map(ChatDriver)
}

impl Network for Llama {
    fn codebooks(&self) -> usize {
        0
    }

    fn embed<O: StepOps>(&self, _: &mut O, text: O::Value) -> Result<O::Value> {
        Ok(text)
    }

    fn picks(&self) -> usize {
        1
    }

    fn heads<O: StepOps>(&self, heads: &mut Heads<O>, hidden: O::Value) -> Result<()> {
        heads.sample_through(&self.head, &hidden, FilterOrder::TemperatureFirst)
    }

    fn draw(&self, sequence: &Sequence, _: usize) -> Draw {
        let draw = sequence.sampler(SAMPLER).draw(sequence.noise.uniform(sequence.rows().len()));
        Draw { repeated: sequence.drawn().flatten().copied().collect(), ..draw }
    }

    fn accept(&self, _: &Sequence, picks: &[u32]) -> Option<Vec<u32>> {
        (!self.stops.contains(&picks[0])).then(|| picks.to_vec())
    }
}

impl ChatFamily for Llama {
    fn tokenizer(&self) -> &Tokenizer {
        &self.template.tokenizer
    }

    fn conversation(&self, chat: &Chat) -> Result<Vec<u32>, Fault> {
        self.template.prompt(chat)
    }

    fn mark(&self, token: u32) -> Option<&'static str> {
        self.template.marks.iter().find(|(id, _)| *id == token).map(|(_, mark)| *mark)
    }

    fn is_text(&self, token: u32) -> bool {
        !self.template.controls.contains(&token)
    }
}
