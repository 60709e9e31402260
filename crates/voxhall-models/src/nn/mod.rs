//! The layers that every family is built from.
//!
//! Each layer has a portable body in plain candle operations and a tuned one on `voxhall-kernels`.
//! Model code above them is written once. Signals are `[time, channels]` tensors of `f32`.

mod attention;
pub(crate) mod blocks;
mod causal;
mod conv;
pub(crate) mod decoder;
mod depthwise;
mod embedding;
mod graph;
mod linear;
mod mel;
mod memory;
mod quantiser;
mod rowwise;
mod sampler;
mod tape;
#[cfg(test)]
pub(crate) mod tests;
mod values;

use anyhow::{Context, Result};
use candle_core::Tensor;
use voxhall_kernels::Cpu;

pub(crate) use attention::RelativeAttention;
pub(crate) use causal::{Causal, CausalChain, Tails};
pub(crate) use conv::{Conv, ConvWeights, Fused};
pub(crate) use depthwise::Depthwise;
pub(crate) use embedding::Codebooks;
pub(crate) use graph::{ConvGraph, GraphState, Signal};
pub(crate) use linear::Linear;
pub(crate) use mel::{Mel, mirrored};
pub(crate) use memory::Memory;
pub(crate) use quantiser::AngleQuantiser;
pub(crate) use rowwise::{LayerNorm, RowFunction, Snake};
pub(crate) use sampler::{Draw, Mark, Order, Sampler};
#[cfg(test)]
pub(crate) use values::HOST_READS;
pub(crate) use values::read_back;
pub(crate) use voxhall_kernels::Activation;

/// How a language model's weights are kept, from coarsest to finest. Sums are never narrower than 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Precision {
    Int8,
    Bf16,
    F32,
}

impl Precision {
    /// For each weight.
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::Int8 => 1,
            Self::Bf16 => 2,
            Self::F32 => 4,
        }
    }
}

/// Which body the layers run.
#[derive(Clone, Copy)]
pub struct Backend(Option<Cpu>);

impl Backend {
    /// The fastest that this processor can run.
    pub fn fastest() -> Self {
        Self::available()[0]
    }

    /// `avx512`, `avx2`, `neon`, `portable`, or `auto` for the fastest.
    pub fn named(name: &str) -> Result<Self> {
        let available = Self::available();
        let found = available.iter().find(|backend| [backend.name(), "auto"].contains(&name));
        found.copied().with_context(|| {
            let names: Vec<_> = available.iter().map(|backend| backend.name()).collect();
            format!("this processor has no {name:?} kernels; use auto, {}", names.join(", "))
        })
    }

    pub fn name(self) -> &'static str {
        self.0.map_or("portable", Cpu::name)
    }

    /// The precision asked for, or else the fastest.
    pub(crate) fn precision(self, wanted: Option<Precision>) -> Result<Precision> {
        match (self.0, wanted) {
            (Some(_), _) => Ok(wanted.unwrap_or(Precision::Int8)),
            (None, None | Some(Precision::F32)) => Ok(Precision::F32),
            (None, _) => anyhow::bail!("the portable kernels run only at --precision f32"),
        }
    }

    pub(crate) fn available() -> Vec<Self> {
        Cpu::available().into_iter().map(Some).chain([None]).map(Self).collect()
    }
}

/// The portable body of an activation.
fn activate(x: &Tensor, activation: Activation) -> candle_core::Result<Tensor> {
    match activation {
        Activation::Identity => Ok(x.clone()),
        Activation::LeakyRelu(slope) => x.maximum(&(x * f64::from(slope))?),
        Activation::Tanh => x.tanh(),
        Activation::Gelu => x.gelu_erf(),
        Activation::Silu => x.silu(),
        Activation::Elu => x.elu(1.0),
    }
}

pub(crate) fn softmax(x: &Tensor, axis: usize) -> candle_core::Result<Tensor> {
    let weights = x.broadcast_sub(&x.max_keepdim(axis)?)?.exp()?;
    weights.broadcast_div(&weights.sum_keepdim(axis)?)
}

pub(crate) fn sigmoid(x: &Tensor) -> candle_core::Result<Tensor> {
    (x.neg()?.exp()? + 1.0)?.recip()
}
