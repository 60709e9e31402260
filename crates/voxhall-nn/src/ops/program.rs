//! A step, and its graphs where the backend has them.

use std::collections::HashMap;

use anyhow::Result;
use bytemuck::Pod;
use candle_core::WithDType;
use voxhall_kernels::gpu::{Buffer, Pending, Program};

use super::cuda::Feed;
use super::{Eager, Ops, Recorder};
use crate::{Backend, read_back};

/// The one description of a model's step.
pub trait Step {
    type Batch: 'static;

    fn describe<O: Ops<Batch = Self::Batch>>(&self, ops: &mut O) -> Result<O::Value>;

    /// `graphs` are what [`Graphs::of`] gave. The batch has so many rows, and `len` values of the result are wanted.
    fn run<T: Pod + WithDType>(
        &self,
        graphs: Option<&Graphs<Self::Batch>>,
        mut eager: Eager<Self::Batch>,
        rows: usize,
        len: usize,
    ) -> Result<Vec<T>> {
        if let Some(graphs) = graphs {
            return graphs.run(eager.batch, rows, len);
        }
        let result = self.describe(&mut eager)?;
        if len == 0 { Ok(Vec::new()) } else { read_back(&result) }
    }
}

/// The most in one step.
#[derive(Clone, Copy)]
pub struct Limits {
    pub rows: usize,
    pub streams: usize,
}

pub struct Graphs<B> {
    program: Program,
    feeds: Vec<Feed<B>>,
}

impl<B: 'static> Graphs<B> {
    /// `None` unless the backend has the CUDA kernels.
    pub fn of(step: &impl Step<Batch = B>, backend: Backend, limits: Limits) -> Result<Option<Self>> {
        Self::record(backend, limits, |recorder| step.describe(recorder))
    }

    /// For a step that needs more than [`Ops`], such as [`SignalOps`](super::SignalOps).
    pub fn record(
        backend: Backend,
        limits: Limits,
        mut describe: impl FnMut(&mut Recorder<B>) -> Result<Buffer>,
    ) -> Result<Option<Self>> {
        let Some(gpu) = backend.gpu() else { return Ok(None) };
        let mut constants = HashMap::new();
        let mut feeds = Vec::new();
        let program = Program::record(gpu, limits.rows, |trace, rows| {
            // Every size has the same inputs.
            feeds.clear();
            let streams = rows.min(limits.streams);
            describe(&mut Recorder { trace, constants: &mut constants, feeds: &mut feeds, rows, streams })
        })?;
        Ok(Some(Self { program, feeds }))
    }

    /// The kernels that a step launches.
    pub fn launches(&self) -> usize {
        self.program.launches()
    }

    /// The batch has so many rows, and `len` values of the result are wanted.
    pub fn run<T: Pod>(&self, batch: &B, rows: usize, len: usize) -> Result<Vec<T>> {
        self.start(batch, rows, len)?.wait()
    }

    /// One upload, one launch and one download.
    pub(crate) fn start(&self, batch: &B, rows: usize, len: usize) -> Result<Pending<'_>> {
        let mut list = Vec::new();
        let inputs: Vec<_> = self.feeds.iter().map(|feed| feed(batch, &mut list)).collect();
        self.program.start(rows, &inputs, &list, len)
    }
}
