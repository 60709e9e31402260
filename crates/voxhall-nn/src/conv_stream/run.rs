//! Runs a graph on the CPU or the reference backend. No row is computed twice, and any chunking gives the same bits.
//!
//! A centred graph works back from the output that is wanted to the rows that each layer must compute, in whole
//! Winograd blocks. A causal graph convolves each frame as if nothing followed it, which pins those blocks to the
//! frames and adds no lookahead.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use candle_core::{Device, Tensor};

use super::graph::{Body, ConvGraph, Layer};
use super::history::History;
use crate::Noise;
use crate::kv::{BlockTable, Positions};
use crate::layers::{Conv, Function, Lane, Snake, Window};

/// The length of a stream whose end is not known yet.
const OPEN: usize = usize::MAX;
const FRAMES_PER_THREAD: usize = 2;

/// One stream's place in a graph.
pub struct GraphState {
    /// Rows in the whole input.
    len: usize,
    /// For each signal.
    pub(super) histories: Vec<History>,
    /// For each layer, as are the rest.
    pub(super) steps_done: Vec<usize>,
    /// Only for those that are conditioned.
    biases: Vec<Option<Tensor>>,
    /// Empty but for transformers.
    pub(super) rings: Vec<BlockTable>,
    pub(super) noise: Noise,
}

impl ConvGraph {
    /// Begins a stream of `len` input rows. `condition` is `[1, channels]`.
    pub fn start(&self, len: usize, condition: Option<&Tensor>) -> Result<GraphState> {
        let biases = self.layers.iter().map(|layer| match (&layer.body, &layer.conditioning) {
            (Body::Conv(conv), Some(projection)) => {
                let condition = condition.context("the model needs a speaker")?;
                Ok(Some(projection.forward(condition, Some(&conv.bias.unsqueeze(0)?))?.squeeze(0)?))
            }
            _ => Ok(None),
        });
        let mut rings = vec![BlockTable::new(); self.layers.len()];
        for (index, attention) in self.transformers() {
            rings[index] = attention.pool.lease(attention.ring_pages)?;
        }
        Ok(GraphState {
            len,
            histories: vec![History::default(); self.rates.len()],
            steps_done: vec![0; self.layers.len()],
            biases: biases.collect::<Result<_>>()?,
            rings,
            noise: Noise::new(0),
        })
    }

    /// Begins a stream whose end is not known.
    pub fn start_open(&self, noise: Noise) -> Result<GraphState> {
        Ok(GraphState { noise, ..self.start(OPEN, None)? })
    }

    /// The multiply-adds behind the first `rows` of a long output, and the input rows that they read.
    pub fn cost_of_first(&self, rows: usize) -> (usize, usize) {
        let (steps, input) = self.demand(OPEN, rows);
        (self.layers.iter().zip(steps).map(|(layer, steps)| steps * layer.body.row_cost()).sum(), input)
    }

    /// How many input rows, from the start, the output up to row `end` depends on.
    pub fn input_needed(&self, state: &GraphState, end: usize) -> usize {
        self.demand(state.len, end).1
    }

    /// For a centred graph: brings each stream's output at least up to its given row, and returns the rows that are
    /// new. Each layer runs once for the whole batch.
    pub fn run(&self, streams: &mut [(&mut GraphState, usize)]) -> Result<Vec<Option<Tensor>>> {
        let mut targets = Vec::new();
        for (state, end) in streams.iter() {
            let (steps, input) = self.demand(state.len, *end);
            ensure!(input <= state.fed(), "the graph needs {input} rows and was fed {}", state.fed());
            targets.push(steps);
        }
        let mut states: Vec<_> = streams.iter_mut().map(|(state, _)| &mut **state).collect();
        for index in 0..self.layers.len() {
            let due = states.iter().zip(&targets).map(|(state, steps)| state.steps_done[index]..steps[index]);
            let due: Vec<_> = due.enumerate().filter(|(_, steps)| !steps.is_empty()).collect();
            self.run_layer(index, &mut states, &due)?;
        }
        Ok(states.iter_mut().map(|state| state.histories[self.last().0].take_from(0).pop()).collect())
    }

