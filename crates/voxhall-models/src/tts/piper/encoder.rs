//! The transformer that reads phonemes.

use anyhow::{Context, Result};
use candle_core::Tensor;
use voxhall_nn::layers::{Activation, Conv, Fused, LayerNorm, RelativeAttention};

use super::source::Source;

pub(super) struct Encoder {
    embedding: Tensor,
    pub layers: Vec<EncoderLayer>,
    /// Gives each phoneme's mean latent, then the logarithm of its spread.
    pub project: Conv,
}

pub(super) struct EncoderLayer {
    attention: RelativeAttention,
    attention_norm: LayerNorm,
    expand: Conv,
    contract: Conv,
    output_norm: LayerNorm,
}

impl Encoder {
    pub fn load(source: &Source) -> Result<Self> {
        let table = source.onnx.embedding("input").context("it is not a Piper voice")?;
        let layers = (0..source.count("enc_p.encoder.attn_layers", ".conv_q"))
            .map(|index| EncoderLayer::load(source, index));
        Ok(Self {
            embedding: (&table * (table.dims2()?.1 as f64).sqrt())?,
            layers: layers.collect::<Result<_>>()?,
            project: source.conv("enc_p.proj")?,
        })
    }

    pub fn vocabulary(&self) -> usize {
        self.embedding.dims()[0]
    }

    pub fn embed(&self, ids: &[u32]) -> Result<Tensor> {
        Ok(self.embedding.embedding(&Tensor::new(ids, self.embedding.device())?)?)
    }
}

impl EncoderLayer {
    fn load(source: &Source, index: usize) -> Result<Self> {
        let name = |list: &str, part: &str| format!("enc_p.encoder.{list}.{index}{part}");
        let projection = |part| source.weights(&name("attn_layers", part));
        let projections =
            [projection(".conv_q")?, projection(".conv_k")?, projection(".conv_v")?, projection(".conv_o")?];
        let offsets = |part| anyhow::Ok(source.onnx.tensor(&name("attn_layers", part))?.squeeze(0)?);
        let relu = Fused { after: Activation::LeakyRelu(0.0), ..Fused::default() };
        Ok(Self {
            attention: RelativeAttention::new(
                source.backend,
                projections,
                offsets(".emb_rel_k")?,
                offsets(".emb_rel_v")?,
            )?,
            attention_norm: source.norm(&name("norm_layers_1", ""), Activation::Identity)?,
            expand: Conv::new(source.backend, source.weights(&name("ffn_layers", ".conv_1"))?, relu)?,
            contract: source.conv(&name("ffn_layers", ".conv_2"))?,
            output_norm: source.norm(&name("norm_layers_2", ""), Activation::Identity)?,
        })
    }

    /// Multiply-adds for this many phonemes.
    pub fn cost(&self, rows: usize) -> usize {
        self.attention.cost(rows) + rows * (self.expand.row_cost() + self.contract.row_cost())
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.attention_norm.forward(&self.attention.forward(x)?, None)?;
        let y = self.contract.forward(&self.expand.forward(&x, None)?, Some(&x))?;
        self.output_norm.forward(&y, None)
    }
}
