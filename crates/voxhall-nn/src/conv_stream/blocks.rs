//! Runs of causal layers that several codecs are built from.

use anyhow::Result;

use super::ConvGraph;
use crate::layers::{Activation, Conv, Depthwise, Fused, RowFunction, Snake};
use crate::weights::{Manifest, Weights};

/// Of the three residual units that follow each change of rate.
pub const DILATIONS: [usize; 3] = [1, 3, 9];
pub const CONVNEXT_EPSILON: f32 = 1e-6;
/// Narrower layers stay in cache and gain nothing from 16-bit weights.
const WIDE: usize = 1024;

pub fn upsample(graph: &mut ConvGraph, weights: &Weights, name: &str, stride: usize) -> Result<()> {
    let layer = weights.layer(name)?;
    let new = if layer.weight.dim(0)? >= WIDE { Conv::wide_vocoder } else { Conv::vocoder };
    graph.push_upsample(new(weights, layer.unfold_transposed(stride)?, Fused::default())?, stride, 0);
    Ok(())
}

pub fn convnext(graph: &mut ConvGraph, block: &Weights) -> Result<()> {
    let input = graph.last();
    let contract = block.layer("pwconv2")?.scale_outputs(&block.tensor("gamma")?)?;
    graph.push_depthwise(Depthwise::new(block.backend, block.layer("dwconv.conv")?)?);
    graph.push_map(RowFunction::layer_norm(&block.at("norm"), CONVNEXT_EPSILON)?);
    graph.push(Conv::wide_vocoder(block, block.layer("pwconv1")?, Fused::after(Activation::Gelu))?, &[]);
    graph.push(Conv::wide_vocoder(block, contract, Fused::default())?, &[input]);
    Ok(())
}

pub fn list_convnext(list: &mut Manifest, block: &str, width: usize) {
    list.biased(format!("{block}.dwconv.conv"), &[width, 1, 7]);
    list.biased(format!("{block}.norm"), &[width]);
    list.biased(format!("{block}.pwconv1"), &[4 * width, width]);
    list.biased(format!("{block}.pwconv2"), &[width, 4 * width]);
    list.add(format!("{block}.gamma"), &[width]);
}

/// Transposed convolutions under `weights`, each followed by a ConvNeXt block.
pub fn upsampler(graph: &mut ConvGraph, weights: &Weights, strides: &[usize]) -> Result<()> {
    for (index, &stride) in strides.iter().enumerate() {
        upsample(graph, &weights.at(index), "0.conv", stride)?;
        convnext(graph, &weights.at(index).at(1))?;
    }
    Ok(())
}

/// How the members of the Descript codec's family differ.
pub struct Descript {
    /// A residual unit's first Snake, its dilated convolution, its second Snake and its mix.
    pub unit_layers: [&'static str; 4],
    pub snake: fn(&Weights) -> Result<Snake>,
}

impl Descript {
    pub fn snake(&self, graph: &mut ConvGraph, weights: &Weights) -> Result<()> {
        graph.push_map(RowFunction::snake(weights.backend, (self.snake)(weights)?)?);
        Ok(())
    }

    pub fn unit(&self, graph: &mut ConvGraph, unit: &Weights, dilation: usize) -> Result<()> {
        let input = graph.last();
        let [first, dilated, second, mix] = self.unit_layers.map(|name| unit.at(name));
        self.snake(graph, &first)?;
        graph.conv(graph.last(), dilated.layer("conv")?.dilated(dilation), Fused::default(), &[])?;
        self.snake(graph, &second)?;
        graph.conv(graph.last(), mix.layer("conv")?, Fused::default(), &[input]).map(drop)
    }

    /// Transposed convolutions, each followed by three residual units. `last` follows the last layer.
    pub fn vocoder(
        &self,
        graph: &mut ConvGraph,
        weights: &Weights,
        strides: &[usize],
        last: Activation,
    ) -> Result<()> {
        const FIRST_NARROW_BLOCK: usize = 3;
        graph.conv(graph.last(), weights.layer("0.conv")?, Fused::default(), &[])?;
        for (index, &stride) in (1..).zip(strides) {
            let block = weights.at(index).at("block");
            if index == FIRST_NARROW_BLOCK {
                graph.regroup();
            }
            self.snake(graph, &block.at(0))?;
            upsample(graph, &block, "1.conv", stride)?;
            (2..)
                .zip(DILATIONS)
                .try_for_each(|(unit, dilation)| self.unit(graph, &block.at(unit), dilation))?;
        }
        self.snake(graph, &weights.at(strides.len() + 1))?;
        graph
            .conv(graph.last(), weights.at(strides.len() + 2).layer("conv")?, Fused::after(last), &[])
            .map(drop)
    }
}
