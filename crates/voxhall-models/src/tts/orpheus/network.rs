//! The embedding, and only the parts of the head that can be sampled.

use anyhow::Result;
use candle_core::DType;
use voxhall_nn::Precision;
use voxhall_nn::layers::{Embedding, GroupedLinear};
use voxhall_nn::ops::{Gather, Per};
use voxhall_nn::sampling::{Draw, FilterOrder, Sampler};
use voxhall_nn::weights::{ConvWeights, Weights};

use super::prompt::Framing;
use crate::autoregressive::{Batch, Heads, Network, Sequence, StepOps};
use crate::codec::snac::FRAME_CODES;
use crate::llm::llama::{self, EMBEDDINGS};

/// The settings of the makers' notebook.
const SAMPLER: Sampler = Sampler { temperature: 0.6, top_k: 0, top_p: 0.95, repetition_penalty: 1.1 };

pub(super) struct Orpheus {
    pub framing: Framing,
    /// The codec's.
    pub sample_rate: u32,
    custom_tokens: Embedding,
    /// For each slot of a frame: a row for each of its codes, then one for the stop token.
    heads: GroupedLinear,
}

impl Orpheus {
    pub fn load(weights: &Weights, framing: Framing, sample_rate: u32) -> Result<Self> {
        let head = |slot| {
            let choices = (framing.token(slot, 0)..framing.token(slot + 1, 0)).chain([framing.stop()]);
            ConvWeights::of_matrix(&llama::head(weights)?.rows(choices)?)
        };
        let heads = (0..FRAME_CODES).map(head);
        let custom = framing.custom_tokens();
        let dtype = if weights.precision == Precision::F32 { DType::F32 } else { DType::BF16 };
        let table = weights.entry(EMBEDDINGS)?.rows_as(custom.start as usize..custom.end as usize, dtype);
        Ok(Self {
            custom_tokens: Embedding::new(weights.backend, [table])?,
            heads: GroupedLinear::new(weights.backend, weights.precision, heads)?,
            framing,
            sample_rate,
        })
    }
}

impl Network for Orpheus {
    fn codebooks(&self) -> usize {
        1
    }

    fn embed<O: StepOps>(&self, ops: &mut O, text: O::Value) -> Result<O::Value> {
        let codes = ops.indices(Per::Row, 1, |batch: &Batch| batch.codes.clone())?;
        ops.gather(Gather { residual: Some(&text), ..Gather::new(&self.custom_tokens, &codes) })
    }

    fn picks(&self) -> usize {
        1
    }

    fn heads<O: StepOps>(&self, heads: &mut Heads<O>, hidden: O::Value) -> Result<()> {
        let normed = heads.norm(&hidden, Some(self.heads.first()))?;
        let slots = |batch: &Batch| batch.drawn.iter().map(|drawn| drawn % FRAME_CODES as u32).collect();
        let logits = heads.ops.grouped_linear(&self.heads, &normed, slots)?;
        heads.sample(&logits, FilterOrder::TemperatureFirst, None).map(drop)
    }

    fn draw(&self, sequence: &Sequence, _: usize) -> Draw {
        let framing = &self.framing;
        let drawn = sequence.drawn().len();
        let slot = drawn % FRAME_CODES;
        let first = framing.token(slot, 0);
        let stop = framing.codes as u32;
        let choice = |token: u32| match token.checked_sub(first) {
            Some(code) if code < stop => Some(code),
            _ => (token == framing.stop()).then_some(stop),
        };
        Draw {
            sampler: sequence.sampler(SAMPLER),
            chance: sequence.noise.fork(0).uniform(drawn),
            // The makers' repetition penalty counts the prompt too.
            repeated: sequence.rows().filter_map(|row| choice(framing.token_of(row))).collect(),
            barred: if slot == 0 && sequence.may_stop { Vec::new() } else { vec![stop] },
        }
    }

    fn accept(&self, sequence: &Sequence, picks: &[u32]) -> Option<Vec<u32>> {
        let token = self.framing.token(sequence.drawn().len() % FRAME_CODES, picks[0]);
        (picks[0] as usize != self.framing.codes).then(|| self.framing.row(token).to_vec())
    }
}
