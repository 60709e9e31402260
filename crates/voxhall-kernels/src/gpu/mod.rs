//! Runs a model's step on a GPU as one graph.
//!
//! A model describes its step once for each batch size, by calling kernels on a [`Trace`]. That gives a fixed list of
//! launches over fixed buffers, which a [`Program`] captures. A step is then one upload, one launch and one download.
//!
//! Only a [`Driver`] touches the hardware. The simulator is a second one, which runs the same kernels on the host.

mod buffer;
#[cfg(feature = "cuda")]
mod cuda;
mod kernels;
mod matrix;
mod program;
#[cfg(feature = "simulator")]
mod simulator;
mod trace;

use std::any::Any;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::{Mutex, MutexGuard};

pub use buffer::{Buffer, Dtype};
pub use kernels::{Attention, Epilogue, Filters, MASK_WORDS, POSITION_WORDS, Sampling, UNIT_WORDS, Window};
pub use matrix::Matrix;
pub use program::{KernelFault, Program};
#[cfg(feature = "simulator")]
pub use simulator::Defect;
pub use trace::{InputKind, Trace};

/// An index that names nothing. Kernels skip the rows that have it.
pub const NONE: u32 = u32::MAX;

/// A device and its one stream of work.
#[derive(Clone)]
pub struct Gpu(Arc<Mutex<State>>);

struct State {
    driver: Box<dyn Driver>,
    traffic: Traffic,
    uses_graphs: bool,
}

/// What has passed between the host and the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub uploads: usize,
    /// Of a kernel, a product or a whole graph.
    pub launches: usize,
    pub downloads: usize,
}

/// With no driver in the build, nothing reads these.
#[cfg_attr(not(any(feature = "cuda", feature = "simulator")), expect(dead_code))]
#[derive(Clone)]
enum Command {
    Kernel { name: &'static str, blocks: u32, threads: u32, arguments: Vec<u32> },
    Gemm(Gemm),
}

/// `C = Aᵀ B`, or `C += Aᵀ B`, in BLAS's column-major terms. Each matrix is an address and a leading dimension.
#[cfg_attr(not(any(feature = "cuda", feature = "simulator")), expect(dead_code))]
#[derive(Clone, Copy)]
struct Gemm {
    /// Of `a` and `b`.
    dtype: Dtype,
    /// Whether `f32` may be rounded to TF32.
    is_rounded: bool,
    accumulates: bool,
    m: u32,
    n: u32,
    k: u32,
    a: (u64, u32),
    b: (u64, u32),
    c: (u64, u32),
}

type Graph = Box<dyn Any + Send + Sync>;

/// Work is done in the order it is given. Callers of the unsafe methods promise that every address, with its
/// extent, lies in memory that this driver allocated and has not freed.
trait Driver: Send {
    fn free_bytes(&self) -> Result<usize>;
    /// Aligned to at least 256 bytes.
    fn allocate(&mut self, bytes: usize) -> Result<u64>;
    /// Waits for all work first.
    unsafe fn free(&mut self, address: u64, bytes: usize);
    unsafe fn fill(&mut self, address: u64, bytes: usize, value: u8) -> Result<()>;
    /// The bytes must be left as they are until the next download.
    unsafe fn upload(&mut self, address: u64, bytes: &[u8]) -> Result<()>;
    /// Waits for all work.
    unsafe fn download(&mut self, address: u64, bytes: &mut [u8]) -> Result<()>;
    unsafe fn launch(&mut self, command: &Command) -> Result<()>;
    unsafe fn capture(&mut self, commands: &[Command]) -> Result<Graph>;
    unsafe fn replay(&mut self, graph: &Graph) -> Result<()>;
}

impl Gpu {
    #[cfg(any(feature = "cuda", feature = "simulator"))]
    fn new(driver: impl Driver + 'static) -> Self {
        let state = State { driver: Box::new(driver), traffic: Traffic::default(), uses_graphs: true };
        Self(Arc::new(Mutex::new(state)))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn free_bytes(&self) -> Result<usize> {
        self.state().driver.free_bytes()
    }

    pub fn traffic(&self) -> Traffic {
        self.state().traffic
    }

    /// For measuring what graphs are worth: without them, the same kernels are launched one by one.
    pub fn use_graphs(&self, uses_graphs: bool) {
        self.state().uses_graphs = uses_graphs;
    }
}
