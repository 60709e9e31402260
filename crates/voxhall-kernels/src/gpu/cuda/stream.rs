//! A CUDA stream, with its pinned staging buffers and its graphs.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context as _, Result, ensure};
use parking_lot::Mutex;

use super::Context;
use super::api::{
    CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, CU_STREAM_NON_BLOCKING, Handle, LaunchAttribute, LaunchConfig,
    output,
};
use crate::gpu::{Graph, Launch, Stream};

/// Growing stalls the whole card, so a buffer starts with room for most steps.
const LEAST_PINNED_BYTES: usize = 1 << 20;

pub struct CudaStream {
    context: Arc<Context>,
    handle: Handle,
    uploads: Mutex<Pinned>,
    downloads: Mutex<Pinned>,
}

/// Page-locked memory on the host. A copy to or from any other kind would block the caller.
struct Pinned {
    context: Arc<Context>,
    memory: *mut u8,
    bytes: usize,
}

struct CudaGraph {
    context: Arc<Context>,
    executable: Handle,
}

// SAFETY: It owns its memory, which belongs to no thread.
unsafe impl Send for Pinned {}

impl Pinned {
    fn empty(context: &Arc<Context>) -> Self {
        Self { context: context.clone(), memory: null_mut(), bytes: 0 }
    }

    /// No copy may be using it.
    unsafe fn reserve(&mut self, bytes: usize) -> Result<*mut u8> {
        if bytes > self.bytes {
            let bytes = bytes.next_power_of_two().max(LEAST_PINNED_BYTES);
            // SAFETY: It writes one value.
            let memory = output(|memory| unsafe { self.context.bind()?.cuMemAllocHost_v2(memory, bytes) })?;
            *self = Self { context: self.context.clone(), memory: memory.cast(), bytes };
        }
        Ok(self.memory)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if self.bytes > 0 {
            // SAFETY: Its stream has been waited for.
            let _ = self.context.bind().and_then(|api| unsafe { api.cuMemFreeHost(self.memory.cast()) });
        }
    }
}

impl CudaStream {
    pub fn open(context: &Arc<Context>) -> Result<Self> {
        // SAFETY: It writes one value.
        let handle =
            output(|stream| unsafe { context.bind()?.cuStreamCreate(stream, CU_STREAM_NON_BLOCKING) })?;
        let [uploads, downloads] = [(); 2].map(|()| Mutex::new(Pinned::empty(context)));
        Ok(Self { context: context.clone(), handle, uploads, downloads })
    }

    /// The caller makes the promise of [`Stream::launch`].
    unsafe fn enqueue(&self, launch: &Launch, starts_early: bool) -> Result<()> {
        let Launch { name, blocks, threads, shared_bytes, cluster, ref arguments, .. } = *launch;
        let api = self.context.bind()?;
        let function = self.context.function(name, shared_bytes).context(name)?;
        let mut attributes = Vec::from_iter(starts_early.then(LaunchAttribute::early_start));
        attributes
            .extend((cluster > 1 && self.context.has_clusters).then(|| LaunchAttribute::cluster(cluster)));
        let config = LaunchConfig::new(self.handle, [blocks, threads, shared_bytes], &attributes);
        let mut parameter = arguments.as_ptr().cast_mut().cast();
        // SAFETY: The caller's promise. Each kernel has one parameter, whose size the simulator checks.
        unsafe { api.cuLaunchKernelEx(&raw const config, function, &raw mut parameter, null_mut()) }
            .context(name)
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        // SAFETY: This is the only handle.
        let _ = self.context.bind().and_then(|api| unsafe { api.cuStreamDestroy_v2(self.handle) });
    }
}

impl Stream for CudaStream {
    unsafe fn fill(&self, address: u64, bytes: usize, value: u8) -> Result<()> {
        // SAFETY: The caller's promise.
        unsafe { self.context.bind()?.cuMemsetD8Async(address, value, bytes, self.handle) }
    }

    unsafe fn upload(&self, address: u64, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let mut pinned = self.uploads.lock();
        // SAFETY: The caller's promise, which includes that the last upload is over.
        unsafe {
            let staged = pinned.reserve(bytes.len())?;
            staged.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            self.context.bind()?.cuMemcpyHtoDAsync_v2(address, staged.cast(), bytes.len(), self.handle)
        }
    }

    unsafe fn download(&self, address: u64, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let mut pinned = self.downloads.lock();
        // SAFETY: The caller's promise, which includes that the last download is over.
        unsafe {
            let staged = pinned.reserve(bytes)?;
            self.context.bind()?.cuMemcpyDtoHAsync_v2(staged.cast(), address, bytes, self.handle)
        }
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        // SAFETY: The caller's promise.
        unsafe { self.enqueue(launch, false) }
    }

    unsafe fn capture(&self, launches: &[Launch]) -> Result<Graph> {
        let api = self.context.bind()?;
        let overlaps = self.context.overlaps_launches.load(Ordering::Relaxed);
        // SAFETY: The caller's promise. The capture is ended whatever happens, and the graph destroyed once.
        let executable = unsafe {
            // In this mode other threads may go on allocating and waiting, as they do when a model loads beside
            // one that is serving.
            api.cuStreamBeginCapture_v2(self.handle, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
            // Only a graph's launches overlap, so comparing it with plain launches checks that they wait where they must.
            let launched = launches.iter().try_for_each(|launch| self.enqueue(launch, overlaps));
            let graph = match output(|graph| api.cuStreamEndCapture(self.handle, graph)) {
                Ok(graph) => graph,
                Err(error) => return launched.and(Err(error)),
            };
            let made = launched.and_then(|()| output(|made| api.cuGraphInstantiateWithFlags(made, graph, 0)));
            let _ = api.cuGraphDestroy(graph);
            made?
        };
        Ok(Box::new(CudaGraph { context: self.context.clone(), executable }))
    }

    fn stop_overlapping(&self) -> bool {
        self.context.overlaps_launches.swap(false, Ordering::Relaxed)
    }

    unsafe fn replay(&self, graph: &Graph) -> Result<()> {
        let graph: &CudaGraph = graph.downcast_ref().context("the graph is another driver's")?;
        // SAFETY: The caller's promise.
        unsafe { self.context.bind()?.cuGraphLaunch(graph.executable, self.handle) }
    }

    fn wait(&self, result: &mut [u8]) -> Result<()> {
        // SAFETY: The stream is alive.
        unsafe { self.context.bind()?.cuStreamSynchronize(self.handle) }?;
        if !result.is_empty() {
            let pinned = self.downloads.lock();
            ensure!(result.len() <= pinned.bytes, "more is wanted than was downloaded");
            // SAFETY: The download is over, and it wrote these bytes.
            unsafe { pinned.memory.copy_to_nonoverlapping(result.as_mut_ptr(), result.len()) };
        }
        Ok(())
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        // SAFETY: This is the only handle.
        let _ = self.context.bind().and_then(|api| unsafe { api.cuGraphExecDestroy(self.executable) });
    }
}
