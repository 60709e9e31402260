//! A driver with no GPU, for tests. It runs the kernels' own sources, which check every access when they are
//! compiled for the host.

use std::alloc::{self, Layout};
use std::ffi::{CStr, CString, c_char};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;

use super::{Card, Driver, Gpu, Graph, Launch, Stream};

const MEMORY: usize = 16 << 30;

unsafe extern "C" {
    safe fn voxhall_kernel_name(index: u32) -> *const c_char;
    fn voxhall_launch(
        name: *const c_char,
        blocks: u32,
        threads: u32,
        shared_bytes: u32,
        words: *const u64,
        bytes: usize,
    ) -> *const c_char;
}

/// What is wrong with a simulated device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    /// The kernel with this name does nothing.
    Idle(&'static str),
    /// A graph of more than this many launches cannot be captured.
    Capture(usize),
    /// Graphs leave out their last launch.
    Replay,
    /// Another program has taken nearly all of its memory.
    Full,
}

struct Simulator {
    used: AtomicUsize,
    defect: Option<Defect>,
}

/// Does its work as it is given.
struct HostStream {
    defect: Option<Defect>,
    downloaded: Mutex<Vec<u8>>,
}

impl Gpu {
    pub fn simulated(defect: Option<Defect>) -> Self {
        let taken = if defect == Some(Defect::Full) { MEMORY - (64 << 20) } else { 0 };
        let card = Card {
            name: "simulator".to_owned(),
            bandwidth: None,
            multiprocessors: 4,
            shared_bytes: 228 << 10,
            cache_bytes: 1 << 20,
            is_integrated: false,
        };
        Self::new(card, Simulator { used: AtomicUsize::new(taken), defect }).expect("its streams always open")
    }
}

/// Of all the kernels in `cuda/`.
pub fn kernel_names() -> Vec<&'static str> {
    let names = (0..).map(|index| voxhall_kernel_name(index)).take_while(|name| !name.is_null());
    // SAFETY: Each is a string literal.
    names.filter_map(|name| unsafe { CStr::from_ptr(name) }.to_str().ok()).collect()
}

fn layout(bytes: usize) -> Result<Layout> {
    Ok(Layout::from_size_align(bytes, 256)?)
}

impl Driver for Simulator {
    fn free_bytes(&self) -> Result<usize> {
        Ok(MEMORY.saturating_sub(self.used.load(Ordering::Relaxed)))
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        ensure!((1..=self.free_bytes()?).contains(&bytes), "out of memory");
        // SAFETY: The size is not zero.
        let memory = unsafe { alloc::alloc(layout(bytes)?) };
        ensure!(!memory.is_null(), "out of memory");
        self.used.fetch_add(bytes, Ordering::Relaxed);
        Ok(memory as u64)
    }

    unsafe fn free(&self, address: u64, bytes: usize) {
        self.used.fetch_sub(bytes, Ordering::Relaxed);
        // SAFETY: The caller's promise.
        unsafe { alloc::dealloc(address as *mut u8, layout(bytes).expect("it was allocated so")) }
    }

    fn open_stream(&self) -> Result<Arc<dyn Stream>> {
        Ok(Arc::new(HostStream { defect: self.defect, downloaded: Mutex::default() }))
    }
}

impl Stream for HostStream {
    unsafe fn fill(&self, address: u64, bytes: usize, value: u8) -> Result<()> {
        // SAFETY: The caller's promise.
        unsafe { (address as *mut u8).write_bytes(value, bytes) };
        Ok(())
    }

    unsafe fn upload(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: The caller's promise.
        unsafe { (address as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    unsafe fn download(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: The caller's promise.
        *self.downloaded.lock() = unsafe { std::slice::from_raw_parts(address as *const u8, bytes) }.to_vec();
        Ok(())
    }

    fn wait(&self, result: &mut [u8]) -> Result<()> {
        result.copy_from_slice(&self.downloaded.lock()[..result.len()]);
        Ok(())
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let Launch { name, blocks, threads, shared_bytes, ref arguments, .. } = *launch;
        if self.defect == Some(Defect::Idle(name)) {
            return Ok(());
        }
        let aligned: Vec<u64> =
            arguments.as_chunks::<2>().0.iter().map(|&pair| bytemuck::cast(pair)).collect();
        let (symbol, bytes) = (CString::new(name)?, size_of_val(&aligned[..]));
        // SAFETY: The caller's promise. The size of the arguments is checked on the other side.
        let fault = unsafe {
            voxhall_launch(symbol.as_ptr(), blocks, threads, shared_bytes, aligned.as_ptr(), bytes)
        };
        if !fault.is_null() {
            // SAFETY: It is a string literal.
            bail!("{name}: {}", unsafe { CStr::from_ptr(fault) }.to_string_lossy());
        }
        Ok(())
    }

    unsafe fn capture(&self, launches: &[Launch]) -> Result<Graph> {
        let kept = match self.defect {
            Some(Defect::Capture(most)) if launches.len() > most => bail!("the capture was invalidated"),
            Some(Defect::Replay) => launches.len() - 1,
            _ => launches.len(),
        };
        Ok(Box::new(launches[..kept].to_vec()))
    }

    unsafe fn replay(&self, graph: &Graph) -> Result<()> {
        let launches: &Vec<Launch> = graph.downcast_ref().context("the graph is another driver's")?;
        // SAFETY: The caller's promise.
        launches.iter().try_for_each(|launch| unsafe { self.launch(launch) })
    }
}
