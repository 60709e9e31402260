//! The causal transformer that language models and codecs are built on.
//!
//! A batch is a flat list of rows, each with its own position and block table. One stream's prefill and
//! another's next token therefore share a step, and streams may join or leave at any step.

mod config;
mod depth;
mod names;
mod projection;

use anyhow::Result;
use candle_core::{Device, Tensor};

use crate::Backend;
use crate::kv::{KvPool, Positions};
use crate::layers::{Activation, Linear, PagedAttention, Rope, RowFunction};
use crate::ops::{Eager, Ops};
use crate::weights::Weights;
pub use config::{Features, TransformerConfig};
pub use depth::DepthTransformer;
use projection::Projection;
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
        let layers =
            (0..config.layers).map(|index| Layer::load(&weights.at("layers").at(index), config, index));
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
    fn load(weights: &Weights, config: &TransformerConfig, index: usize) -> Result<Self> {
        let (backend, features, names) = (weights.backend, config.features, config.names());
        let attention = weights.at(names.attention);
        let scale =
            |index: usize| features.has_layer_scales.then(|| weights.tensor(names.scales[index])).transpose();
        let rotated = config.heads + config.key_heads;
        let order = features.has_adjacent_pairs.then(|| split_pairs(config, rotated, config.key_heads));
        // In int4, the values suffer most, and then the last projection of the first and last layers.
        let values = config.key_heads * config.head_width();
        let is_outer = !(config.layers / 8..config.layers * 7 / 8).contains(&index);
        let plain = Projection::default;
        let contract = Projection {
            scale: scale(1)?,
            has_spikes: features.has_spikes,
            spared: if is_outer { config.width } else { 0 },
            ..plain()
        };
        Ok(Self {
            attention_norm: norm(&weights.at(names.norms[0]), config)?,
            project: Projection { order, spared: values, ..plain() }.load(&attention, names.projections)?,
            attention: config.attention(&attention)?,
            merge: Projection { scale: scale(0)?, ..plain() }.load(&attention, &[names.merge])?,
            feed_norm: norm(&weights.at(names.norms[1]), config)?,
            expand: plain().load(weights, names.expand)?,
            activation: match features.is_classic {
                true => RowFunction::activation(backend, Activation::Gelu),
                false => RowFunction::swiglu(backend),
            },
            contract: contract.load(weights, &[names.contract])?,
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
