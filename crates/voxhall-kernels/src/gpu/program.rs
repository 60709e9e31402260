//! A step, captured as one graph for each size of batch.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, ensure};
use bytemuck::Pod;
use parking_lot::{Mutex, MutexGuard};

use super::buffer::Allocation;
use super::trace::{Input, InputKind, Layout};
use super::{Buffer, Gpu, Graph, Launch, Stream, Trace, prefetch};

/// It has its own stream, so its step can run beside those of other programs. Two programs that are in flight
/// together must not share memory that either of them writes.
pub struct Program {
    stream: Arc<dyn Stream>,
    /// In order of size. They go first, since they name the memory.
    buckets: Vec<Bucket>,
    /// The buckets take turns in it.
    arena: Arc<Allocation>,
    _named: HashMap<u64, Arc<Allocation>>,
    /// The host's copy of the inputs. It is locked for as long as a step is in flight.
    staging: Mutex<Vec<u32>>,
}

/// A step that has been started. Dropping it waits for the step.
#[must_use]
pub struct Pending<'a> {
    program: &'a Program,
    /// `None` once the step has been waited for.
    turn: Option<MutexGuard<'a, Vec<u32>>>,
    result_bytes: usize,
}

struct Bucket {
    size: usize,
    layout: Layout,
    inputs: Vec<Input>,
    launches: Vec<Launch>,
    /// `None` if the device's graphs have been found wanting.
    graph: Option<Graph>,
    output: Buffer,
}

/// A step's kernels did not do what they should, so those of another precision may serve better.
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
    /// `describe` traces the step for a size, the same way each time, and returns its result. Each graph is
    /// checked against its launches, made one by one.
    pub fn record(
        gpu: &Gpu,
        most: usize,
        mut describe: impl FnMut(&mut Trace, usize) -> Result<Buffer>,
    ) -> Result<Self> {
        let mut layouts = Vec::new();
        for size in sizes_up_to(most) {
            let mut trace = Trace::new(gpu, 0, Layout::default());
            describe(&mut trace, size)?;
            layouts.push(trace.used);
        }
        let arena = gpu.allocate(layouts.iter().map(|layout| layout.bytes()).fold(0, usize::max))?;
        let stream = gpu.noting_loss(gpu.0.driver.open_stream())?;
        let (mut named, mut buckets) = (HashMap::new(), Vec::new());
        for (size, layout) in sizes_up_to(most).zip(layouts) {
            let mut trace = Trace::new(gpu, arena.address, layout);
            let output = describe(&mut trace, size)?;
            trace.name(&output)?;
            ensure!(trace.used == layout && output.is_packed(), "a step was traced wrongly");
            prefetch::plan(&mut trace.launches, prefetch::lead(gpu.card()));
            named.extend(std::mem::take(&mut trace.named));
            // SAFETY: The launches name only the arena, within its size, and the memory that `named` holds.
            let bucket = unsafe { Bucket::capture(&*stream, &arena, size, trace, output) };
            buckets.push(
                bucket.map_err(|error| KernelFault(format!("the step for {size} rows failed: {error:#}")))?,
            );
        }
        named.values().for_each(|memory| memory.share_with(&stream));
        Ok(Self { stream, buckets, arena, _named: named, staging: Mutex::default() })
    }

    /// Those of a step of the smallest size.
    pub fn launches(&self) -> usize {
        self.buckets.first().map_or(0, |bucket| bucket.launches.len())
    }

    /// Starts a step and waits for it.
    pub fn run<T: Pod>(&self, size: usize, inputs: &[Vec<u32>], list: &[u32], len: usize) -> Result<Vec<T>> {
        self.start(size, inputs, list, len)?.wait()
    }

    /// Starts the smallest graph that has at least `size`, of whose result the first `len` values are wanted.
    /// `inputs` are in the order in which they were declared, and may be short.
    ///
    /// A program has one step in flight, so this blocks for as long as an earlier [`Pending`] of it lives.
    pub fn start(&self, size: usize, inputs: &[Vec<u32>], list: &[u32], len: usize) -> Result<Pending<'_>> {
        let bucket = self.buckets.iter().find(|bucket| bucket.size >= size);
        let bucket =
            bucket.with_context(|| format!("a batch of {size} is more than the model was loaded for"))?;
        ensure!(list.len() <= bucket.layout.list_words, "{} indices do not fit a step's list", list.len());
        let mut staging = self.staging.lock();
        stage(&bucket.inputs, inputs, &mut staging)?;
        let result_bytes = len * bucket.output.dtype.bytes();
        ensure!(result_bytes <= bucket.output.bytes(), "{len} values are more than {:?}", bucket.output);
        staging.resize(bucket.layout.input_bytes / size_of::<u32>(), 0);
        staging.extend(list);
        let graph = bucket.graph.as_ref().filter(|_| self.arena.gpu.0.uses_graphs.load(Ordering::Relaxed));
        // SAFETY: The program holds all the memory that its launches name, and waits before it lets go of it.
        let given = unsafe { bucket.start(&*self.stream, &self.arena, &staging, graph, result_bytes) };
        let pending = Pending { program: self, turn: Some(staging), result_bytes };
        given.map(|()| pending)
    }

    fn wait(&self, result: &mut [u8]) -> Result<()> {
        self.arena.gpu.finish(&*self.stream, Ok(()), result)
    }
}

