//! Adds the decoder to a plan: stage by stage on the CPU, or as one graph on a GPU.

use anyhow::{Context, Result};
use candle_core::{Device, Tensor};
use voxhall_nn::layers::channel_moments;
use voxhall_nn::ops::{Eager, Extent, Graphs, Limits, Per, SignalOps};
use voxhall_nn::{Backend, Precision, read_back};

use super::FRAME;
use super::decoder::{self, Signals, Stage};
use super::drafts::Norms;
use super::excitation::{BINS, HOP};
use super::plan::{GRAPH_FRAMES, MOST_FRAMES, Plan, Size, Work};
use super::source::Source;
use super::voices::STYLE_WIDTH;

const SPECTRUM: Extent = Extent { rate: FRAME / HOP, extra: 1 };
/// The pitch and the energy, which follow the text in the decoder's input and in its hints.
const CURVES: usize = 2;
/// Those of the generator's longest signals.
const CHANNELS: usize = 128;
/// How many of them a graph has room for: in `f32`, as where the excitation comes in, and at its own precision.
const EXACT_SIGNALS: usize = 3;
const OTHER_SIGNALS: usize = 4;

/// A sentence, as a graph's batch.
pub(super) struct Inputs {
    frames: usize,
    timbre: Vec<f32>,
    x: Vec<f32>,
    hints: Vec<f32>,
    excitation: Vec<f32>,
}

/// What the graph for the longest sentence takes, in bytes.
pub(super) fn graph_bytes(precision: Precision) -> usize {
    let channel = EXACT_SIGNALS * size_of::<f32>() + OTHER_SIGNALS * precision.max(Precision::Bf16).bytes();
    let row = CHANNELS * channel + 2 * BINS * size_of::<f32>();
    MOST_FRAMES * SPECTRUM.rate * row
}

/// Ends a prelude by gathering the graph's megabytes of input, so that the GPU's executor need not.
pub(super) fn end_prelude(prelude: &mut Plan) {
    prelude.add(Size::PerFrame(0), |work| {
        work.inputs = Some(Inputs::of(work)?);
        let empty = Tensor::new(&[0_f32; 0], &Device::Cpu)?;
        (work.x, work.hints, work.excitation) = (empty.clone(), empty.clone(), empty);
        Ok(())
    });
}

/// Takes what the prosody leaves, or on a GPU what [`end_prelude`] does, and leaves the samples in `x`.
pub(super) fn plan(plan: &mut Plan, source: &Source) -> Result<()> {
    let (backend, stages) = (source.backend, decoder::stages(source)?);
    let (summary, text, _) = source.weights("decoder.decoder.asr_res.0")?.weight.dims3()?;
    let limits = Limits { rows: MOST_FRAMES.div_ceil(GRAPH_FRAMES), streams: 1 };
    let Some(graphs) = Graphs::record(backend, limits, |ops| describe(ops, &stages, [text, summary]))? else {
        add_stages(plan, backend, stages);
        return Ok(());
    };
    plan.map(Size::PerFrame(stages.iter().map(|stage| stage.frame_cost).sum()), move |work| {
        let inputs = work.inputs.as_ref().context("the prelude has not run")?;
        let len = inputs.frames * FRAME;
        Ok(Tensor::from_vec(
            graphs.run::<f32>(inputs, inputs.frames.div_ceil(GRAPH_FRAMES), len)?,
            len,
            &Device::Cpu,
        )?)
    });
    Ok(())
}

fn add_stages(plan: &mut Plan, backend: Backend, stages: Vec<Stage>) {
    let mut norms = 0..;
    for stage in stages {
        if stage.is_in_generator() && !plan.can_draft() {
            plan.begin_generator();
        }
        let norm = stage.has_generator_norm().then(|| norms.next()).flatten();
        plan.add(Size::PerFrame(stage.frame_cost), move |work| {
            let first = || Signals::new(work.x.clone(), work.hints.clone(), work.excitation.clone());
            let signals = work.signals.get_or_insert_with(first);
            let known = work.moments.take();
            let moments = match (&mut work.norms, norm) {
                (Norms::Recorded(all), Some(_)) => {
                    all.push(known.map_or_else(|| channel_moments(backend, &signals.x), Ok)?);
                    all.last().cloned()
                }
                (Norms::Given(all), Some(norm)) => Some(all[norm].clone()),
                _ => norm.and(known),
            };
            let mut ops = Eager { moments, ..Eager::new(backend, &()) };
            stage.describe(&mut ops, signals, &work.timbre)?;
            work.moments = ops.moments;
            Ok(())
        });
    }
    plan.add(Size::PerFrame(0), |work| {
        work.x = work.signals.take().context("the decoder has not run")?.x;
        Ok(())
    });
}

impl Inputs {
    fn of(work: &Work) -> Result<Self> {
        Ok(Self {
            frames: work.x.dim(0)?,
            timbre: read_back(&work.timbre)?,
            x: read_back(&work.x)?,
            hints: read_back(&work.hints)?,
            excitation: read_back(&work.excitation)?,
        })
    }
}

/// `text` and `summary` are the channels that come before the curves.
fn describe<O: SignalOps<Batch = Inputs>>(
    ops: &mut O,
    stages: &[Stage],
    [text, summary]: [usize; 2],
) -> Result<O::Value> {
    let frames = ops.frames(GRAPH_FRAMES, |inputs: &Inputs| inputs.frames)?;
    let timbre = ops.values(Per::Stream, STYLE_WIDTH / 2, |inputs: &Inputs| inputs.timbre.clone())?;
    let mut signals = Signals::new(
        ops.signal(&frames, Extent::FRAMES, text + CURVES, |inputs: &Inputs| inputs.x.clone())?,
        ops.signal(&frames, Extent::FRAMES, summary + CURVES, |inputs: &Inputs| inputs.hints.clone())?,
        ops.signal(&frames, SPECTRUM, 2 * BINS, |inputs: &Inputs| inputs.excitation.clone())?,
    );
    stages.iter().try_for_each(|stage| stage.describe(ops, &mut signals, &timbre))?;
    ops.rows_of(signals.x)
}
