//! Runs a model's step on a GPU as one graph.
//!
//! A model describes its step once for each batch size, by calling kernels on a [`Trace`]. That gives a fixed list of
//! launches over fixed buffers, which a [`Program`] captures. A step is then one upload, one launch and one download.
//!
//! Only a [`Driver`] touches the hardware. The simulator is a second one, which runs the same kernels on the host.

mod buffer;
mod cuda;
mod kernels;
mod launch;
mod matrix;
mod prefetch;
mod program;
#[cfg(feature = "simulator")]
mod simulator;
#[cfg(feature = "simulator")]
mod timed;
mod trace;

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use parking_lot::Mutex;

pub use buffer::{Buffer, Dtype};
pub use cuda::NoCard;
#[cfg(all(feature = "simulator", target_os = "linux"))]
pub use cuda::stand_in_driver;
pub use kernels::{
    Attention, Cache, Count, DRAW_WORDS, Epilogue, Extent, MOST_TILINGS, Norm, POSITION_WORDS, Rotation,
    SETTING_WORDS, Sampling, Taps, UNIT_WORDS,
};
use launch::Launch;
pub use matrix::Matrix;
pub use program::{KernelFault, Pending, Program};
#[cfg(feature = "simulator")]
pub use simulator::{Defect, kernel_names};
#[cfg(feature = "simulator")]
pub use timed::{Ratings, TimedCard, TimedStep};
pub use trace::{InputKind, Trace};

/// An index that names nothing. Kernels skip the rows that have it.
pub const NONE: u32 = u32::MAX;

/// A device. Each [`Program`] on it has its own stream of work.
#[derive(Clone)]
pub struct Gpu(Arc<State>);

struct State {
    card: Card,
    driver: Box<dyn Driver>,
    /// For all that is not a program's step. Whoever gives it work waits for it.
    stream: Arc<dyn Stream>,
    /// Held during a copy on that stream, which has one staging buffer each way.
    copying: Mutex<()>,
    traffic: Mutex<Traffic>,
    uses_graphs: AtomicBool,
    graph_fault: OnceLock<String>,
    overlap_fault: OnceLock<String>,
    loss: OnceLock<String>,
}

/// What a device says of itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Card {
    pub name: String,
    /// Of its memory, as rated, in bytes a second. `None` if that is not known.
    pub bandwidth: Option<f64>,
    pub multiprocessors: u32,
    /// Of each multiprocessor.
    pub shared_bytes: u32,
    /// Of its L2 cache.
    pub cache_bytes: u32,
    /// Whether its memory is the host's.
    pub is_integrated: bool,
}

/// What has passed between the host and the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub uploads: usize,
    /// Of a kernel or a whole graph.
    pub launches: usize,
    pub downloads: usize,
}

type Graph = Box<dyn Any + Send + Sync>;

/// Callers of the unsafe methods, here and in [`Stream`], promise that every address, with its extent, lies in
/// memory that this driver allocated, and that it is not freed until the work has been waited for.
trait Driver: Send + Sync {
    fn keeps_data(&self) -> bool {
        true
    }
    fn free_bytes(&self) -> Result<usize>;
    /// Aligned to at least 256 bytes.
    fn allocate(&self, bytes: usize) -> Result<u64>;
    unsafe fn free(&self, address: u64, bytes: usize);
    fn open_stream(&self) -> Result<Arc<dyn Stream>>;
}

/// Does its work in the order given, and in no order with that of other streams. Only `wait` waits, and between
/// two waits callers make at most one upload and one download.
trait Stream: Send + Sync {
    unsafe fn fill(&self, address: u64, bytes: usize, value: u8) -> Result<()>;
    /// Takes a copy of the bytes.
    unsafe fn upload(&self, address: u64, bytes: &[u8]) -> Result<()>;
    /// Keeps the bytes for `wait`.
    unsafe fn download(&self, address: u64, bytes: usize) -> Result<()>;
    unsafe fn launch(&self, launch: &Launch) -> Result<()>;
    unsafe fn capture(&self, launches: &[Launch]) -> Result<Graph>;
    /// Has the launches of later graphs run strictly in turn, and says whether they did not before.
    fn stop_overlapping(&self) -> bool {
        false
    }
    unsafe fn replay(&self, graph: &Graph) -> Result<()>;
    /// Waits for all of its work. `result` is empty, or as long as the last download. It fails only if the device
    /// has stopped working.
    fn wait(&self, result: &mut [u8]) -> Result<()>;
}

impl Gpu {
    fn new(card: Card, driver: impl Driver + 'static) -> Result<Self> {
        Ok(Self(Arc::new(State {
            card,
            stream: driver.open_stream()?,
            driver: Box::new(driver),
            copying: Mutex::default(),
            traffic: Mutex::default(),
            uses_graphs: AtomicBool::new(true),
            graph_fault: OnceLock::new(),
            overlap_fault: OnceLock::new(),
            loss: OnceLock::new(),
        })))
    }

    pub fn card(&self) -> &Card {
        &self.0.card
    }

    pub fn free_bytes(&self) -> Result<usize> {
        self.noting_loss(self.0.driver.free_bytes())
    }

    /// False for a device that only takes time, for which weights need not be made.
    pub fn keeps_data(&self) -> bool {
        self.0.driver.keeps_data()
    }

    pub fn traffic(&self) -> Traffic {
        *self.0.traffic.lock()
    }

    /// For measuring what graphs are worth: without them, the same kernels are launched one by one.
    pub fn use_graphs(&self, uses_graphs: bool) {
        self.0.uses_graphs.store(uses_graphs, Ordering::Relaxed);
    }

    /// Why the programs recorded from now on have no graphs, and launch their kernels one by one.
    pub fn graph_fault(&self) -> Option<&str> {
        self.0.graph_fault.get().map(String::as_str)
    }

    /// Why their graphs no longer start a launch before the last has ended.
    pub fn overlap_fault(&self) -> Option<&str> {
        self.0.overlap_fault.get().map(String::as_str)
    }

    /// Why the device has stopped working. After a bad access or a hardware error, CUDA refuses all work until the
    /// process ends.
    pub fn loss(&self) -> Option<&str> {
        self.0.loss.get().map(String::as_str)
    }

    /// Only a wait tells a call that has failed from a device that has.
    fn noting_loss<T>(&self, result: Result<T>) -> Result<T> {
        result.or_else(|error| self.finish(&*self.0.stream, Ok(()), &mut []).and(Err(error)))
    }

    /// Waits for work on a stream even if `given` says that only some of it was taken.
    fn finish(&self, stream: &dyn Stream, given: Result<()>, result: &mut [u8]) -> Result<()> {
        let waited = stream.wait(if given.is_ok() { result } else { &mut [] });
        waited.inspect_err(|error| drop(self.0.loss.set(format!("{error:#}")))).and(given)
    }
}
