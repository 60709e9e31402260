//! Records a step's launches, and lays its values out in an arena.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock, Weak};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::buffer::{Allocation, Owner};
use super::kernels::{Product, RowScales};
use super::launch::{Argument, Arguments, Grid, Launch, Work, view_words};
use super::{Buffer, Dtype, Gpu};

const ALIGNMENT: usize = 256;

/// The arena holds the inputs, then the list, so that one copy brings them all, and then scratch values.
pub struct Trace {
    gpu: Gpu,
    /// The arena's address.
    base: u64,
    /// What an earlier trace of the same step found that it needs.
    pub(super) reserved: Layout,
    pub(super) used: Layout,
    /// The start and end of each scratch value that is in use.
    taken: Arc<Mutex<BTreeMap<usize, usize>>>,
    pub(super) inputs: Vec<Input>,
    pub(super) launches: Vec<Launch>,
    /// The persistent memory that the launches name, by address.
    pub(super) named: HashMap<u64, Arc<Allocation>>,
    /// The last launch, if it is a product that could still take on the next operation.
    pub(super) open_product: Option<Product>,
    pub(super) wanted_tiling: Option<usize>,
    unread: Vec<Unread>,
    counters: Option<Buffer>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Layout {
    pub input_bytes: usize,
    pub list_words: usize,
    scratch_bytes: usize,
}

pub(super) struct Input {
    pub buffer: Buffer,
    pub kind: InputKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum InputKind {
    /// In `F32`. The rows that a batch lacks are zeros.
    Values,
    /// What to read. The rows that a batch lacks are [`NONE`](super::NONE).
    Indices,
    /// The same, for indices of streams' state or of the list, which a trial run must not touch.
    Slots,
    /// How many frames a signal has. A trial run gives it one, so that trying a large graph costs little.
    Length,
}

/// Launches run in order, so once nothing refers to a value, later ones may have its place.
pub(super) struct Lease {
    /// `None` for an input, which keeps its place.
    start: Option<usize>,
    taken: Arc<Mutex<BTreeMap<usize, usize>>>,
    /// Only for a value that is made for a product, which must apply them.
    pub row_scales: OnceLock<RowScales>,
}

/// A result that its launch does not store, unless something turns out to read it.
struct Unread {
    lease: Weak<Lease>,
    launch: usize,
    view: [u32; 6],
    bytes: usize,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(start) = self.start {
            self.taken.lock().remove(&start);
        }
    }
}

impl Layout {
    fn scratch_start(self) -> usize {
        (self.input_bytes + self.list_words * size_of::<u32>()).next_multiple_of(ALIGNMENT)
    }

    pub fn bytes(self) -> usize {
        self.scratch_start() + self.scratch_bytes
    }
}

impl Buffer {
    pub(super) fn lease(&self) -> Option<&Arc<Lease>> {
        if let Owner::Scratch(lease) = &self.owner { Some(lease) } else { None }
    }

    /// Whether a launch of the step makes it, as against its being an input or in persistent memory.
    pub(super) fn is_intermediate(&self) -> bool {
        self.lease().is_some_and(|lease| lease.start.is_some())
    }
}

impl Trace {
    /// A trace that only finds out what a step needs has no arena and reserves nothing.
    pub(super) fn new(gpu: &Gpu, base: u64, reserved: Layout) -> Self {
        let (used, taken, inputs, launches, named, open_product, unread, counters) = Default::default();
        let gpu = gpu.clone();
        Self {
            gpu,
            base,
            reserved,
            used,
            taken,
            inputs,
            launches,
            named,
            open_product,
            wanted_tiling: None,
            unread,
            counters,
        }
    }

    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    pub fn input(&mut self, kind: InputKind, rows: usize, width: usize) -> Result<Buffer> {
        let dtype = if kind == InputKind::Values { Dtype::F32 } else { Dtype::U32 };
        let buffer = self.view(self.used.input_bytes, None, dtype, rows, width)?;
        self.used.input_bytes += buffer.bytes().next_multiple_of(ALIGNMENT);
        self.inputs.push(Input { buffer: buffer.clone(), kind });
        Ok(buffer)
    }

    /// The step's one input of varying length, with room for so many more words. Only what is given is copied.
    pub fn list(&mut self, more: usize) -> Result<Buffer> {
        self.used.list_words += more;
        self.view(self.reserved.input_bytes, None, Dtype::U32, 1, self.reserved.list_words.max(1))
    }

    /// The list as a table, with room for so many more vectors after padding to the start of a row.
    pub fn list_of_vectors(&mut self, more: usize, width: usize) -> Result<Buffer> {
        self.used.list_words += (more + 1) * width;
        self.view(
            self.reserved.input_bytes,
            None,
            Dtype::F32,
            (self.reserved.list_words / width).max(1),
            width,
        )
    }

