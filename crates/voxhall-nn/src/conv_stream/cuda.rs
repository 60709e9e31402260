//! Runs a codec's graph on CUDA. A batch is a flat list of input rows, so one CUDA graph serves any mix of streams and
//! chunk sizes with about as many in all. What a layer remembers of a stream is in that stream's slot.
//!
//! A CUDA graph has one shape, so every layer is made causal. Where filters are centred its output comes late, and
//! residuals wait for it.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use voxhall_kernels::gpu::{Buffer, Dtype, Epilogue, Filters, InputKind, NONE, UNIT_WORDS, Window};

use super::decoder::CodecInput;
use super::graph::{Body, ConvGraph, Signal};
use super::run::GraphState;
use crate::kv::{Lease, Leases, Positions};
use crate::layers::{Activation, Conv, ConvBody, Depthwise, Snake};
use crate::ops::{Gather, Graphs, Limits, Ops, Per, Recorder};

pub(super) struct CodecGraphs {
    graphs: Graphs<Batch>,
    /// For each layer that looks back: two rows for each slot.
    histories: Vec<Buffer>,
    slots: Leases,
    pub most_rows: usize,
    /// The samples by which the output lags.
    pub delay: usize,
}

/// Nothing in a new slot is read, since a layer sees zeros before the start of a stream.
pub(super) struct Slot {
    lease: Lease,
    /// Which of its two rows is the current one.
    side: u32,
}

/// A stream's part of a pass.
pub(super) struct Run<'a> {
    pub slot: &'a mut Slot,
    pub state: &'a GraphState,
    pub rows: Range<usize>,
    /// In rows, once the stream's end is known.
    pub len: Option<usize>,
}

struct Batch {
    units: Vec<u32>,
    codes: Vec<u32>,
    /// For each transformer.
    positions: Vec<Positions>,
}

/// A signal, and the rows by which it lags.
#[derive(Clone)]
struct Late(Buffer, usize);

struct Walker<'a, 'b> {
    ops: &'a mut Recorder<'b, Batch>,
    units: Buffer,
    /// The graphs of all sizes share them.
    histories: &'a mut Vec<Buffer>,
    used: usize,
    slots: usize,
}

impl CodecGraphs {
    /// `None` unless the backend has the CUDA kernels.
    pub fn record(input: &CodecInput, graph: &ConvGraph, limits: Limits) -> Result<Option<Self>> {
        let mut histories = Vec::new();
        let mut delay = 0;
        let graphs = Graphs::record(graph.backend, graph.precision, limits, |ops| {
            let units =
                ops.input(InputKind::Slots, Per::Row, UNIT_WORDS, |batch: &Batch, _| batch.units.clone())?;
            let mut walker = Walker { ops, units, histories: &mut histories, used: 0, slots: limits.streams };
            let vectors = walker.embed(input)?;
            let output = walker.walk(graph, vectors)?;
            delay = output.1;
            Ok(output.0)
        })?;
        let slots = Leases::new(limits.streams)?;
        Ok(graphs.map(|graphs| Self { graphs, histories, slots, most_rows: limits.rows, delay }))
    }

    pub fn vacancies(&self) -> usize {
        self.slots.free()
    }

    pub fn open(&self) -> Result<Slot> {
        Ok(Slot { lease: self.slots.take(1)?.pop().context("no slot was leased")?, side: 0 })
    }

    /// The runs' samples, one after another.
    pub fn run(&self, graph: &ConvGraph, mut runs: Vec<Run>, codes: Vec<u32>) -> Result<Vec<f32>> {
        runs.retain(|run| !run.rows.is_empty());
        let of_layer = |(index, _): (usize, _)| {
            Positions::new(runs.iter().map(|run| (&run.state.rings[index][..], run.rows.clone())))
        };
        let positions = graph.transformers().map(of_layer).collect();
        let mut units = Vec::new();
        for Run { slot, state, rows, len } in runs {
            let source = slot.row();
            let len = len.map_or(NONE, |len| len as u32);
            let [low, high] = state.noise.words();
            slot.side ^= 1;
            for (before, position) in (0..).zip(rows.clone()) {
                let target = if position + 1 == rows.end { slot.row() } else { NONE };
                units.extend([source, target, before, position as u32, len, low, high]);
            }
        }
        let rows = units.len() / UNIT_WORDS;
        self.graphs.run(&Batch { units, codes, positions }, rows, rows * graph.rate())
    }

    pub fn save(&self, slot: &Slot) -> Result<Vec<Vec<f32>>> {
        self.histories.iter().map(|history| history.rows(slot.row() as usize, 1)?.read()).collect()
    }

    pub fn restore(&self, saved: &[Vec<f32>], slot: &Slot) -> Result<()> {
        let mut pairs = self.histories.iter().zip(saved);
        pairs.try_for_each(|(history, saved)| history.rows(slot.row() as usize, 1)?.write(saved))
    }
}

impl Slot {
    fn row(&self) -> u32 {
        2 * self.lease.index + self.side
    }
}

