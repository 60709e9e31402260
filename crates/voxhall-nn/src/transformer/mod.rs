//! The causal transformer that language models and codecs are built on.
//!
//! A batch is a flat list of rows, each with its own position and block table. One stream's prefill and
//! another's next token therefore share a step, and streams may join or leave at any step.

mod config;
mod depth;
mod names;

use anyhow::Result;
use candle_core::{Device, Tensor};

use crate::Backend;
use crate::kv::{KvPool, Positions};
use crate::layers::{Activation, Linear, PagedAttention, Rope, RowFunction};
use crate::ops::{Eager, Ops};
use crate::weights::{ConvWeights, Weights};
pub use config::{Features, TransformerConfig};
pub use depth::DepthTransformer;
pub use voxhall_kernels::HEAD_STEP;

pub struct Transformer {
    backend: Backend,
    layers: Vec<Layer>,
    last_norm: Option<RowFunction>,
    pub rope: Rope,
}

struct Layer {
    attention_norm: RowFunction,
    /// Queries, keys and values side by side.
    project: Linear,
    attention: PagedAttention,
    merge: Linear,
    feed_norm: RowFunction,
    expand: Linear,
    activation: RowFunction,
    contract: Linear,
}

impl Transformer {
    /// Takes the tensors that [`TransformerConfig::list`] names.
    pub fn load(weights: &Weights, config: &TransformerConfig) -> Result<Self> {
        let layers = (0..config.layers).map(|index| Layer::load(&weights.at("layers").at(index), config));
        let frequencies = Tensor::from_iter(config.frequencies(), weights.backend.device())?.unsqueeze(0)?;
        Ok(Self {
            backend: weights.backend,
            layers: layers.collect::<Result<_>>()?,
            last_norm: (!config.features.is_classic)
                .then(|| norm(&weights.at("norm"), config))
                .transpose()?,
            rope: Rope { frequencies, is_rounded: config.features.rounds_rope },
        })
    }

    /// Runs `[rows, width]` through every layer, and adds the rows to `pool`.
    pub fn layers<O: Ops>(
        &self,
        ops: &mut O,
        mut x: O::Value,
        rows: &O::Rows,
        pool: &KvPool,
    ) -> Result<O::Value> {
        for (index, layer) in self.layers.iter().enumerate() {
            let normed = ops.map(&layer.attention_norm, &x, Some(&layer.project))?;
            let heads = ops.linear(&layer.project, &normed, None)?;
            let mixed = ops.attention(&layer.attention, heads, rows, (pool, index), &layer.merge)?;
            x = ops.linear(&layer.merge, &mixed, Some(x))?;
            let normed = ops.map(&layer.feed_norm, &x, Some(&layer.expand))?;
            let hidden = ops.linear(&layer.expand, &normed, None)?;
            let hidden = ops.map(&layer.activation, &hidden, Some(&layer.contract))?;
            x = ops.linear(&layer.contract, &hidden, Some(x))?;
        }
        Ok(x)
    }

    /// The last norm. `next` is any layer that alone will read the result.
    pub fn norm<O: Ops>(&self, ops: &mut O, x: &O::Value, next: Option<&Linear>) -> Result<O::Value> {
        self.last_norm.as_ref().map_or(Ok(x.clone()), |norm| ops.map(norm, x, next))
    }

    /// The layers and the last norm, run at once.
    pub fn forward(&self, x: Tensor, positions: &Positions, pool: &KvPool) -> Result<Tensor> {
        let ops = &mut Eager::new(self.backend, &());
        let rows = ops.fixed_positions(positions, &self.rope)?;
        let x = self.layers(ops, self.backend.place(&x)?, &rows, pool)?;
        self.norm(ops, &x, None)
    }
}

