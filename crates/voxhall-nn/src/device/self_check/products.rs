//! A product for each size of tile.

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use voxhall_kernels::gpu::MOST_TILINGS;

use super::random;
use crate::layers::{Conv, Fused, Linear};
use crate::ops::{Graphs, Limits, Ops, Per};
use crate::weights::{Checkpoint, ConvWeights, Manifest};
use crate::{Backend, Precision, read_back};

pub(super) fn linear(backend: Backend, precision: Precision) -> Result<Vec<f32>> {
    each_size(backend, |weights| Linear::new(backend, precision, weights))
}

pub(super) fn vocoder(backend: Backend, precision: Precision) -> Result<Vec<f32>> {
    each_size(backend, |weights| {
        Conv::for_vocoder(backend, precision, weights, Fused::default()).map(Linear::Float)
    })
}

fn each_size(backend: Backend, pack: impl Fn(ConvWeights) -> Result<Linear>) -> Result<Vec<f32>> {
    // Every warp of the largest tile has some of the result, and the deepest ring of stages is gone round.
    let mut results = products(backend, &pack, [67, 72, 1472], true)?;
    // Ragged, and with so few tiles that blocks split their sums.
    for rows in [3, 40] {
        results.extend(products(backend, &pack, [rows, 70, 1100], false)?);
    }
    Ok(results)
}

/// A product, or with `tries_all` the same by each kernel in turn, repeated to a length that no precision changes.
fn products(
    backend: Backend,
    pack: impl Fn(ConvWeights) -> Result<Linear>,
    [rows, outputs, inputs]: [usize; 3],
    tries_all: bool,
) -> Result<Vec<f32>> {
    let mut manifest = Manifest::new(DType::F32);
    manifest.biased("layer", &[outputs, inputs]);
    let layer = pack(Checkpoint::random(&manifest).root(backend, Precision::F32).layer("layer")?)?;
    let (x, copies) = (random(0, rows * inputs), if tries_all { MOST_TILINGS } else { 1 });
    let graphs = Graphs::record(backend, Limits { rows: 1, streams: 1 }, |ops| {
        let x = ops.values(Per::Row, rows * inputs, Vec::clone)?.reshape(rows)?;
        let Some(matrix) = layer.matrix().filter(|_| tries_all) else { return ops.linear(&layer, &x, None) };
        let product = |tiling| {
            ops.trace.use_tiling(tiling);
            ops.linear(&layer, &x, None)
        };
        let parts = (0..matrix.tilings()).map(product).collect::<Result<Vec<_>>>()?;
        let parts = Vec::from_iter(parts.into_iter().cycle().take(copies));
        ops.concat(&parts)
    })?;
    if let Some(graphs) = graphs {
        return graphs.run(&x, 1, copies * rows * outputs);
    }
    let once: Vec<f32> =
        read_back(&layer.forward(&Tensor::from_vec(x, (rows, inputs), &Device::Cpu)?, None)?)?;
    Ok(once.repeat(copies))
}