impl Walker<'_, '_> {
    fn embed(&mut self, input: &CodecInput) -> Result<Buffer> {
        let codes =
            self.ops.indices(Per::Row, input.table.codebooks(), |batch: &Batch| batch.codes.clone())?;
        let width = input.table.width()?;
        let vectors = self.ops.trace.scratch(Dtype::F32, codes.height(), input.groups.len() * width)?;
        for (index, group) in input.groups.iter().enumerate() {
            let codes = codes.columns(group.start, group.len())?;
            let gather = Gather { first: group.start, ..Gather::new(&input.table, &codes) };
            self.ops.gather_into(gather, &vectors.columns(index * width, width)?)?;
        }
        Ok(vectors)
    }

    fn walk(&mut self, graph: &ConvGraph, input: Buffer) -> Result<Late> {
        let mut signals = vec![Some(Late(input, 0))];
        for (index, layer) in graph.layers.iter().enumerate() {
            let is_plain = graph.inputs == 1 && layer.conditioning.is_none() && layer.residuals.len() <= 2;
            ensure!(is_plain, "this graph cannot run on a GPU");
            let signal = |Signal(at)| signals[at].as_ref().context("a signal was freed");
            let x = signal(layer.input)?;
            let delay = (x.1 + layer.body.span() - layer.padding) * layer.stride + layer.trim;
            let residuals = layer.residuals.iter().map(|&residual| self.hold_back(signal(residual)?, delay));
            let residuals = residuals.collect::<Result<Vec<_>>>()?;
            let epilogue =
                Epilogue { residuals: [residuals.first(), residuals.get(1)], ..Epilogue::default() };
            let y = match &layer.body {
                Body::Conv(conv) => self.conv(conv, x.clone(), epilogue)?,
                Body::Noisy(conv, source) => {
                    let gains = self.ops.trace.noise(&self.units, x.0.height(), *source as u32, delay)?;
                    self.conv(conv, x.clone(), Epilogue { times: Some(&gains), ..epilogue })?
                }
                Body::Depthwise(filters) => self.depthwise(filters, x)?,
                Body::Map(function) => self.ops.map(function, &x.0, None)?,
                Body::Fold(_) => anyhow::bail!("an encoder cannot run on a GPU"),
                Body::Attention(attention) => {
                    let nth = graph.transformers().filter(|&(other, _)| other < index).count();
                    let read = move |batch: &Batch| batch.positions[nth].clone();
                    let rows = self.ops.positions(&attention.pool, &attention.transformer.rope, read)?;
                    let hidden =
                        attention.transformer.layers(self.ops, x.0.clone(), &rows, &attention.pool)?;
                    attention.transformer.norm(self.ops, &hidden, None)?
                }
            };
            signals.push(Some(Late(y.reshape(y.height() * layer.stride)?, delay)));
            for (signal, readers) in signals.iter_mut().zip(&graph.readers) {
                signal.take_if(|_| readers.last().is_some_and(|&(last, _)| last == index));
            }
        }
        signals.pop().flatten().context("the graph has no output")
    }

    fn conv(&mut self, conv: &Conv, mut x: Late, epilogue: Epilogue) -> Result<Buffer> {
        let spec = conv.spec;
        if spec.before != Activation::Identity {
            let before = Epilogue { activation: spec.before, ..Epilogue::default() };
            x.0 = self.ops.trace.pointwise(&x.0, before, Dtype::F32)?;
        }
        if let (ConvBody::Cuda(matrix), 2..) = (&conv.body, spec.taps) {
            x.0 = self.window(&x, [spec.taps, spec.dilation, spec.span()], None, matrix.input_dtype())?;
        }
        self.ops.multiply(conv, &x.0, epilogue)
    }

    fn depthwise(&mut self, layer: &Depthwise, Late(x, delay): &Late) -> Result<Buffer> {
        let [before, after] = &layer.snakes;
        let x = Late(self.snake(before, x)?, *delay);
        let filters =
            Filters { weights: &self.ops.constant(&layer.weights)?, bias: &self.ops.constant(&layer.bias)? };
        let taps = filters.weights.height();
        let y = self.window(&x, [taps, layer.dilation, layer.span()], Some(filters), Dtype::F32)?;
        self.snake(after, &y)
    }

    fn snake(&mut self, snake: &Option<Snake>, x: &Buffer) -> Result<Buffer> {
        snake.as_ref().map_or(Ok(x.clone()), |snake| self.ops.snake(snake, x, Dtype::F32))
    }

    /// Makes a signal lag by `delay` rows.
    fn hold_back(&mut self, x: &Late, delay: usize) -> Result<Buffer> {
        match delay.checked_sub(x.1).context("a residual lags behind its layer")? {
            0 => Ok(x.0.clone()),
            reach => self.window(x, [1, 1, reach], None, Dtype::F32),
        }
    }

    /// For each row, the taps from `reach` rows back: side by side, or filtered.
    fn window(
        &mut self,
        Late(x, delay): &Late,
        [taps, dilation, reach]: [usize; 3],
        filters: Option<Filters>,
        dtype: Dtype,
    ) -> Result<Buffer> {
        if reach > 0 && self.used == self.histories.len() {
            self.histories.push(self.ops.trace.gpu().zeros(Dtype::F32, 2 * self.slots, reach * x.width())?);
        }
        let history = (reach > 0).then(|| &self.histories[self.used]);
        self.used += usize::from(reach > 0);
        let window = Window { units: &self.units, history, taps, dilation, reach, delay: *delay };
        self.ops.trace.window(x, window, filters, dtype)
    }
}
