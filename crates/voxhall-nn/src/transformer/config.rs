//! A transformer's sizes, under the names that transformers gives them.

use anyhow::{Result, ensure};
use serde::Deserialize;
use voxhall_kernels::HEAD_STEP;

use super::names::{CLASSIC, FUSED, LLAMA, Names};
use crate::kv::KvShape;
use crate::weights::Manifest;

/// No real model comes near these, and with them no size overflows.
const MAX_WIDTH: usize = 1 << 16;
const MAX_COUNT: usize = 1 << 10;

#[derive(Clone, Debug, Deserialize)]
pub struct TransformerConfig {
    #[serde(rename = "hidden_size")]
    pub width: usize,
    #[serde(rename = "intermediate_size")]
    pub hidden: usize,
    #[serde(rename = "num_hidden_layers")]
    pub layers: usize,
    #[serde(rename = "num_attention_heads")]
    pub heads: usize,
    #[serde(rename = "num_key_value_heads")]
    pub key_heads: usize,
    pub head_dim: Option<usize>,
    #[serde(rename = "rms_norm_eps", alias = "norm_eps")]
    pub epsilon: f32,
    pub rope_theta: f32,
    /// The family sets these, since they come from the makers' code and not from its settings.
    #[serde(skip)]
    pub features: Features,
    /// Empty, or what each pair of channels has its frequency divided by.
    #[serde(skip)]
    pub rope_scales: Vec<f32>,
}

/// How a transformer differs from Llama.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    /// Queries and keys are normalised.
    pub has_head_norms: bool,
    /// Queries, keys and values have biases.
    pub has_biases: bool,
    /// RoPE rotates neighbouring channels together, and not the two halves of a head.
    pub has_adjacent_pairs: bool,
    /// The tensor names of Meta's own code, with queries, keys and values in one layer.
    pub has_fused_names: bool,
    /// RoPE's sines and cosines are rounded to bf16.
    pub rounds_rope: bool,
    /// Each branch is scaled by channel before it is added.
    pub has_layer_scales: bool,
    /// Layer norms, a plain GELU network, and no norm at the end.
    pub is_classic: bool,
    /// Single channels of the feed-forward layers are too large for 8 bits.
    pub has_spikes: bool,
    /// The most positions that a row sees.
    pub window: Option<usize>,
}

impl TransformerConfig {
    pub(crate) fn names(&self) -> &'static Names {
        match self.features {
            Features { has_fused_names: true, .. } => &FUSED,
            Features { is_classic: true, .. } => &CLASSIC,
            _ => &LLAMA,
        }
    }

    pub fn head_width(&self) -> usize {
        self.head_dim.unwrap_or(self.width / self.heads.max(1))
    }

    pub fn kv_shape(&self) -> KvShape {
        KvShape { layers: self.layers, key_heads: self.key_heads, head_width: self.head_width() }
    }

    /// The radians by which each pair of channels rotates for each position.
    pub fn frequencies(&self) -> impl Iterator<Item = f32> {
        (0..self.head_width() / 2).map(|pair| {
            let exponent = (2 * pair) as f32 / self.head_width() as f32;
            (f64::from(self.rope_theta).powf(exponent.into()) as f32).recip()
                / self.rope_scales.get(pair).unwrap_or(&1.0)
        })
    }

    pub fn check(&self) -> Result<()> {
        let counts = [self.layers, self.heads, self.key_heads, self.head_width()];
        let widths = [self.width, self.hidden, self.heads.saturating_mul(self.head_width())];
        ensure!(
            counts.iter().all(|count| (1..=MAX_COUNT).contains(count))
                && widths.iter().all(|width| (1..=MAX_WIDTH).contains(width))
                && self.heads.is_multiple_of(self.key_heads)
                && self.rope_theta >= 1.0
                && [0, self.head_width() / 2].contains(&self.rope_scales.len())
                && self.rope_scales.iter().all(|&scale| scale > 0.0)
                && (0.0..1.0).contains(&self.epsilon),
            "a transformer's sizes are out of range: {self:?}"
        );
        let head_width = self.head_width();
        ensure!(
            head_width.is_multiple_of(HEAD_STEP),
            "head_dim is {head_width}, not a multiple of {HEAD_STEP}"
        );
        Ok(())
    }

    /// The weights in all layers, which is also the multiply-adds for a row.
    pub fn weight_count(&self) -> usize {
        let feed = if self.features.is_classic { 2 } else { 3 };
        self.layers
            * self.width
            * (2 * (self.heads + self.key_heads) * self.head_width() + feed * self.hidden)
    }

    /// Adds the transformer's tensors to a manifest.
    pub fn list(&self, prefix: &str, manifest: &mut Manifest) {
        let (width, head, features, names) = (self.width, self.head_width(), self.features, self.names());
        let heads = match names.projections {
            [_] => vec![self.heads + 2 * self.key_heads],
            _ => vec![self.heads, self.key_heads, self.key_heads],
        };
        let layer = |is_biased| if is_biased { Manifest::biased } else { Manifest::weight };
        for index in 0..self.layers {
            let name = |part: &str| format!("{prefix}layers.{index}.{part}");
            let in_attention = |part: &str| name(&format!("{}.{part}", names.attention));
            for (part, heads) in names.projections.iter().zip(&heads) {
                layer(features.has_biases)(manifest, in_attention(part), &[heads * head, width]);
            }
            manifest.weight(in_attention(names.merge), &[width, self.heads * head]);
            names.norms.iter().for_each(|norm| layer(features.is_classic)(manifest, name(norm), &[width]));
            names.expand.iter().for_each(|part| manifest.weight(name(part), &[self.hidden, width]));
            manifest.weight(name(names.contract), &[width, self.hidden]);
            if features.has_head_norms {
                ["q_norm", "k_norm"].iter().for_each(|norm| manifest.weight(in_attention(norm), &[head]));
            }
            if features.has_layer_scales {
                names.scales.iter().for_each(|scale| manifest.add(name(scale), &[width]));
            }
        }
        if !features.is_classic {
            manifest.weight(format!("{prefix}norm"), &[width]);
        }
    }
}
