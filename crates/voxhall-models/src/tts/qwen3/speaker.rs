//! The speaker encoder, an ECAPA-TDNN: from a clip to one vector, a block at a time.

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};
use voxhall_nn::backend::reference::{sigmoid, softmax};
use voxhall_nn::layers::{Activation, Conv, Fused};
use voxhall_nn::mel::{Mel, mirrored};
use voxhall_nn::read_back;
use voxhall_nn::weights::Weights;

use super::config::SpeakerConfig;

const MAGNITUDE_BIAS: f32 = 1e-9;
pub(super) const MEL: Mel = Mel { sample_rate: 24_000, window: 1024, hop: 256, bands: 128 };
const RELU: Fused = Fused { before: Activation::Identity, after: Activation::LeakyRelu(0.0), gated: false };

pub(super) struct SpeakerEncoder {
    first: Mirrored,
    blocks: Vec<Block>,
    aggregate: Mirrored,
    /// The attention's first layer, split into its part for each row and its part for the whole clip.
    attend_to_row: Conv,
    attend_to_clip: Conv,
    attention: Conv,
    output: Conv,
}

/// A centred convolution and a ReLU, padded by reflection.
struct Mirrored {
    conv: Conv,
    reach: usize,
}

struct Block {
    enter: Mirrored,
    /// Each takes a slice of the channels, plus the result of the one before.
    scales: Vec<Mirrored>,
    leave: Mirrored,
    squeeze: Conv,
    excite: Conv,
}

/// The result of each step so far.
#[derive(Default)]
pub(super) struct SpeakerEncoding(Vec<Tensor>);

impl SpeakerEncoder {
    pub fn load(weights: &Weights, config: &SpeakerConfig) -> Result<Self> {
        let (backend, dilations, width) = (weights.backend, config.enc_dilations, config.enc_channels[4]);
        let block = |index: usize| {
            let block = weights.at("blocks").at(index);
            let scale = |scale| Mirrored::load(&block.at("res2net_block.blocks").at(scale), dilations[index]);
            Ok(Block {
                enter: Mirrored::load(&block.at("tdnn1"), 1)?,
                scales: (0..config.enc_res2net_scale - 1).map(scale).collect::<Result<_>>()?,
                leave: Mirrored::load(&block.at("tdnn2"), 1)?,
                squeeze: Conv::new(backend, block.layer("se_block.conv1")?, RELU)?,
                excite: Conv::plain(backend, block.layer("se_block.conv2")?)?,
            })
        };
        let attend = weights.layer("asp.tdnn.conv")?;
        Ok(Self {
            first: Mirrored::load(&weights.at("blocks.0"), dilations[0])?,
            blocks: (1..4).map(block).collect::<Result<_>>()?,
            aggregate: Mirrored::load(&weights.at("mfa"), dilations[4])?,
            attend_to_row: Conv::plain(backend, attend.narrow_inputs(0, width)?.without_bias())?,
            attend_to_clip: Conv::plain(backend, attend.narrow_inputs(width, 2 * width)?)?,
            attention: Conv::new(backend, weights.layer("asp.conv")?, Fused::before(Activation::Tanh))?,
            output: Conv::plain(backend, weights.layer("fc")?)?,
        })
    }

    /// Takes the next step, and gives the embedding after the last.
    pub fn step(
        &self,
        clip: &[f32],
        SpeakerEncoding(results): &mut SpeakerEncoding,
    ) -> Result<Option<Vec<f32>>> {
        let next = match (results.len(), results.last()) {
            (_, None) => self.first.forward(&MEL.log_spectrogram(clip, MAGNITUDE_BIAS)?)?,
            (done, Some(last)) if done <= self.blocks.len() => self.blocks[done - 1].forward(last)?,
            (done, _) if done == self.blocks.len() + 1 => {
                self.aggregate.forward(&Tensor::cat(&results[1..], 1)?)?
            }
            (_, Some(last)) => return self.pool(last).map(Some),
        };
        results.push(next);
        Ok(None)
    }

    fn pool(&self, x: &Tensor) -> Result<Vec<f32>> {
        let whole = self.attend_to_clip.forward(&statistics(x, None)?, None)?;
        let hidden = self.attend_to_row.forward(x, None)?.broadcast_add(&whole)?.relu()?;
        // candle reduces far faster along the last axis.
        let weights = softmax(&self.attention.forward(&hidden, None)?.t()?.contiguous()?, 1)?;
        read_back(&self.output.forward(&statistics(x, Some(&weights))?, None)?)
    }
}

/// The mean of each channel over time, then its deviation, in one row. `weights` is `[channels, time]`.
fn statistics(x: &Tensor, weights: Option<&Tensor>) -> Result<Tensor> {
    let average =
        |x: &Tensor| weights.map_or_else(|| x.mean_keepdim(1), |weights| (x * weights)?.sum_keepdim(1));
    let x = x.t()?.contiguous()?;
    let mean = average(&x)?;
    let deviation = average(&x.broadcast_sub(&mean)?.sqr()?)?.maximum(1e-12)?.sqrt()?;
    Ok(Tensor::cat(&[mean, deviation], 0)?.reshape((1, ()))?)
}

impl Mirrored {
    fn load(weights: &Weights, dilation: usize) -> Result<Self> {
        let layer = weights.layer("conv")?.dilated(dilation);
        Ok(Self {
            reach: layer.weight.dim(2)? / 2 * dilation,
            conv: Conv::new(weights.backend, layer, RELU)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let rows = x.dim(0)?;
        ensure!(self.reach < rows, "the clip is too short");
        let padded = x.index_select(&Tensor::from_iter(mirrored(rows, self.reach), &Device::Cpu)?, 0)?;
        Ok(self.conv.forward(&padded, None)?.narrow(0, self.reach, rows)?)
    }
}

impl Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut slices = self.enter.forward(x)?.chunk(self.scales.len() + 1, 1)?;
        for (index, scale) in (1..).zip(&self.scales) {
            let input =
                if index == 1 { slices[1].contiguous()? } else { (&slices[index] + &slices[index - 1])? };
            slices[index] = scale.forward(&input)?;
        }
        let y = self.leave.forward(&Tensor::cat(&slices, 1)?.contiguous()?)?;
        let gates = sigmoid(&self.excite.forward(&self.squeeze.forward(&y.mean_keepdim(0)?, None)?, None)?)?;
        Ok((y.broadcast_mul(&gates)? + x)?)
    }
}
