//! The stochastic duration predictor: a small flow from noise to each phoneme's length.

use anyhow::{Context, Result, ensure};
use candle_core::Tensor;
use voxhall_nn::layers::{Activation, Conv, Depthwise, LayerNorm};
use voxhall_nn::read_back;

use super::source::Source;
use super::spline;

/// The splines that inference runs, in order. The first one trained (index 1) only ever changes the
/// channel that is thrown away.
const SPLINES: [usize; 3] = [7, 5, 3];

pub(super) struct DurationPredictor {
    context: Block,
    speaker: Option<Conv>,
    splines: Vec<Block>,
    shift: f32,
    scale: f32,
}

/// A projection in, a stack of dilated separable convolutions, and a projection out.
struct Block {
    input: Conv,
    layers: Vec<(Depthwise, LayerNorm, Conv, LayerNorm)>,
    output: Conv,
}

impl DurationPredictor {
    pub fn load(source: &Source) -> Result<Self> {
        let speaker = source.optional_weights("dp.cond")?.map(|weights| Conv::plain(source.backend, weights));
        let splines = SPLINES.iter().map(|index| Block::load(source, &format!("dp.flows.{index}")));
        let first = |tensor: Tensor| anyhow::Ok(read_back::<f32>(&tensor.flatten_all()?.get(0)?)?[0]);

        // The exporter folds the scale and renames it. It is what multiplies `z - shift`.
        let shifted = source.onnx.reader("Sub", "dp.flows.0.m").and_then(|node| node.output.first());
        let product = shifted.and_then(|value| source.onnx.reader("Mul", value));
        let scale = product.and_then(|node| node.input.iter().find_map(|value| source.onnx.fold(value)));
        Ok(Self {
            context: Block::load(source, "dp")?,
            speaker: speaker.transpose()?,
            splines: splines.collect::<Result<_>>()?,
            shift: first(source.onnx.tensor("dp.flows.0.m")?)?,
            scale: first(scale.context("it has no scale for dp.flows.0")?)?,
        })
    }

    /// Multiply-adds for each phoneme.
    pub fn row_cost(&self) -> usize {
        self.splines.iter().chain([&self.context]).map(Block::row_cost).sum()
    }

    /// The logarithm of each phoneme's length in frames, given a pair of noise values for each.
    pub fn forward(
        &self,
        hidden: &Tensor,
        speaker: Option<&Tensor>,
        mut z: Vec<[f32; 2]>,
    ) -> Result<Vec<f32>> {
        let speaker = self.speaker.as_ref().zip(speaker).map(|(projection, speaker)| {
            anyhow::Ok(projection.forward(speaker, None)?.repeat((z.len(), 1))?)
        });
        let context = self.context.forward(hidden, speaker.transpose()?.as_ref())?;
        let knot_scale = (context.dim(1)? as f32).sqrt().recip();
        for block in &self.splines {
            z.iter_mut().for_each(|pair| pair.reverse());
            let fixed = Tensor::from_iter(z.iter().map(|pair| pair[0]), hidden.device())?.unsqueeze(1)?;
            let knots = block.forward(&fixed, Some(&context))?;
            ensure!(knots.dim(1)? == spline::PARAMETERS, "its duration splines do not have ten bins");
            for (pair, knots) in z.iter_mut().zip(read_back(&knots)?.as_chunks().0) {
                pair[1] = spline::invert(pair[1], knots, knot_scale);
            }
        }
        Ok(z.iter().map(|pair| (pair[1] - self.shift) * self.scale).collect())
    }
}

impl Block {
    fn load(source: &Source, name: &str) -> Result<Self> {
        let layers = (0..source.count(&format!("{name}.convs.convs_sep"), "")).map(|index| {
            let part = |list| format!("{name}.convs.{list}.{index}");
            Ok((
                Depthwise::new(source.backend, source.weights(&part("convs_sep"))?)?,
                source.norm(&part("norms_1"), Activation::Gelu)?,
                source.conv(&part("convs_1x1"))?,
                source.norm(&part("norms_2"), Activation::Gelu)?,
            ))
        });
        Ok(Self {
            input: source.conv(&format!("{name}.pre"))?,
            layers: layers.collect::<Result<_>>()?,
            output: source.conv(&format!("{name}.proj"))?,
        })
    }

    fn row_cost(&self) -> usize {
        self.layers.iter().map(|layer| &layer.2).chain([&self.input, &self.output]).map(Conv::row_cost).sum()
    }

    fn forward(&self, x: &Tensor, condition: Option<&Tensor>) -> Result<Tensor> {
        let mut x = self.input.forward(x, condition)?;
        for (depthwise, first_norm, mix, second_norm) in &self.layers {
            let y = first_norm.forward(&depthwise.forward(&x)?, None)?;
            x = second_norm.forward(&mix.forward(&y, None)?, Some(&x))?;
        }
        self.output.forward(&x, None)
    }
}
