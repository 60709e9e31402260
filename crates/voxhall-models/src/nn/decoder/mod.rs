//! The decoder-only transformer that every autoregressive family is built on.
//!
//! A batch is a flat list of rows, each with its own position and page table. One stream's prefill and
//! another's next token therefore share a step, and streams may join or leave at any step. Positions and
//! tables are tensors, and nothing here loops over rows or reads a result back.

mod attention;
mod pool;
mod prefix;
mod shape;
#[cfg(test)]
mod tests;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};

use super::{Activation, ConvWeights, LayerNorm, Linear, RowFunction};
use crate::checkpoint::Weights;
pub(crate) use attention::Attention;
pub(crate) use pool::{KvPool, PAGE, Pages, Places};
pub(crate) use prefix::{PrefixCache, PrefixKey};
pub(crate) use shape::{Features, Shape};

const TURNED: [&str; 2] = ["self_attn.q_proj", "self_attn.k_proj"];

pub(crate) struct Decoder {
    layers: Vec<Layer>,
    last_norm: Option<Norm>,
    /// `[1, half a head]`.
    frequencies: Tensor,
}

struct Layer {
    attention_norm: Norm,
    /// Queries, keys and values side by side.
    project: Linear,
    attention: Attention,
    merge: Linear,
    feed_norm: Norm,
    expand: Linear,
    activation: RowFunction,
    contract: Linear,
}

enum Norm {
    Rms(RowFunction),
    Layer(LayerNorm),
}

impl Decoder {
    /// Takes the tensors that [`Shape::list`] names.
    pub fn load(weights: &Weights, shape: &Shape) -> Result<Self> {
        let layers = (0..shape.layers).map(|index| Layer::load(&weights.at("layers").at(index), shape));
        Ok(Self {
            layers: layers.collect::<Result<_>>()?,
            last_norm: (!shape.features.is_classic)
                .then(|| Norm::load(&weights.at("norm"), shape))
                .transpose()?,
            frequencies: Tensor::from_iter(shape.frequencies(), &Device::Cpu)?.unsqueeze(0)?,
        })
    }

    /// Runs `[rows, width]` through every layer and the last norm, adding the rows to `pool` as it goes.
    pub fn forward(&self, mut x: Tensor, places: &Places, pool: &KvPool) -> Result<Tensor> {
        let angles = places.positions.to_dtype(DType::F32)?.unsqueeze(1)?.broadcast_mul(&self.frequencies)?;
        let rotations = Tensor::cat(&[angles.cos()?, angles.sin()?], 1)?;
        for (layer, cache) in self.layers.iter().zip(&pool.layers) {
            let heads = layer.project.forward(&layer.attention_norm.forward(&x)?, None)?;
            x = layer
                .merge
                .forward(&layer.attention.forward(&heads, &rotations, places, cache)?, Some(&x))?;
            let hidden = layer.expand.forward(&layer.feed_norm.forward(&x)?, None)?;
            x = layer.contract.forward(&layer.activation.forward(&hidden)?, Some(&x))?;
        }
        self.last_norm.as_ref().map_or(Ok(x.clone()), |norm| norm.forward(&x))
    }
}

impl Layer {
    fn load(weights: &Weights, shape: &Shape) -> Result<Self> {
        let (backend, Features { is_classic, has_layer_scales, .. }) = (weights.backend, shape.features);
        let stacked = |names: &[&str]| {
            let layer = |name: &&str| match shape.features.has_adjacent_pairs && TURNED.contains(name) {
                true => weights.layer(name)?.split_pairs(shape.head_width()),
                false => weights.layer(name),
            };
            let stack = ConvWeights::stack(&names.iter().map(layer).collect::<Result<Vec<_>>>()?)?;
            let has_bias = weights.at(names[0]).entry("bias").is_ok();
            Linear::new(backend, weights.precision, if has_bias { stack } else { stack.without_bias() })
        };
        let scaled = |name: &str, scale: &str, has_spikes| {
            let mut layer = weights.layer(name)?;
            if has_layer_scales {
                layer = layer.scale_outputs(&weights.at(scale).tensor("scale")?)?;
            }
            Linear::with_spikes(backend, weights.precision, layer, has_spikes)
        };
        let (expand, activation, contract): (&[_], _, _) = match is_classic {
            true => (&["mlp.fc1"], RowFunction::activation(backend, Activation::Gelu), "mlp.fc2"),
            false => (&["mlp.gate_proj", "mlp.up_proj"], RowFunction::swiglu(backend), "mlp.down_proj"),
        };
        Ok(Self {
            attention_norm: Norm::load(&weights.at("input_layernorm"), shape)?,
            project: stacked(&["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"])?,
            attention: Attention::load(&weights.at("self_attn"), shape)?,
            merge: scaled("self_attn.o_proj", "self_attn_layer_scale", false)?,
            feed_norm: Norm::load(&weights.at("post_attention_layernorm"), shape)?,
            expand: stacked(expand)?,
            activation,
            contract: scaled(contract, "mlp_layer_scale", shape.features.has_spikes)?,
        })
    }
}

impl Norm {
    fn load(weights: &Weights, shape: &Shape) -> Result<Self> {
        Ok(match shape.features.is_classic {
            true => Self::Layer(LayerNorm::load(weights, shape.epsilon)?),
            false => {
                Self::Rms(RowFunction::rms_norm(weights.backend, weights.tensor("weight")?, shape.epsilon))
            }
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Rms(norm) => norm.forward(x),
            Self::Layer(norm) => norm.forward(x, None),
        }
    }
}