impl TransformerConfig {
    /// How many bytes less than their precision implies its layers take, where they keep a GGUF file's blocks.
    pub fn saved_bytes(&self, weights: &Weights) -> usize {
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
            parts.into_iter().map(|(weights, names)| weights.k_quant_saving(names)).sum::<usize>()
        };
        (0..self.layers).map(of_layer).sum()
    }

    /// `weights` have its norms, if it has any.
    pub fn attention(&self, weights: &Weights) -> Result<PagedAttention> {
        let norm = |name| {
            let mut scale = weights.tensor(name)?;
            if self.features.has_adjacent_pairs {
                scale = scale.index_select(&Tensor::new(split_pairs(self, 1, 0), &Device::Cpu)?, 0)?;
            }
            weights.backend.place(&scale)
        };
        let norms = || anyhow::Ok([norm("q_norm.weight")?, norm("k_norm.weight")?]);
        Ok(PagedAttention {
            backend: weights.backend,
            heads: self.heads,
            key_heads: self.key_heads,
            head_width: self.head_width(),
            window: self.features.window,
            norms: self.features.has_head_norms.then(norms).transpose()?,
            epsilon: self.epsilon,
        })
    }
}

impl Layer {
    fn load(weights: &Weights, config: &TransformerConfig) -> Result<Self> {
        let (backend, features, names) = (weights.backend, config.features, config.names());
        let attention = weights.at(names.attention);
        let linear =
            |weights: &Weights, names: &[&str], order: Option<&[u32]>, scale: Option<&Tensor>, has_spikes| {
                if scale.is_none()
                    && let Some(matrix) = weights.k_quant_matrix(names, order)?
                {
                    return Ok(Linear::KQuant(matrix));
                }
                let mut layers = names.iter().map(|name| weights.layer(name)).collect::<Result<Vec<_>>>()?;
                let has_bias = layers[0].bias.is_some();
                let mut layer =
                    if layers.len() == 1 { layers.remove(0) } else { ConvWeights::stack(&layers)? };
                drop(layers);
                layer.bias = layer.bias.filter(|_| has_bias);
                if let Some(order) = order {
                    layer = layer.select_outputs(&Tensor::new(order, &Device::Cpu)?)?;
                }
                if let Some(scale) = scale {
                    layer = layer.scale_outputs(scale)?;
                }
                Linear::with_spikes(backend, weights.precision, layer, has_spikes)
            };
        let scale =
            |index: usize| features.has_layer_scales.then(|| weights.tensor(names.scales[index])).transpose();
        let rotated = config.heads + config.key_heads;
        let order = features.has_adjacent_pairs.then(|| split_pairs(config, rotated, config.key_heads));
        Ok(Self {
            attention_norm: norm(&weights.at(names.norms[0]), config)?,
            project: linear(&attention, names.projections, order.as_deref(), None, false)?,
            attention: config.attention(&attention)?,
            merge: linear(&attention, &[names.merge], None, scale(0)?.as_ref(), false)?,
            feed_norm: norm(&weights.at(names.norms[1]), config)?,
            expand: linear(weights, names.expand, None, None, false)?,
            activation: match features.is_classic {
                true => RowFunction::activation(backend, Activation::Gelu),
                false => RowFunction::swiglu(backend),
            },
            contract: linear(weights, &[names.contract], None, scale(1)?.as_ref(), features.has_spikes)?,
        })
    }
}

/// The order of channels that has the even ones of each rotated head in its first half, and the odd ones in its
/// second. The heads that follow keep theirs.
fn split_pairs(config: &TransformerConfig, rotated: usize, others: usize) -> Vec<u32> {
    let (width, half) = (config.head_width(), config.head_width() / 2);
    let moved = (0..rotated * width).map(|at| at / width * width + at % half * 2 + at % width / half);
    let order = moved.chain(rotated * width..(rotated + others) * width);
    order.map(|at| at as u32).collect()
}

fn norm(weights: &Weights, config: &TransformerConfig) -> Result<RowFunction> {
    match config.features.is_classic {
        true => RowFunction::layer_norm(weights, config.epsilon),
        false => RowFunction::rms_norm(weights.backend, weights.tensor("weight")?, config.epsilon),
    }
}
