//! From audio to codes, a few frames at a time so that listeners do not stall.

use anyhow::Result;
use candle_core::{Device, Tensor};
use voxhall_nn::layers::{AngleQuantiser, Conv, Depthwise, Snake};
use voxhall_nn::read_back;
use voxhall_nn::weights::Weights;

use super::config::TAPS;
use super::{Config, DILATIONS, FRAME_CODES, FRAME_ROWS, LEVELS, ResidualUnit};

pub(crate) struct Encoder {
    first: Conv,
    blocks: Vec<Block>,
    last: Depthwise,
    levels: Vec<AngleQuantiser>,
    /// In samples.
    frame: usize,
    /// How many frames on either side a frame's codes depend on.
    margin: usize,
}

struct Block {
    units: Vec<ResidualUnit>,
    snake: Depthwise,
    downsample: Conv,
    stride: usize,
}

impl Encoder {
    /// The frames in a step, apart from its margins.
    pub const STEP_FRAMES: usize = 12;

    pub fn load(weights: &Weights, config: &Config) -> Result<Self> {
        let (backend, model) = (weights.backend, weights.at("encoder.block"));
        let block = |(index, &stride)| {
            let block = model.at(index).at("block");
            Ok(Block {
                units: ResidualUnit::load_all(&block, 0)?,
                snake: Depthwise::only(backend, Snake::load(&block.at(3))?)?,
                downsample: Conv::plain(backend, block.layer(4)?.fold_strided(stride)?)?,
                stride,
            })
        };
        let level = |index| AngleQuantiser::load(&weights.at("quantizer.quantizers").at(index));
        let (reach, in_units) = (TAPS / 2, TAPS / 2 * DILATIONS.iter().sum::<usize>());
        let samples = reach
            + config
                .encoder_rates
                .iter()
                .rev()
                .fold(reach, |rows, stride| rows * stride + stride / 2 + in_units);
        Ok(Self {
            first: Conv::plain(backend, model.layer(0)?)?,
            blocks: (1..).zip(&config.encoder_rates).map(block).collect::<Result<_>>()?,
            last: Depthwise::new(backend, model.layer(config.encoder_rates.len() + 1)?)?,
            levels: (0..LEVELS.len()).map(level).collect::<Result<_>>()?,
            frame: config.frame(),
            margin: samples.div_ceil(config.frame()),
        })
    }

    fn frames(&self, clip: &[f32]) -> usize {
        clip.len().div_ceil(self.frame)
    }

    /// The codes of some frames of a clip, from the frame `first` on.
    fn encode(&self, clip: &[f32], first: usize) -> Result<Vec<u32>> {
        let count = Self::STEP_FRAMES.min(self.frames(clip) - first);
        let (start, end) =
            (first.saturating_sub(self.margin), self.frames(clip).min(first + count + self.margin));
        let samples = (start * self.frame..end * self.frame).map(|at| clip.get(at).copied().unwrap_or(0.0));
        let mut x = self.first.forward(&Tensor::from_iter(samples, &Device::Cpu)?.unsqueeze(1)?, None)?;
        for Block { units, snake, downsample, stride } in &self.blocks {
            for ResidualUnit { filters, mix } in units {
                x = mix.forward(&filters.forward(&x)?, Some(&x))?;
            }
            let (rows, padded) =
                (x.dim(0)? / stride, snake.forward(&x)?.pad_with_zeros(0, stride / 2, stride / 2)?);
            x = downsample.forward(&padded.reshape((rows + 1, ()))?, None)?.narrow(0, 0, rows)?;
        }
        self.quantise(
            self.last.forward(&x)?.narrow(0, (first - start) * FRAME_ROWS, count * FRAME_ROWS)?,
            count,
        )
    }

    fn quantise(&self, mut rest: Tensor, frames: usize) -> Result<Vec<u32>> {
        let (mut codes, width) = (vec![0; frames * FRAME_CODES], rest.dim(1)?);
        for (level, slots) in self.levels.iter().zip(LEVELS) {
            let groups = rest.reshape((frames * slots.len(), (), width))?;
            let (nearest, found) = level.quantise(&groups.mean(1)?)?;
            rest = groups.broadcast_sub(&found.unsqueeze(1)?)?;
            for (index, code) in read_back(&nearest)?.into_iter().enumerate() {
                codes[index / slots.len() * FRAME_CODES + slots[index % slots.len()]] = code;
            }
        }
        Ok(codes)
    }
}

impl crate::codec::Encoder for Encoder {
    /// A clip, and its codes so far.
    type State = (Vec<f32>, Vec<u32>);

    fn start(&self, samples: Vec<f32>) -> Result<Self::State> {
        Ok((samples, Vec::new()))
    }

    fn step(&self, states: &mut [&mut Self::State]) -> Result<Vec<Option<Vec<u32>>>> {
        let step = |(clip, codes): &mut Self::State| {
            codes.extend(self.encode(clip, codes.len() / FRAME_CODES)?);
            Ok((codes.len() == FRAME_CODES * self.frames(clip)).then(|| std::mem::take(codes)))
        };
        states.iter_mut().map(|state| step(state)).collect()
    }
}
