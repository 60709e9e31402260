//! What Whisper's encoder and decoder are both made of.

use anyhow::Result;
use candle_core::Tensor;
use voxhall_nn::layers::{Activation, LayerNorm, Linear, RowFunction};
use voxhall_nn::weights::{ConvWeights, Weights};

use super::config::EPSILON;

/// The two ends of an attention.
pub(super) struct Projections {
    norm: LayerNorm,
    input: Linear,
    output: Linear,
}

pub(super) struct FeedForward {
    norm: LayerNorm,
    expand: Linear,
    gelu: RowFunction,
    contract: Linear,
}

pub(super) fn linear(weights: &Weights, parts: &[ConvWeights]) -> Result<Linear> {
    Linear::new(weights.backend, weights.precision, ConvWeights::stack(parts)?)
}

impl Projections {
    /// The queries are multiplied by `scale`, and `others` follow them.
    pub fn load(layer: &Weights, name: &str, scale: f64, others: &[&str]) -> Result<Self> {
        let attention = layer.at(name);
        let queries = attention.layer("q_proj")?.scale_output(scale);
        let parts = [queries].into_iter().chain(others.iter().map(|name| attention.layer(name)));
        Ok(Self {
            norm: LayerNorm::load(&layer.at(format!("{name}_layer_norm")), EPSILON)?,
            input: linear(layer, &parts.collect::<Result<Vec<_>>>()?)?,
            output: linear(layer, &[attention.layer("out_proj")?])?,
        })
    }

    pub fn before(&self, x: &Tensor) -> Result<Tensor> {
        self.input.forward(&self.norm.forward(x, None)?, None)
    }

    pub fn after(&self, attended: &Tensor, x: &Tensor) -> Result<Tensor> {
        self.output.forward(attended, Some(x))
    }
}

impl FeedForward {
    pub fn load(layer: &Weights) -> Result<Self> {
        Ok(Self {
            norm: LayerNorm::load(&layer.at("final_layer_norm"), EPSILON)?,
            expand: linear(layer, &[layer.layer("fc1")?])?,
            gelu: RowFunction::activation(layer.backend, Activation::Gelu),
            contract: linear(layer, &[layer.layer("fc2")?])?,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let hidden = self.expand.forward(&self.norm.forward(x, None)?, None)?;
        self.contract.forward(&self.gelu.forward(&hidden)?, Some(x))
    }
}
