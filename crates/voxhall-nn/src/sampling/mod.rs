//! Picks a token for each row, with that row's own settings.
//!
//! Randomness comes in as one number for each draw, so a take depends on nothing but its own seed.

mod cpu;
mod reference;
#[cfg(test)]
mod tests;

use anyhow::Result;
use candle_core::{Device, Tensor};

use crate::Backend;
use crate::backend::Values;

/// Below this temperature, the likeliest token is taken.
const GREEDY: f32 = 1e-4;
/// candle sorts no more on a GPU, and its running sum takes the square of this in memory. A larger vocabulary
/// is sampled on the host instead.
const MOST_REFERENCE_TOKENS: usize = 8192;
const MOST_METAL_TOKENS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Sampler {
    pub temperature: f32,
    /// 0 for no limit.
    pub top_k: usize,
    pub top_p: f32,
    /// 0 and 1 both mean none.
    pub repetition_penalty: f32,
}

/// What follows the repetition penalty.
#[derive(Clone, Copy, PartialEq)]
pub enum FilterOrder {
    /// Temperature, top-k, then top-p of what is left, which keeps the token that crosses it.
    TemperatureFirst,
    /// Top-k and top-p of all tokens, which drops the one that crosses it, then temperature.
    TemperatureLast,
}

/// How one row's token is picked. Its lists cost in proportion to the sequence, and not to the vocabulary.
#[derive(Clone)]
pub struct Draw {
    pub sampler: Sampler,
    /// A uniform number from 0 to 1.
    pub chance: f32,
    /// The tokens that take the repetition penalty, once however often they are listed.
    pub repeated: Vec<u32>,
    pub barred: Vec<u32>,
}

impl Sampler {
    /// With no token repeated or barred.
    pub fn draw(self, chance: f32) -> Draw {
        Draw { sampler: self, chance, repeated: Vec::new(), barred: Vec::new() }
    }
}

impl Draw {
    /// The temperature, top-k, top-p, penalty and chance.
    pub(crate) fn settings(&self) -> [f32; 5] {
        let Sampler { temperature, top_k, top_p, repetition_penalty } = self.sampler;
        let (temperature, top_k) = match (temperature, top_k) {
            (..GREEDY, _) => (1.0, 1.0),
            (_, 0) => (temperature, f32::MAX),
            _ => (temperature, top_k as f32),
        };
        let penalty = if repetition_penalty > 0.0 { repetition_penalty } else { 1.0 };
        [temperature, top_k, top_p.max(f32::MIN_POSITIVE), penalty, self.chance]
    }
}

/// From `[rows, tokens]` to `[rows]`.
pub fn sample(backend: Backend, logits: &Tensor, draws: &[Draw], order: FilterOrder) -> Result<Tensor> {
    let (rows, tokens) = logits.dims2()?;
    let most_tokens = if logits.device().is_metal() { MOST_METAL_TOKENS } else { MOST_REFERENCE_TOKENS };
    if backend.tuned().is_none() && tokens <= most_tokens {
        return reference::sample(logits, draws, order);
    }
    let on_host = logits.to_device(&Device::Cpu)?;
    let scores: &[f32] = &Values::of(&on_host)?;
    let mut picks = vec![0; rows];
    voxhall_kernels::for_each(&mut picks, |row, pick| {
        *pick = cpu::sample(&scores[row * tokens..][..tokens], &draws[row], order);
    });
    Ok(Tensor::from_vec(picks, rows, logits.device())?)
}

/// Keeps each `earlier` pick, unless its draw lists it as repeated. Nothing is read back.
pub(crate) fn replace_repeats(earlier: &Tensor, draws: &[Draw], replacements: &Tensor) -> Result<Tensor> {
    let width = draws.iter().map(|draw| draw.repeated.len()).fold(1, usize::max);
    let padded = draws
        .iter()
        .flat_map(|draw| draw.repeated.iter().copied().chain([u32::MAX].repeat(width)).take(width));
    let repeated = Tensor::from_iter(padded, earlier.device())?.reshape(((), width))?;
    let is_repeated = repeated.broadcast_eq(&earlier.unsqueeze(1)?)?.max(1)?;
    Ok(is_repeated.where_cond(replacements, earlier)?)
}
