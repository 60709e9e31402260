//! Loads a layer's matrices, each in the narrowest form that its file and the precision allow.

use anyhow::Result;
use candle_core::{Device, Tensor};

use super::TransformerConfig;
use crate::Precision;
use crate::layers::Linear;
use crate::weights::{BLOCK, ConvWeights, Weights};

/// What is done to some stored matrices of one input, once their outputs are side by side.
#[derive(Default)]
pub(super) struct Projection {
    /// Of the outputs.
    pub order: Option<Vec<u32>>,
    /// A factor for each output.
    pub scale: Option<Tensor>,
    /// See [`Linear::with_spikes`]. Int4 leaves such a layer in int8.
    pub has_spikes: bool,
    /// How many of the last outputs have six bits in int4.
    pub spared: usize,
}

impl Projection {
    pub fn load(self, weights: &Weights, names: &[&str]) -> Result<Linear> {
        if self.scale.is_none()
            && let Some(matrix) = weights.quant_matrix(names, self.order.as_deref())?
        {
            return Ok(Linear::Quant(matrix));
        }
        let mut layer = match &names.iter().map(|name| weights.layer(name)).collect::<Result<Vec<_>>>()?[..] {
            [only] => only.clone(),
            layers if layers[0].bias.is_some() => ConvWeights::stack(layers)?,
            layers => ConvWeights::stack(layers)?.without_bias(),
        };
        if let Some(order) = self.order {
            layer = layer.select_outputs(&Tensor::new(order, &Device::Cpu)?)?;
        }
        if let Some(scale) = &self.scale {
            layer = layer.scale_outputs(scale)?;
        }
        if !self.has_spikes
            && let Some(matrix) = weights.int4_matrix(&layer, self.spared)?
        {
            return Ok(Linear::Quant(matrix));
        }
        Linear::with_spikes(weights.backend, weights.precision, layer, self.has_spikes)
    }
}

impl TransformerConfig {
    /// What its layers' matrices take in memory. In int4, that is the most.
    pub fn layer_bytes(&self, weights: &Weights) -> usize {
        let names = self.names();
        let of_layer = |index| {
            let layer = weights.at("layers").at(index);
            let attention = layer.at(names.attention);
            let parts = [
                (&attention, names.projections),
                (&attention, &[names.merge]),
                (&layer, names.expand),
                (&layer, &[names.contract]),
            ];
            parts.map(|(weights, names)| weights.quant_sizes(names)).concat()
        };
        let is_int4 = weights.precision == Precision::Int4 && self.width.is_multiple_of(BLOCK);
        let (kept, bytes): (Vec<_>, Vec<_>) = (0..self.layers).flat_map(of_layer).unzip();
        let rounded = self.weight_count().saturating_sub(kept.iter().sum()) * weights.precision.bytes();
        bytes.iter().sum::<usize>() + if is_int4 { rounded / 4 * 3 } else { rounded }
    }
}
