//! From the text by frame and the excitation to samples, as a list of stages.

use anyhow::{Context, Result};
use voxhall_nn::ops::SignalOps;

use super::blocks::Block;
use super::generator::{BRANCHES, Half, Synthesis, Upsample};
use super::source::Source;

const STRIDES: [usize; 2] = [10, 6];
/// The residual steps in a branch.
const STEPS: usize = 3;

pub(super) struct Stage {
    /// In multiply-adds.
    pub frame_cost: usize,
    layer: Layer,
}

enum Layer {
    Block {
        block: Box<Block>,
        takes_hints: bool,
    },
    /// Leaves the longer signal in `sum`, and the excitation at its rate in `x`.
    Upsample(Upsample),
    FirstBranch,
    NextBranch,
    FirstHalf(Half),
    /// The last of a branch also adds any `sum`.
    SecondHalf {
        half: Half,
        is_last: bool,
    },
    Synthesis(Synthesis),
}

/// What passes from stage to stage.
pub(super) struct Signals<S> {
    /// What the next stage works on. After the last, it is the samples.
    pub x: S,
    /// What each block but the first is told again.
    hints: S,
    excitation: S,
    /// The input of a residual step, that of several branches, and the sum of those so far.
    fork: Option<S>,
    trunk: Option<S>,
    sum: Option<S>,
}

impl<S> Signals<S> {
    pub fn new(x: S, hints: S, excitation: S) -> Self {
        Self { x, hints, excitation, fork: None, trunk: None, sum: None }
    }
}

pub(super) fn stages(source: &Source) -> Result<Vec<Stage>> {
    let mut stages = Vec::new();
    for name in ["encode", "decode.0", "decode.1", "decode.2", "decode.3"] {
        let block =
            Block::load(source, &format!("decoder.decoder.{name}"), &format!("/decoder/decoder/{name}"))?;
        let (frame_cost, takes_hints) = (block.row_cost(), name != "encode");
        stages.push(Stage { frame_cost, layer: Layer::Block { block: Box::new(block), takes_hints } });
    }
    let mut rate = 2;
    for (level, stride) in STRIDES.into_iter().enumerate() {
        rate *= stride;
        let upsample = Upsample::load(source, level, stride, rate)?;
        stages.push(Stage { frame_cost: rate * upsample.row_cost(), layer: Layer::Upsample(upsample) });
        add_branch(&mut stages, source, &format!("noise_res.{level}"), rate)?;
        for branch in 0..BRANCHES {
            let layer = if branch == 0 { Layer::FirstBranch } else { Layer::NextBranch };
            stages.push(Stage { frame_cost: 0, layer });
            add_branch(&mut stages, source, &format!("resblocks.{}", level * BRANCHES + branch), rate)?;
        }
    }
    let synthesis = Synthesis::load(source)?;
    stages.push(Stage { frame_cost: rate * synthesis.row_cost(), layer: Layer::Synthesis(synthesis) });
    Ok(stages)
}

/// `rate` is its rows for each frame.
fn add_branch(stages: &mut Vec<Stage>, source: &Source, block: &str, rate: usize) -> Result<()> {
    for step in 0..STEPS {
        let [first, half] = [Half::load(source, block, step, 1)?, Half::load(source, block, step, 2)?];
        stages.push(Stage { frame_cost: rate * first.row_cost(), layer: Layer::FirstHalf(first) });
        let (frame_cost, is_last) = (rate * half.row_cost(), step + 1 == STEPS);
        stages.push(Stage { frame_cost, layer: Layer::SecondHalf { half, is_last } });
    }
    Ok(())
}

impl Stage {
    pub fn is_in_generator(&self) -> bool {
        !matches!(self.layer, Layer::Block { .. })
    }

    /// Whether it is one of the generator's that start with a norm of `x`.
    pub fn has_generator_norm(&self) -> bool {
        matches!(self.layer, Layer::FirstHalf(_) | Layer::SecondHalf { .. })
    }

    pub fn describe<O: SignalOps>(
        &self,
        ops: &mut O,
        Signals { x, hints, excitation, fork, trunk, sum }: &mut Signals<O::Signal>,
        timbre: &O::Value,
    ) -> Result<()> {
        match &self.layer {
            Layer::Block { block, takes_hints } => {
                let input = if *takes_hints { ops.join([x, hints])? } else { x.clone() };
                *x = block.forward(ops, &input, timbre)?;
            }
            Layer::Upsample(upsample) => {
                let [long, excited] = upsample.forward(ops, x, excitation)?;
                (*x, *sum, *trunk) = (excited, Some(long), None);
            }
            Layer::FirstBranch => *trunk = Some(x.clone()),
            Layer::NextBranch => {
                *sum = Some(std::mem::replace(x, trunk.clone().context("a stage was skipped")?));
            }
            Layer::FirstHalf(half) => {
                let y = half.forward(ops, x, timbre, &[])?;
                *fork = Some(std::mem::replace(x, y));
            }
            Layer::SecondHalf { half, is_last } => {
                let residuals = [fork.take(), sum.take_if(|_| *is_last)];
                *x = half.forward(ops, x, timbre, &residuals.iter().flatten().collect::<Vec<_>>())?;
            }
            Layer::Synthesis(synthesis) => {
                *trunk = None;
                *x = synthesis.forward(ops, x)?;
            }
        }
        Ok(())
    }
}
