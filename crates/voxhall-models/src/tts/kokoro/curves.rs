//! Predicts the energy and the pitch, twice for each frame.

use anyhow::Result;
use candle_core::{Device, Tensor};
use voxhall_nn::layers::Conv;
use voxhall_nn::ops::{Eager, Extent, Graphs, Limits, Ops, Per, SignalOps};
use voxhall_nn::read_back;

use super::blocks::Block;
use super::plan::{GRAPH_FRAMES, MOST_FRAMES, Plan, Size};
use super::source::Source;
use super::voices::STYLE_WIDTH;

const ROWS_PER_FRAME: usize = 2;

struct Curve {
    blocks: [Block; 3],
    project: Conv,
}

/// A sentence, as a graph's batch.
struct Sentence {
    frames: usize,
    x: Vec<f32>,
    manner: Vec<f32>,
}

/// Takes a row for each frame in `x`. Leaves the energy in `hints` and the pitch in `x`, each as a column.
pub(super) fn plan(plan: &mut Plan, source: &Source) -> Result<()> {
    let (backend, curves) = (source.backend, [Curve::load(source, "N")?, Curve::load(source, "F0")?]);
    let width = source.weights("encoder.predictor.N.0.conv1")?.weight.dim(1)?;
    let limits = Limits { rows: MOST_FRAMES.div_ceil(GRAPH_FRAMES), streams: 1 };
    let graphs = Graphs::record(backend, limits, |ops| {
        let frames = ops.frames(GRAPH_FRAMES, |sentence: &Sentence| sentence.frames)?;
        let x = ops.signal(&frames, Extent::FRAMES, width, |sentence: &Sentence| sentence.x.clone())?;
        let manner =
            ops.values(Per::Stream, STYLE_WIDTH / 2, |sentence: &Sentence| sentence.manner.clone())?;
        both(ops, &curves, &x, &manner)
    })?;
    let size = Size::PerFrame(curves.iter().flat_map(|curve| &curve.blocks).map(Block::row_cost).sum());
    plan.add(if graphs.is_some() { size.on_gpu() } else { size }, move |work| {
        let columns = match &graphs {
            Some(graphs) => {
                let frames = work.x.dim(0)?;
                let sentence = Sentence { frames, x: read_back(&work.x)?, manner: read_back(&work.manner)? };
                let shape = (frames * ROWS_PER_FRAME, curves.len());
                let values =
                    graphs.run::<f32>(&sentence, frames.div_ceil(GRAPH_FRAMES), shape.0 * shape.1)?;
                Tensor::from_vec(values, shape, &Device::Cpu)?
            }
            None => both(&mut Eager::new(backend, &()), &curves, &work.x, &work.manner)?,
        };
        let column = |index| columns.narrow(1, index, 1)?.contiguous();
        (work.hints, work.x) = (column(0)?, column(1)?);
        Ok(())
    });
    Ok(())
}

/// Side by side.
fn both<O: SignalOps>(
    ops: &mut O,
    curves: &[Curve; 2],
    x: &O::Signal,
    manner: &O::Value,
) -> Result<O::Value> {
    let columns = [curves[0].predict(ops, x, manner)?, curves[1].predict(ops, x, manner)?];
    let joined = ops.join(columns.each_ref())?;
    ops.rows_of(joined)
}

impl Curve {
    fn load(source: &Source, name: &str) -> Result<Self> {
        let block = |index| {
            Block::load(
                source,
                &format!("encoder.predictor.{name}.{index}"),
                &format!("/encoder/{name}.{index}"),
            )
        };
        let project =
            Conv::plain(source.backend, source.weights(&format!("encoder.predictor.{name}_proj"))?)?;
        Ok(Self { blocks: [block(0)?, block(1)?, block(2)?], project })
    }

    fn predict<O: SignalOps>(&self, ops: &mut O, x: &O::Signal, manner: &O::Value) -> Result<O::Signal> {
        let x = self.blocks.iter().try_fold(x.clone(), |x, block| block.forward(ops, &x, manner))?;
        ops.convolve(&self.project, &x, &[])
    }
}
