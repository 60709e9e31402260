//! From 30 s of spectrum to what the decoder attends to, in steps short enough not to stall listeners.

use anyhow::{Context, Result};
use candle_core::Tensor;
use voxhall_engine::model::Cost;
use voxhall_nn::layers::{Activation, Conv, FixedKv, Fused, LayerNorm, Linear};
use voxhall_nn::weights::{ConvWeights, Weights};
use voxhall_nn::{Backend, Precision};

use super::config::{EPSILON, POSITIONS, Sizes};
use super::layers::{FeedForward, Projections, linear};
use crate::cost::pass_cost;

/// At the nominal rates.
const STEP_SECONDS: f64 = 0.012;

pub(super) struct Encoder {
    backend: Backend,
    heads: usize,
    width: usize,
    convolutions: [Conv; 2],
    positions: Tensor,
    layers: Vec<(Projections, FeedForward)>,
    norm: LayerNorm,
    /// For each layer of the decoder: its keys and values.
    offers: Vec<Linear>,
    /// Rows go through a layer in this many blocks.
    blocks: usize,
    /// For a block of a layer, and for an offer.
    costs: [f64; 2],
}

pub(super) struct Encoding {
    steps_done: usize,
    /// The spectrum, then the first convolution's result, and at last the encoder's.
    whole: Tensor,
    /// For each block: its rows, and their queries, keys and values in the next layer.
    blocks: Vec<(Tensor, Tensor)>,
    /// All blocks' keys and values in the current layer.
    memory: Option<FixedKv>,
    pub offered: Vec<FixedKv>,
}

impl Encoding {
    pub fn new(spectrum: Tensor) -> Self {
        Self { steps_done: 0, whole: spectrum, blocks: Vec::new(), memory: None, offered: Vec::new() }
    }
}

impl Encoder {
    pub fn load(model: &Weights, sizes: &Sizes) -> Result<Self> {
        let (weights, &Sizes { width, hidden, heads, .. }) = (model.at("encoder"), sizes);
        let conv =
            |layer| Conv::new(model.backend, layer, Fused { after: Activation::Gelu, ..Fused::default() });
        let strided = weights.layer("conv2")?;
        let strided =
            ConvWeights { weight: strided.weight.pad_with_zeros(2, 0, 1)?, ..strided }.fold_strided(2)?;
        let layer = |index| {
            let (layer, scale) = (weights.at("layers").at(index), (sizes.head_width() as f64).sqrt().recip());
            Ok((
                Projections::load(&layer, "self_attn", scale, &["k_proj", "v_proj"])?,
                FeedForward::load(&layer)?,
            ))
        };
        let offer = |index| {
            let attention = model.at("decoder.layers").at(index).at("encoder_attn");
            linear(model, &[attention.layer("k_proj")?, attention.layer("v_proj")?])
        };
        let seconds =
            |weights, precision| POSITIONS as f64 * pass_cost(model.backend, weights, precision).own;
        let layer_seconds = seconds(width * (4 * width + 2 * hidden), model.precision)
            + seconds(2 * POSITIONS * width, Precision::F32);
        let blocks = (layer_seconds / STEP_SECONDS).ceil().min(32.0);
        Ok(Self {
            backend: model.backend,
            heads,
            width,
            convolutions: [conv(weights.layer("conv1")?)?, conv(strided)?],
            positions: weights.tensor("embed_positions.weight")?,
            layers: (0..sizes.encoder_layers).map(layer).collect::<Result<_>>()?,
            norm: LayerNorm::load(&weights.at("layer_norm"), EPSILON)?,
            offers: (0..sizes.decoder_layers).map(offer).collect::<Result<_>>()?,
            blocks: blocks as usize,
            costs: [layer_seconds / blocks, 2.0 * seconds(2 * width * width, model.precision)],
        })
    }

    pub fn is_done(&self, state: &Encoding) -> bool {
        state.offered.len() == self.offers.len()
    }

    pub fn cost(&self, state: &Encoding) -> Cost {
        Cost {
            shared: 0.0,
            own: self.costs[usize::from(state.steps_done > (self.layers.len() + 1) * self.blocks)],
        }
    }

    /// The first convolution; then each block through the second, and through each layer; then each offer.
    pub fn step(&self, state: &mut Encoding) -> Result<()> {
        state.steps_done += 1;
        let Some(index) = state.steps_done.checked_sub(2) else {
            let rows = self.convolutions[0].forward(&state.whole, None)?;
            state.whole = rows.pad_with_zeros(0, 1, 1)?.reshape((POSITIONS + 1, ()))?;
            return Ok(());
        };
        let (stage, block) = (index / self.blocks, index % self.blocks);
        if stage > self.layers.len() {
            if !state.blocks.is_empty() {
                state.whole = Tensor::cat(&state.blocks.drain(..).map(|(x, _)| x).collect::<Vec<_>>(), 0)?;
                state.memory = None;
            }
            state.offered.push(self.memory(&self.offers[state.offered.len()].forward(&state.whole, None)?)?);
            return Ok(());
        }
        let x = if stage == 0 {
            self.embed(&state.whole, block)?
        } else {
            self.through_layer(state, stage - 1, block)?
        };
        let result = match self.layers.get(stage) {
            Some((next, _)) => (x.clone(), next.before(&x)?),
            None => (self.norm.forward(&x, None)?, x),
        };
        if stage == 0 {
            state.blocks.push(result)
        } else {
            state.blocks[block] = result
        }
        Ok(())
    }

    fn embed(&self, pairs: &Tensor, block: usize) -> Result<Tensor> {
        let [start, end] = [block, block + 1].map(|block| block * POSITIONS / self.blocks);
        let (input, positions) =
            (pairs.narrow(0, start, end - start + 1)?, self.positions.narrow(0, start, end - start)?);
        Ok(self.convolutions[1].forward(&input, Some(&positions))?.narrow(0, 0, end - start)?)
    }

    fn through_layer(&self, state: &mut Encoding, layer: usize, block: usize) -> Result<Tensor> {
        if block == 0 {
            state.memory = Some(
                self.memory(&Tensor::cat(&state.blocks.iter().map(|(_, all)| all).collect::<Vec<_>>(), 0)?)?,
            );
        }
        let ((x, projected), (attention, feed)) = (&state.blocks[block], &self.layers[layer]);
        let queries = projected.narrow(1, 0, self.width)?.contiguous()?;
        let attended =
            FixedKv::attend(&[(state.memory.as_ref().context("the first block was skipped")?, queries)])?;
        feed.forward(&attention.after(&attended, x)?)
    }

    fn memory(&self, rows: &Tensor) -> Result<FixedKv> {
        FixedKv::new(self.backend, rows, self.heads, self.width / self.heads)
    }
}
