//! Runs a codec's graph on CUDA. A batch is a flat list of input rows, so one CUDA graph serves any mix of streams and
//! chunk sizes with about as many in all. What a layer remembers of a stream is in that stream's slot.

use std::ops::Range;

use anyhow::{Context, Result};
use voxhall_kernels::gpu::{Buffer, NONE, Pending, UNIT_WORDS};

use super::decoder::CodecInput;
use super::graph::ConvGraph;
use super::record::{Batch, record};
use super::run::GraphState;
use crate::kv::{Lease, Leases, Positions};
use crate::ops::{Graphs, Limits};

pub(super) struct CodecGraphs {
    graphs: Graphs<Batch>,
    /// For each layer that looks back: its last rows, twice for each slot.
    histories: Vec<Buffer>,
    /// How many of those each has.
    sides: usize,
    slots: Leases,
    pub most_rows: usize,
    /// The samples by which the output lags.
    pub delay: usize,
}

/// Nothing in a new slot is read, since a layer sees zeros before the start of a stream.
pub(super) struct Slot {
    lease: Lease,
    /// Which of its two histories is the current one.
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

impl CodecGraphs {
    /// `None` unless the backend has the CUDA kernels.
    pub fn record(input: &CodecInput, graph: &ConvGraph, limits: Limits) -> Result<Option<Self>> {
        let mut histories = Vec::new();
        let (sides, mut delay) = (2 * limits.streams, 0);
        let graphs = Graphs::record(graph.backend, limits, |ops| {
            let samples;
            (samples, delay) = record(ops, input, graph, &mut histories, sides)?;
            Ok(samples)
        })?;
        let slots = Leases::new(limits.streams)?;
        Ok(graphs.map(|graphs| Self { graphs, histories, sides, slots, most_rows: limits.rows, delay }))
    }

    pub fn launches(&self) -> usize {
        self.graphs.launches()
    }

    pub fn vacancies(&self) -> usize {
        self.slots.free()
    }

    pub fn open(&self) -> Result<Slot> {
        Ok(Slot { lease: self.slots.take(1)?.pop().context("no slot was leased")?, side: 0 })
    }

    /// It gives the runs' samples, one after another.
    pub fn start(&self, graph: &ConvGraph, mut runs: Vec<Run>, codes: Vec<u32>) -> Result<Pending<'_>> {
        runs.retain(|run| !run.rows.is_empty());
        let of_layer = |(index, _): (usize, _)| {
            Positions::new(runs.iter().map(|run| (&run.state.rings[index][..], run.rows.clone())))
        };
        let positions = graph.transformers().map(of_layer).collect();
        let mut units = Vec::new();
        for Run { slot, state, rows, len } in runs {
            let source = slot.index();
            let len = len.map_or(NONE, |len| len as u32);
            let [low, high] = state.noise.words();
            slot.side ^= 1;
            for (before, position) in (0..).zip(rows.clone()) {
                let target = if position + 1 == rows.end { slot.index() } else { NONE };
                units.extend([source, target, before, position as u32, len, low, high]);
            }
        }
        let rows = units.len() / UNIT_WORDS;
        self.graphs.start(&Batch { units, codes, positions }, rows, rows * graph.rate())
    }

    pub fn save(&self, slot: &Slot) -> Result<Vec<Vec<f32>>> {
        self.histories.iter().map(|history| self.part_of(history, slot)?.read()).collect()
    }

    pub fn restore(&self, saved: &[Vec<f32>], slot: &Slot) -> Result<()> {
        let mut pairs = self.histories.iter().zip(saved);
        pairs.try_for_each(|(history, saved)| self.part_of(history, slot)?.write(saved))
    }

    fn part_of(&self, history: &Buffer, slot: &Slot) -> Result<Buffer> {
        let reach = history.height() / self.sides;
        history.rows(slot.index() as usize * reach, reach)
    }
}

impl Slot {
    fn index(&self) -> u32 {
        2 * self.lease.index + self.side
    }
}