    /// For a causal graph: gives each stream an output for each frame that it has been fed. Up to any
    /// [regrouping](Self::regroup), each layer runs once for them all.
    pub fn run_frames(&self, states: &mut [&mut GraphState]) -> Result<Vec<Vec<Tensor>>> {
        let regrouped = self.regrouped.unwrap_or(self.layers.len());
        self.run_causal(0..regrouped, states)?;
        if let Some(layer) = self.layers.get(regrouped) {
            let mut frames = Vec::new();
            for (stream, state) in states.iter_mut().enumerate() {
                let unread = state.histories[layer.input.0].take_from(state.steps_done[regrouped]);
                frames.extend(unread.into_iter().map(|frame| (stream, frame)));
            }
            for group in frames.chunks(FRAMES_PER_THREAD * rayon::current_num_threads()) {
                for (stream, frame) in group {
                    states[*stream].histories[layer.input.0].push(frame.clone());
                }
                self.run_causal(regrouped..self.layers.len(), states)?;
            }
        }
        Ok(states.iter_mut().map(|state| state.histories[self.last().0].take_from(0)).collect())
    }

    /// Takes the frames that have been fed through the transformers, and no further.
    pub(super) fn skim(&self, state: &mut GraphState) -> Result<()> {
        let vocoder = self.vocoder_start();
        self.run_causal(0..vocoder, &mut [&mut *state])?;
        state.histories[self.layers[vocoder].input.0].take_from(state.steps_done[vocoder]);
        Ok(())
    }

    fn run_causal(&self, layers: Range<usize>, states: &mut [&mut GraphState]) -> Result<()> {
        for index in layers {
            let mut due = Vec::new();
            for (stream, state) in states.iter().enumerate() {
                let frames = state.histories[self.layers[index].input.0].spans_from(state.steps_done[index]);
                due.extend(frames.into_iter().map(|steps| (stream, steps)));
            }
            self.run_layer(index, states, &due)?;
        }
        Ok(())
    }

    /// `due` has runs of steps, each with the index of its stream, and a stream's together and in order.
    fn run_layer(
        &self,
        index: usize,
        states: &mut [&mut GraphState],
        due: &[(usize, Range<usize>)],
    ) -> Result<()> {
        if due.is_empty() {
            return Ok(());
        }
        let layer = &self.layers[index];
        let window = |(stream, steps): &(usize, Range<usize>)| {
            let end = if self.is_causal { steps.end } else { OPEN };
            states[*stream].histories[layer.input.0].window(steps.start..end, layer.padding)
        };
        let frames = || {
            due.iter().map(|run| window(run)?.fresh.context("a frame is empty")).collect::<Result<Vec<_>>>()
        };
        let results = match &layer.body {
            Body::Conv(conv) | Body::Noisy(conv, _) => {
                let lanes =
                    due.iter().map(|run| states[run.0].lane(index, layer, conv, run.1.clone(), window(run)?));
                let snake = layer.input.0.checked_sub(self.inputs).and_then(|maker| self.fused_snake(maker));
                conv.run(&lanes.collect::<Result<Vec<_>>>()?, snake)?
            }
            Body::Depthwise(filters) => {
                let lanes = due.iter().map(|run| Ok((run.1.len(), window(run)?)));
                filters.run(&lanes.collect::<Result<Vec<_>>>()?)?
            }
            Body::Map(_) if self.fused_snake(index).is_some() => frames()?,
            Body::Map(function) => function.forward_each(&frames()?)?,
            Body::Fold(rows) => frames()?.iter().map(|frame| fold(frame, *rows)).collect::<Result<_>>()?,
            Body::Attention(attention) => {
                let positions = Positions::new(
                    due.iter().map(|(stream, steps)| (&states[*stream].rings[index][..], steps.clone())),
                );
                let x = attention.transformer.forward(
                    Tensor::cat(&frames()?, 0)?,
                    &positions,
                    &attention.pool,
                )?;
                let mut end = 0;
                let part = |(_, steps): &(usize, Range<usize>)| {
                    end += steps.len();
                    x.narrow(0, end - steps.len(), steps.len())
                };
                due.iter().map(part).collect::<Result<_, _>>()?
            }
        };
        for ((stream, steps), rows) in due.iter().zip(results) {
            self.store(states[*stream], index, steps, rows)?;
        }
        due.chunk_by(|a, b| a.0 == b.0).try_for_each(|runs| self.release(states[runs[0].0], index))
    }

    /// A Snake that only a convolution reads is left for that to apply, which saves a pass through memory.
    fn fused_snake(&self, index: usize) -> Option<&Snake> {
        let Body::Map(function) = &self.layers[index].body else { return None };
        let Function::Snake(snake) = &function.1 else { return None };
        let &[(reader, _)] = &self.readers[self.inputs + index][..] else { return None };
        let Layer { body, input, .. } = &self.layers[reader];
        let is_fused =
            matches!(body, Body::Conv(_)) && input.0 == self.inputs + index && self.backend.tuned().is_some();
        is_fused.then_some(snake)
    }