    /// `start` is that of a scratch value in `taken`.
    fn view(
        &self,
        offset: usize,
        start: Option<usize>,
        dtype: Dtype,
        rows: usize,
        width: usize,
    ) -> Result<Buffer> {
        let len = rows.checked_mul(width).filter(|len| (1..1 << 31).contains(len));
        ensure!(len.is_some(), "a GPU cannot work on {rows} rows of {width}");
        let lease = Lease { start, taken: self.taken.clone(), row_scales: OnceLock::new() };
        let owner = Owner::Scratch(Arc::new(lease));
        Ok(Buffer { owner, address: self.base + offset as u64, dtype, rows, width, stride: width })
    }

    /// Room for a value that is written and read within the step.
    pub fn scratch(&mut self, dtype: Dtype, rows: usize, width: usize) -> Result<Buffer> {
        let bytes = (rows * width * dtype.bytes()).next_multiple_of(ALIGNMENT);
        let mut taken = self.taken.lock();
        let mut start = 0;
        for (&other, &end) in taken.iter() {
            if other - start >= bytes {
                break;
            }
            start = end;
        }
        taken.insert(start, start + bytes);
        self.used.scratch_bytes = self.used.scratch_bytes.max(start + bytes);
        self.view(self.reserved.scratch_start() + start, Some(start), dtype, rows, width)
    }

    /// The blocks that keep the whole device busy.
    pub(super) fn enough_blocks(&self) -> usize {
        2 * self.gpu.card().multiprocessors as usize
    }

    /// Where so many blocks that split each sum leave their parts, and count their arrivals. One block needs neither.
    pub(super) fn partials(
        &mut self,
        splits: usize,
        rows: usize,
        width: usize,
    ) -> Result<[Option<Buffer>; 2]> {
        if splits == 1 {
            return Ok([None, None]);
        }
        Ok([Some(self.scratch(Dtype::F32, splits * rows, width)?), Some(self.counters()?)])
    }

    /// For sums that are split, of which there are at most half of [`enough_blocks`](Self::enough_blocks).
    /// Each launch leaves them zero.
    pub(super) fn counters(&mut self) -> Result<Buffer> {
        let counters = match self.counters.take() {
            Some(counters) => counters,
            None => self.gpu.zeros(Dtype::U32, 1, self.enough_blocks() / 2)?,
        };
        Ok(self.counters.insert(counters).clone())
    }

    /// Says that a buffer is used, so its memory must last as long as the launches and its values must be stored.
    pub(super) fn name(&mut self, buffer: &Buffer) -> Result<()> {
        let is_ours = match &buffer.owner {
            Owner::Scratch(lease) => {
                for unread in self.unread.extract_if(.., |unread| unread.lease.as_ptr() == Arc::as_ptr(lease))
                {
                    let launch = &mut self.launches[unread.launch];
                    launch.arguments[..unread.view.len()].copy_from_slice(&unread.view);
                    launch.work.activation_bytes += unread.bytes;
                }
                Arc::ptr_eq(&lease.taken, &self.taken)
            }
            Owner::Persistent(memory) => {
                self.named.insert(memory.address, memory.clone());
                Arc::ptr_eq(&memory.gpu.0, &self.gpu.0)
            }
        };
        ensure!(is_ours, "{buffer:?} is from another step or device");
        Ok(())
    }

    /// Makes a scratch value the last launch's first argument, once something reads it.
    pub(super) fn store_if_read(&mut self, result: &Buffer) {
        self.unread.retain(|unread| unread.lease.strong_count() > 0);
        self.unread.extend(result.lease().map(|lease| Unread {
            lease: Arc::downgrade(lease),
            launch: self.launches.len() - 1,
            view: view_words(result),
            bytes: result.bytes(),
        }));
    }

    pub(super) fn take_back_launch(&mut self) {
        self.launches.pop();
        self.unread.retain(|unread| unread.launch < self.launches.len());
    }

    /// The work that it returns has the scratch values' bytes. The caller adds the rest.
    pub(super) fn launch(&mut self, name: &'static str, grid: Grid, given: Arguments) -> Result<&mut Work> {
        let (mut arguments, mut work) = (Vec::new(), Work::default());
        for argument in given.0 {
            let view = match argument {
                Argument::View(view) => view,
                Argument::Word(word) => {
                    arguments.push(word);
                    continue;
                }
            };
            arguments.resize(arguments.len().next_multiple_of(2), 0);
            arguments.extend(view.as_ref().map_or([0; 6], view_words));
            if let Some(view) = view {
                self.name(&view)?;
                work.activation_bytes += if view.is_intermediate() { view.bytes() } else { 0 };
            }
        }
        arguments.resize(arguments.len().next_multiple_of(2), 0);
        let [blocks, threads, shared_bytes] =
            [grid.blocks, grid.threads, grid.shared_bytes].map(u32::try_from);
        let launch = Launch {
            name,
            blocks: blocks?,
            threads: threads?,
            shared_bytes: shared_bytes?,
            arguments,
            work,
            cluster: 1,
            weights: None,
        };
        self.open_product = None;
        Ok(&mut self.launches.push_mut(launch).work)
    }
}
