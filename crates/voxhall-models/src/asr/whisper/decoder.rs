//! Whisper's decoder, over a batch in which each lane has its own audio.

use std::ops::Range;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use voxhall_nn::kv::{BlockTable, KvPool, PAGE, Positions};
use voxhall_nn::layers::{AttentionRows, FixedKv, LayerNorm, Linear, PagedAttention, Rope};
use voxhall_nn::weights::Weights;
use voxhall_nn::{Precision, read_back};

use super::config::{CONTEXT, EPSILON, Sizes};
use super::layers::{FeedForward, Projections};

pub(super) const WINDOW_PAGES: usize = CONTEXT / PAGE;

pub(super) struct Decoder {
    table: Tensor,
    positions: Tensor,
    layers: Vec<(Projections, Projections, FeedForward)>,
    attention: PagedAttention,
    /// It rotates by nothing, since positions here are learnt.
    rope: Rope,
    norm: LayerNorm,
    head: Linear,
    alignment_heads: Vec<(usize, usize)>,
    pub pool: KvPool,
}

pub(super) struct Lane<'a> {
    /// All of them so far, of which those at `positions` are fed.
    pub tokens: &'a [u32],
    pub positions: Range<usize>,
    pub pages: &'a BlockTable,
    pub audio: &'a [FixedKv],
    /// How many of the audio's positions to follow, and for each alignment head where its weights go.
    pub cross_attention: Option<(usize, &'a mut Vec<Vec<f32>>)>,
}

impl Decoder {
    pub fn load(
        weights: &Weights,
        sizes: &Sizes,
        alignment_heads: &[(usize, usize)],
        windows: usize,
    ) -> Result<Self> {
        let layer = |index| {
            let (layer, scale) = (weights.at("layers").at(index), (sizes.head_width() as f64).sqrt().recip());
            // The paged kernel scales its own queries.
            let own = Projections::load(&layer, "self_attn", 1.0, &["k_proj", "v_proj"])?;
            Ok((own, Projections::load(&layer, "encoder_attn", scale, &[])?, FeedForward::load(&layer)?))
        };
        let shape = sizes.decoder_shape()?;
        let frequencies = Tensor::zeros((1, sizes.head_width() / 2), DType::F32, &Device::Cpu)?;
        // The makers' weights were trained in f16, so that loses nothing.
        let dtype = if weights.precision == Precision::F32 { DType::F32 } else { DType::F16 };
        Ok(Self {
            table: weights.entry("embed_tokens.weight")?.rows_as(0..sizes.tokens, dtype)?,
            positions: weights.tensor("embed_positions.weight")?,
            layers: (0..sizes.decoder_layers).map(layer).collect::<Result<_>>()?,
            attention: shape.attention(weights)?,
            rope: Rope { frequencies, is_rounded: false },
            norm: LayerNorm::load(&weights.at("layer_norm"), EPSILON)?,
            head: Linear::new(weights.backend, weights.precision, weights.layer("embed_tokens")?)?,
            alignment_heads: alignment_heads.to_vec(),
            pool: KvPool::new(weights.backend, shape.kv_shape(), weights.precision, windows * WINDOW_PAGES)?,
        })
    }

    /// `[lanes, tokens]`: the logits after each lane's last row.
    pub fn forward(&self, lanes: &mut [Lane]) -> Result<Tensor> {
        let tokens: Vec<_> =
            lanes.iter().flat_map(|lane| &lane.tokens[lane.positions.clone()]).copied().collect();
        let positions = Positions::new(lanes.iter().map(|lane| (&lane.pages[..], lane.positions.clone())));
        let rows = AttentionRows::new(&positions, &self.rope)?;
        let text = self.table.index_select(&Tensor::new(tokens, &Device::Cpu)?, 0)?.to_dtype(DType::F32)?;
        let mut x = (text + self.positions.index_select(&rows.positions, 0)?)?;
        let mut ends = vec![0];
        lanes.iter().for_each(|lane| ends.push(ends[ends.len() - 1] + lane.positions.len()));

        for (index, (own, across, feed)) in self.layers.iter().enumerate() {
            x = own.after(&self.attention.forward(&own.before(&x)?, &rows, &self.pool, index)?, &x)?;
            let (queries, mut questions) = (across.before(&x)?, Vec::new());
            for (lane, rows) in lanes.iter_mut().zip(ends.windows(2)) {
                let (audio, queries) = (&lane.audio[index], queries.narrow(0, rows[0], rows[1] - rows[0])?);
                if let Some((positions, cross_attention)) = &mut lane.cross_attention {
                    cross_attention.resize(self.alignment_heads.len(), Vec::new());
                    for ((_, head), rows) in self
                        .alignment_heads
                        .iter()
                        .zip(cross_attention.iter_mut())
                        .filter(|(at, _)| at.0 == index)
                    {
                        rows.extend(read_back::<f32>(&audio.weights(&queries, *head, *positions)?)?);
                    }
                }
                questions.push((audio, queries));
            }
            x = feed.forward(&across.after(&FixedKv::attend(&questions)?, &x)?)?;
        }
        let last_rows = Tensor::from_iter(ends[1..].iter().map(|&end| end as u32 - 1), &Device::Cpu)?;
        self.head.forward(&self.norm.forward(&x.index_select(&last_rows, 0)?, None)?, None)
    }
}