    /// The steps that each layer must have taken for the output to reach `end`, and the input they read.
    fn demand(&self, len: usize, end: usize) -> (Vec<usize>, usize) {
        let mut needed = vec![0; self.rates.len()];
        needed[self.last().0] = end;
        let mut steps = vec![0; self.layers.len()];
        for (index, layer) in self.layers.iter().enumerate().rev() {
            let output = self.inputs + index;
            if needed[output] > 0 && len > 0 {
                let steps_for = |rows: usize| rows.saturating_add(layer.trim).div_ceil(layer.stride);
                let all = len.saturating_mul(self.rates[output]);
                let block_rows = match &layer.body {
                    Body::Conv(conv) | Body::Noisy(conv, _) => conv.block_rows(),
                    _ => 1,
                };
                let rows =
                    steps_for(needed[output].min(all)).next_multiple_of(block_rows).min(steps_for(all));
                steps[index] = rows;
                let lookahead = layer.body.span() - layer.padding;
                needed[layer.input.0] = needed[layer.input.0].max(rows + lookahead);
                layer.residuals.iter().for_each(|residual| needed[residual.0] = needed[residual.0].max(rows));
            }
        }
        (steps, needed[..self.inputs].iter().fold(0, |most, &rows| rows.max(most)).min(len))
    }

    /// Adds a layer's new rows to its signal.
    fn store(
        &self,
        state: &mut GraphState,
        index: usize,
        steps: &Range<usize>,
        mut rows: Tensor,
    ) -> Result<()> {
        let Layer { stride, trim, .. } = self.layers[index];
        let output = self.inputs + index;
        if stride > 1 || trim > 0 {
            let made = steps.start * stride..steps.end * stride;
            let end = state.len.saturating_mul(self.rates[output]).saturating_add(trim);
            let kept = made.start.max(trim)..made.end.min(end);
            rows = rows.reshape((made.len(), ()))?.narrow(0, kept.start - made.start, kept.len())?;
        }
        state.histories[output].push(rows);
        state.steps_done[index] = steps.end;
        Ok(())
    }

    /// Frees what a layer was the last to read, while that is still in cache.
    fn release(&self, state: &mut GraphState, index: usize) -> Result<()> {
        let layer = &self.layers[index];
        for signal in layer.residuals.iter().chain([&layer.input]) {
            let readers = &self.readers[signal.0];
            if readers.last().is_some_and(|&(last, _)| last == index) {
                let next_reads =
                    readers.iter().map(|&(reader, back)| state.steps_done[reader].saturating_sub(back));
                state.histories[signal.0].forget_before(next_reads.min().unwrap_or(0))?;
            }
        }
        Ok(())
    }
}

impl GraphState {
    /// Input rows given so far.
    pub fn fed(&self) -> usize {
        self.histories[0].end
    }

    /// Appends equally many rows to each input. To a causal graph they are one frame, or several that are to be
    /// convolved together.
    pub fn feed(&mut self, inputs: impl IntoIterator<Item = Tensor>) {
        self.histories.iter_mut().zip(inputs).for_each(|(history, rows)| history.push(rows));
    }

    /// Says that no more input will come.
    pub(super) fn close(&mut self) {
        self.len = self.fed();
    }

    fn lane(
        &self,
        index: usize,
        layer: &Layer,
        conv: &Conv,
        steps: Range<usize>,
        input: Window,
    ) -> Result<Lane> {
        let gains = match layer.body {
            Body::Noisy(_, source) => {
                let noise = self.noise.fork(source);
                let values =
                    (steps.start / 2..).flat_map(|pair| noise.normal_pair(pair)).skip(steps.start % 2);
                Some(Tensor::from_iter(values.take(steps.len()), &Device::Cpu)?)
            }
            _ => None,
        };
        let residuals =
            layer.residuals.iter().map(|signal| self.histories[signal.0].window(steps.clone(), 0));
        Ok(Lane {
            rows: steps.len(),
            input,
            bias: self.biases[index].as_ref().unwrap_or(&conv.bias).clone(),
            gains,
            residuals: residuals.collect::<Result<_>>()?,
        })
    }
}

/// Puts each `count` rows side by side.
fn fold(frame: &Tensor, count: usize) -> Result<Tensor> {
    let rows = frame.dim(0)?.div_ceil(count);
    Ok(frame.pad_with_zeros(0, 0, rows * count - frame.dim(0)?)?.reshape((rows, ()))?)
}
