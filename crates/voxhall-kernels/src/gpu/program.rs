//! A step, captured as one graph for each size of batch.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytemuck::Pod;
use parking_lot::Mutex;

use super::buffer::Allocation;
use super::trace::{Input, InputKind, Layout};
use super::{Buffer, Command, Gpu, Graph, State, Trace};

pub struct Program {
    /// In order of size. They go first, since they name the memory.
    buckets: Vec<Bucket>,
    /// The buckets take turns in it.
    arena: Arc<Allocation>,
    _named: HashMap<u64, Arc<Allocation>>,
    /// The host's copy of the inputs.
    staging: Mutex<Vec<u32>>,
}

struct Bucket {
    size: usize,
    layout: Layout,
    inputs: Vec<Input>,
    commands: Vec<Command>,
    graph: Graph,
    output: Buffer,
}

/// A kernel or a graph did not do what it should, so the device may be better used without them.
#[derive(Debug)]
pub struct KernelFault(pub String);

impl std::fmt::Display for KernelFault {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for KernelFault {}

/// 1, 2, 3, 4, 6, 8, 12 and so on, so that padding never adds more than half.
fn sizes_up_to(most: usize) -> impl Iterator<Item = usize> {
    let next =
        |&size: &usize| Some(if size.is_power_of_two() { size + size.div_ceil(2) } else { size / 3 * 4 });
    std::iter::successors(Some(1), next).take_while(move |&size| size < most).chain([most])
}

impl Program {
    /// `describe` traces the step for a size, the same way each time, and returns its result. Unless `is_exact`,
    /// products of `f32` may be rounded to TF32. Each graph is checked against its launches, made one by one.
    pub fn record(
        gpu: &Gpu,
        most: usize,
        is_exact: bool,
        mut describe: impl FnMut(&mut Trace, usize) -> Result<Buffer>,
    ) -> Result<Self> {
        let mut layouts = Vec::new();
        for size in sizes_up_to(most) {
            let mut trace = Trace::new(gpu, 0, Layout::default(), is_exact);
            describe(&mut trace, size)?;
            layouts.push(trace.used);
        }
        let arena = gpu.allocate(layouts.iter().map(|layout| layout.bytes()).fold(0, usize::max))?;
        let (mut named, mut buckets) = (HashMap::new(), Vec::new());
        for (size, layout) in sizes_up_to(most).zip(layouts) {
            let mut trace = Trace::new(gpu, arena.address, layout, is_exact);
            let output = describe(&mut trace, size)?;
            trace.address(&output)?;
            ensure!(trace.used == layout && output.is_packed(), "a step was traced wrongly");
            named.extend(std::mem::take(&mut trace.named));
            // SAFETY: The commands name only the arena, within its size, and the memory that `named` holds.
            let bucket = unsafe { Bucket::capture(&arena, size, trace, output) };
            buckets.push(
                bucket
                    .map_err(|error| KernelFault(format!("the graph for {size} rows failed: {error:#}")))?,
            );
        }
        Ok(Self { buckets, arena, _named: named, staging: Mutex::default() })
    }

    /// The largest size.
    pub fn most(&self) -> usize {
        self.buckets.last().map_or(0, |bucket| bucket.size)
    }

