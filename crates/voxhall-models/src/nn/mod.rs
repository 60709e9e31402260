//! The layers that every family is built from.
//!
//! Each layer has a portable body in plain candle operations and a tuned one on `voxhall-kernels`.
//! Model code above them is written once. Signals are `[time, channels]` tensors of `f32`.

mod attention;
mod conv;
mod graph;
mod rowwise;
mod tape;
#[cfg(test)]
pub(crate) mod tests;
mod values;

use anyhow::{Context, Result};
use candle_core::Tensor;
use voxhall_kernels::Cpu;

pub(crate) use attention::RelativeAttention;
pub(crate) use conv::{Conv, ConvWeights, Fused};
pub(crate) use graph::{ConvGraph, GraphState, Signal};
pub(crate) use rowwise::{Depthwise, LayerNorm};
pub(crate) use voxhall_kernels::Activation;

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
    }
}
