//! Builds layers from a voice's weights, by their names in PyTorch.

use anyhow::{Context, Result};
use voxhall_nn::layers::{Activation, Conv, LayerNorm};
use voxhall_nn::weights::ConvWeights;
use voxhall_nn::{Backend, Precision};

use crate::source::onnx::OnnxWeights;

pub(super) struct Source {
    pub onnx: OnnxWeights,
    pub backend: Backend,
    /// Of the flow and the vocoder. The rest is exact, since it decides durations.
    pub precision: Precision,
}

impl Source {
    /// How many layers are named `prefix`, an index, then `suffix`.
    pub fn count(&self, prefix: &str, suffix: &str) -> usize {
        self.onnx.count(|index| format!("{prefix}.{index}{suffix}.bias"))
    }

    pub fn weights(&self, layer: &str) -> Result<ConvWeights> {
        Ok(self.onnx.conv(layer)?.weights)
    }

    /// For the layers that only multi-speaker voices have.
    pub fn optional_weights(&self, layer: &str) -> Result<Option<ConvWeights>> {
        self.onnx.has(&format!("{layer}.bias")).then(|| self.weights(layer)).transpose()
    }

    pub fn conv(&self, layer: &str) -> Result<Conv> {
        Conv::plain(self.backend, self.weights(layer)?).with_context(|| layer.to_owned())
    }

    pub fn norm(&self, layer: &str, after: Activation) -> Result<LayerNorm> {
        let part = |name| self.onnx.tensor(&format!("{layer}.{name}"));
        LayerNorm::new(self.backend, part("gamma")?, part("beta")?, after)
    }
}