    /// Runs the smallest graph that has at least `size`, and returns the first `len` values of its result.
    /// `inputs` are in the order in which they were declared, and may be short.
    pub fn run<T: Pod>(&self, size: usize, inputs: &[Vec<u32>], list: &[u32], len: usize) -> Result<Vec<T>> {
        let bucket = self.buckets.iter().find(|bucket| bucket.size >= size);
        let bucket =
            bucket.with_context(|| format!("a batch of {size} is more than the model was loaded for"))?;
        let (mut staging, mut result) = (self.staging.lock(), vec![T::zeroed(); len]);
        stage(&bucket.inputs, inputs, &mut staging)?;
        ensure!(list.len() <= bucket.layout.list_words, "{} indices do not fit a step's list", list.len());
        staging.resize(bucket.layout.input_bytes / size_of::<u32>(), 0);
        staging.extend(list);
        let mut state = self.arena.gpu.state();
        let graph = state.uses_graphs.then_some(&bucket.graph);
        // SAFETY: The program holds all the memory that its commands name, and the inputs lie in the arena.
        unsafe {
            start(&mut state, self.arena.address, &staging, &bucket.commands, graph)?;
            finish(&mut state, &bucket.output, bytemuck::cast_slice_mut(&mut result))?;
        }
        Ok(result)
    }
}

impl Bucket {
    /// The memory that the commands name must be alive.
    unsafe fn capture(arena: &Allocation, size: usize, trace: Trace, output: Buffer) -> Result<Self> {
        let Trace { reserved: layout, inputs, commands, .. } = trace;
        let mut staging = Vec::new();
        stage(&inputs, &inputs.iter().map(trial_input).collect::<Vec<_>>(), &mut staging)?;
        let mut state = arena.gpu.state();
        let trial = |state: &mut State, graph, litter| {
            let mut result = vec![0; output.bytes()];
            // SAFETY: The caller's promise.
            unsafe {
                // Whatever depends on memory that the step has not written will differ between the trials.
                state.driver.fill(arena.address, arena.bytes, litter)?;
                start(state, arena.address, &staging, &commands, graph)?;
                finish(state, &output, &mut result).map(|()| result)
            }
        };
        // This goes first, so that cuBLAS has loaded its kernels by the time of the capture.
        let wanted = trial(&mut state, None, 0x55)?;
        // SAFETY: The caller's promise.
        let graph = unsafe { state.driver.capture(&commands)? };
        ensure!(trial(&mut state, Some(&graph), 0xff)? == wanted, "it does not give what its kernels give");
        Ok(Self { size, layout, inputs, commands, graph, output })
    }
}

/// Something to compute with, which touches no stream's state.
fn trial_input(Input { buffer, kind }: &Input) -> Vec<u32> {
    let len = buffer.rows * buffer.width;
    match kind {
        InputKind::Values => (0..len).map(|at| ((at * 37 % 89 + 5) as f32 / 100.0).to_bits()).collect(),
        InputKind::Indices => vec![0; len],
        InputKind::Slots => Vec::new(),
    }
}

/// Lays the inputs out as the start of the arena, padded.
fn stage(inputs: &[Input], given: &[Vec<u32>], staging: &mut Vec<u32>) -> Result<()> {
    ensure!(given.len() == inputs.len(), "a step has {} inputs, not {}", inputs.len(), given.len());
    staging.clear();
    for (Input { buffer, kind }, words) in inputs.iter().zip(given) {
        let start = (buffer.address - inputs[0].buffer.address) as usize / size_of::<u32>();
        let len = buffer.rows * buffer.width;
        let is_fitting = words.len() <= len && words.len().is_multiple_of(buffer.width);
        ensure!(is_fitting, "{} values do not fit {buffer:?}", words.len());
        staging.resize(start, 0);
        staging.extend(words);
        staging.resize(start + len, if *kind == InputKind::Values { 0 } else { super::NONE });
    }
    Ok(())
}

/// The inputs must fit at `base`, and the memory that the commands name must be alive.
unsafe fn start(
    state: &mut State,
    base: u64,
    inputs: &[u32],
    commands: &[Command],
    graph: Option<&Graph>,
) -> Result<()> {
    state.traffic.uploads += 1;
    state.traffic.launches += if graph.is_some() { 1 } else { commands.len() };
    // SAFETY: The caller's promise.
    unsafe {
        state.driver.upload(base, bytemuck::cast_slice(inputs))?;
        match graph {
            Some(graph) => state.driver.replay(graph),
            None => commands.iter().try_for_each(|command| state.driver.launch(command)),
        }
    }
}

/// The output must be packed, and its memory alive.
unsafe fn finish(state: &mut State, output: &Buffer, result: &mut [u8]) -> Result<()> {
    ensure!(result.len() <= output.bytes(), "{} bytes are more than {output:?}", result.len());
    state.traffic.downloads += 1;
    // SAFETY: The caller's promise.
    unsafe { state.driver.download(output.address, result) }
}

/// For work at load, which has no inputs and writes only persistent buffers.
pub(super) fn run_once(gpu: &Gpu, describe: impl Fn(&mut Trace) -> Result<()>) -> Result<()> {
    let mut sizing = Trace::new(gpu, 0, Layout::default(), true);
    describe(&mut sizing)?;
    let arena = gpu.allocate(sizing.used.bytes())?;
    let mut trace = Trace::new(gpu, arena.address, sizing.used, true);
    describe(&mut trace)?;
    ensure!(trace.used == sizing.used, "a step was traced wrongly");
    let mut state = gpu.state();
    // SAFETY: The arena and the trace hold what the commands name, and freeing it waits for them.
    trace.commands.iter().try_for_each(|command| unsafe { state.driver.launch(command) })
}