impl Drop for Program {
    /// A `Pending` can be forgotten.
    fn drop(&mut self) {
        let _ = self.wait(&mut []);
    }
}

impl Pending<'_> {
    pub fn wait<T: Pod>(mut self) -> Result<Vec<T>> {
        let (mut result, _turn) = (vec![T::zeroed(); self.result_bytes / size_of::<T>()], self.turn.take());
        self.program.wait(bytemuck::cast_slice_mut(&mut result)).map(|()| result)
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if self.turn.is_some() {
            // A failure is kept as the device's loss.
            let _ = self.program.wait(&mut []);
        }
    }
}

impl Bucket {
    /// The memory that the launches name must be alive.
    unsafe fn capture(
        stream: &dyn Stream,
        arena: &Allocation,
        size: usize,
        trace: Trace,
        output: Buffer,
    ) -> Result<Self> {
        let Trace { reserved: layout, inputs, launches, .. } = trace;
        let mut staging = Vec::new();
        stage(&inputs, &inputs.iter().map(trial_input).collect::<Vec<_>>(), &mut staging)?;
        let bucket = Self { size, layout, inputs, launches, graph: None, output };
        let trial = |graph: Option<&Graph>, litter| {
            let mut result = vec![0; bucket.output.bytes()];
            // SAFETY: The caller's promise.
            let given = unsafe {
                // Whatever depends on memory that the step has not written will differ between the trials.
                let filled = stream.fill(arena.address, arena.bytes, litter);
                filled.and_then(|()| bucket.start(stream, arena, &staging, graph, result.len()))
            };
            arena.gpu.finish(stream, given, &mut result).map(|()| result)
        };
        // This goes first, so that the driver has loaded the kernels by the time of the capture.
        let wanted = trial(None, 0x55)?;
        let mut fault = None;
        while arena.gpu.graph_fault().is_none() {
            // SAFETY: The caller's promise.
            let captured = unsafe { stream.capture(&bucket.launches) }.and_then(|graph| {
                ensure!(trial(Some(&graph), 0xff)? == wanted, "it does not give what its kernels give");
                Ok(graph)
            });
            match captured {
                Ok(graph) => {
                    fault.map(|fault| arena.gpu.0.overlap_fault.get_or_init(|| fault));
                    return Ok(Self { graph: Some(graph), ..bucket });
                }
                Err(error) => fault = Some(format!("the graph for {size} rows failed: {error:#}")),
            }
            if !stream.stop_overlapping() {
                break;
            }
        }
        ensure!(trial(None, 0xff)? == wanted, "its kernels do not give the same result twice");
        // Only now is it known that the graph was at fault, and not the kernels.
        if let Some(fault) = fault {
            arena.gpu.0.graph_fault.get_or_init(|| fault);
        }
        Ok(bucket)
    }

    /// The inputs must fit the arena and the result the output. The memory that the launches name must live until
    /// the stream has been waited for.
    unsafe fn start(
        &self,
        stream: &dyn Stream,
        arena: &Allocation,
        inputs: &[u32],
        graph: Option<&Graph>,
        result_bytes: usize,
    ) -> Result<()> {
        let mut traffic = arena.gpu.0.traffic.lock();
        traffic.uploads += 1;
        traffic.launches += if graph.is_some() { 1 } else { self.launches.len() };
        traffic.downloads += 1;
        drop(traffic);
        // SAFETY: The caller's promise.
        unsafe {
            stream.upload(arena.address, bytemuck::cast_slice(inputs))?;
            match graph {
                Some(graph) => stream.replay(graph)?,
                None => self.launches.iter().try_for_each(|launch| stream.launch(launch))?,
            }
            stream.download(self.output.address, result_bytes)
        }
    }
}

/// Something to compute with, which touches no stream's state.
fn trial_input(Input { buffer, kind }: &Input) -> Vec<u32> {
    let len = buffer.rows * buffer.width;
    match kind {
        InputKind::Values => (0..len).map(|at| ((at * 37 % 89 + 5) as f32 / 100.0).to_bits()).collect(),
        InputKind::Indices => vec![0; len],
        InputKind::Slots => Vec::new(),
        InputKind::Length => vec![1; len],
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

/// For work at load, which has no inputs and writes only persistent buffers.
pub(super) fn run_once(gpu: &Gpu, describe: impl Fn(&mut Trace) -> Result<()>) -> Result<()> {
    let mut sizing = Trace::new(gpu, 0, Layout::default());
    describe(&mut sizing)?;
    let arena = gpu.allocate(sizing.used.bytes())?;
    let mut trace = Trace::new(gpu, arena.address, sizing.used);
    describe(&mut trace)?;
    ensure!(trace.used == sizing.used, "a step was traced wrongly");
    trace.named.values().try_for_each(|memory| memory.wait())?;
    let stream = &*gpu.0.stream;
    // SAFETY: The arena and the trace hold what the launches name.
    let given = trace.launches.iter().try_for_each(|launch| unsafe { stream.launch(launch) });
    gpu.finish(stream, given, &mut [])
}
