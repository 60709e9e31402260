//! Builds layers from the ONNX file. Most weights lost their names in the export, and are found through their nodes.

use anyhow::Result;
use voxhall_nn::layers::{Activation, Conv, Fused, LayerNorm, Lstm, Snake, StyledNorm};
use voxhall_nn::weights::ConvWeights;
use voxhall_nn::{Backend, Precision};

use crate::source::onnx::OnnxWeights;

pub(super) struct Source<'a> {
    pub onnx: &'a OnnxWeights,
    pub backend: Backend,
    /// Of the decoder. The rest is exact, since it decides durations and pitch.
    pub precision: Precision,
}

impl Source<'_> {
    pub fn weights(&self, layer: &str) -> Result<ConvWeights> {
        Ok(self.onnx.conv(layer)?.weights)
    }

    /// Only the decoder's layers are rounded.
    pub fn conv(&self, layer: &str, weights: ConvWeights, fused: Fused) -> Result<Conv> {
        let precision = if layer.starts_with("decoder.") { self.precision } else { Precision::F32 };
        Conv::for_vocoder(self.backend, precision, weights, fused)
    }

    /// A linear layer, whose product's node has this name.
    pub fn linear(&self, layer: &str, node: &str) -> Result<ConvWeights> {
        let matrix = self.onnx.input_of(&format!("{node}/MatMul"), 1)?.t()?;
        Ok(ConvWeights {
            bias: Some(self.onnx.tensor(&format!("{layer}.bias"))?),
            ..ConvWeights::of_matrix(&matrix)?
        })
    }

    pub fn lstm(&self, node: &str) -> Result<Lstm> {
        let [input, recurrent, biases] =
            [1, 2, 3].map(|index| self.onnx.input_of(&format!("{node}/LSTM"), index));
        Lstm::new(self.backend, &input?, &recurrent?, &biases?)
    }

    pub fn norm(&self, layer: &str, [scale, shift]: [&str; 2], after: Activation) -> Result<LayerNorm> {
        let part = |name| self.onnx.tensor(&format!("{layer}.{name}"));
        LayerNorm::new(self.backend, part(scale)?, part(shift)?, after)
    }

    pub fn styled_norm(&self, layer: &str, after: Activation, snake: Option<Snake>) -> Result<StyledNorm> {
        let part = |name| self.onnx.tensor(&format!("{layer}.fc.{name}"));
        let project = ConvWeights { bias: Some(part("bias")?), ..ConvWeights::of_matrix(&part("weight")?)? };
        StyledNorm::new(self.backend, project, after, snake)
    }
}
