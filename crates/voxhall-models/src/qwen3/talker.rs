//! The two language models. The talker picks each frame's first code, and the predictor the rest.
//!
//! [`Talker::step`] is the part that a GPU can capture as one graph: everything that differs between steps
//! is a tensor, and codes go from one depth to the next without leaving the device.

use anyhow::Result;
use candle_core::{Device, Tensor};

use super::config::{BOOKS, TalkerConfig};
use crate::checkpoint::{Entry, Weights};
use crate::nn::decoder::{Decoder, DepthDecoder, KvPool, Places};
use crate::nn::{Activation, Codebooks, Conv, ConvWeights, Fused, Linear, Precision};

pub(super) struct Talker {
    /// A third of the checkpoint, of which a step needs a few rows, so it stays on disk.
    pub text_table: Entry,
    text_projection: [Conv; 2],
    codebooks: Codebooks,
    backbone: Decoder,
    pub pool: KvPool,
    /// The first has a row for each code and then one for the stop token. The others are never sampled.
    heads: Vec<Linear>,
    /// Only where the talker is wider than the predictor.
    projection: Option<Linear>,
    predictor: DepthDecoder,
}

/// A step's input: any mix of prompt rows and rows that follow a frame.
pub(super) struct Rows {
    /// `[rows, text width]`.
    pub text: Tensor,
    /// `[rows, books]`.
    pub codes: Tensor,
    /// `[rows, width]`, and zero except where a speaker is cloned.
    pub speakers: Tensor,
}

/// The rows that a frame is drawn from.
pub(super) struct Speaking {
    rows: Tensor,
    depths: Places,
}

impl Talker {
    pub fn load(weights: &Weights, config: &TalkerConfig, pages: usize, max_batch: usize) -> Result<Self> {
        let (backend, precision, inner) = (weights.backend, weights.precision, weights.at("code_predictor"));
        let text_table = weights.entry("model.text_embedding.weight")?.clone();
        text_table.spot_check()?;
        let project = |name, after| {
            let layer = weights.at("text_projection").layer(name)?;
            Conv::with_precision(backend, precision, layer, Fused { after, ..Fused::default() })
        };
        let first_head = weights.layer("codec_head")?;
        let first_head = ConvWeights::stack(&[
            first_head.narrow_outputs(0, config.predictor.vocab_size)?,
            first_head.narrow_outputs(config.codec_eos_token_id as usize, 1)?,
        ]);
        let heads =
            [first_head].into_iter().chain((0..BOOKS - 1).map(|book| inner.at("lm_head").layer(book)));
        let tables = (0..BOOKS - 1).map(|book| inner.at("model.codec_embedding").at(book).compact("weight"));

        let projection =
            || Linear::new(backend, precision.max(Precision::Bf16), inner.layer("small_to_mtp_projection")?);
        Ok(Self {
            text_table,
            text_projection: [
                project("linear_fc1", Activation::Silu)?,
                project("linear_fc2", Activation::Identity)?,
            ],
            codebooks: Codebooks::new(
                [weights.compact("model.codec_embedding.weight")].into_iter().chain(tables),
            )?,
            backbone: Decoder::load(&weights.at("model"), &config.shape)?,
            pool: KvPool::new(&config.shape, precision, pages)?,
            heads: heads
                .map(|head| Linear::new(backend, precision, head?.without_bias()))
                .collect::<Result<_>>()?,
            projection: (config.predictor.shape.width != config.shape.width).then(projection).transpose()?,
            predictor: DepthDecoder::load(&inner.at("model"), &config.predictor.shape, BOOKS, max_batch)?,
        })
    }

    /// The bytes of state for each row of a batch.
    pub fn row_bytes(config: &TalkerConfig, precision: Precision) -> usize {
        KvPool::page_bytes(&config.predictor.shape, precision)
    }

    pub fn speaking(&self, rows: &[u32]) -> Result<Speaking> {
        Ok(Speaking { rows: Tensor::new(rows, &Device::Cpu)?, depths: self.predictor.places(rows.len())? })
    }

    pub fn embed(&self, rows: &Rows) -> Result<Tensor> {
        let (sounds, [first, second]) =
            ((self.codebooks.sum(&rows.codes)? + &rows.speakers)?, &self.text_projection);
        second.forward(&first.forward(&rows.text, None)?, Some(&sounds))
    }

    /// Runs the rows, and gives `[speaking, books]`. `choose` turns the logits for a book into its codes.
    pub fn step(
        &self,
        rows: &Rows,
        places: &Places,
        speaking: Option<&Speaking>,
        mut choose: impl FnMut(usize, &Tensor) -> Result<Tensor>,
    ) -> Result<Option<Tensor>> {
        let hidden = self.backbone.forward(self.embed(rows)?, places, &self.pool)?;
        let Some(Speaking { rows, depths }) = speaking else { return Ok(None) };
        let hidden = hidden.index_select(rows, 0)?;

        let mut codes = vec![choose(0, &self.heads[0].forward(&hidden, None)?)?];
        for book in 1..BOOKS {
            let x = self.codebooks.lookup(book - 1, &codes[book - 1])?;
            // The talker's state is the predictor's first position, and shares a pass with the second.
            let x = if book == 1 { Tensor::cat(&[&hidden, &x], 0)? } else { x };
            let x =
                self.projection.as_ref().map_or(Ok(x.clone()), |projection| projection.forward(&x, None))?;
            let state = self.predictor.forward(x, depths, book)?;
            codes.push(choose(book, &self.heads[book].forward(&state, None)?)?);
        }
        Ok(Some(Tensor::stack(&codes, 1)?))
    }
}
