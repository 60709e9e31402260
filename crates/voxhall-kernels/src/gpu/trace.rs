//! Records a step's launches, and lays its values out in an arena.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::buffer::{Allocation, Owner};
use super::{Buffer, Command, Dtype, Gpu};

const ALIGNMENT: usize = 256;

/// The arena holds the inputs, then the list, so that one copy brings them all, and then scratch values.
pub struct Trace {
    gpu: Gpu,
    /// The arena's address.
    base: u64,
    /// What an earlier trace of the same step found that it needs.
    pub(super) reserved: Layout,
    pub(super) used: Layout,
    pub(super) is_exact: bool,
    /// The start and end of each scratch value that is in use.
    taken: Arc<Mutex<BTreeMap<usize, usize>>>,
    pub(super) inputs: Vec<Input>,
    pub(super) commands: Vec<Command>,
    /// The persistent memory that the commands name, by address.
    pub(super) named: HashMap<u64, Arc<Allocation>>,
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
    /// The same, for indices of streams' state, which a trial run must not touch.
    Slots,
}

/// Commands run in order, so once nothing refers to a value, later ones may have its place.
pub(super) struct Lease {
    /// `None` for an input, which keeps its place.
    start: Option<usize>,
    taken: Arc<Mutex<BTreeMap<usize, usize>>>,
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

impl Trace {
    /// A trace that only finds out what a step needs has no arena and reserves nothing.
    pub(super) fn new(gpu: &Gpu, base: u64, reserved: Layout, is_exact: bool) -> Self {
        let (used, taken, inputs, commands, named) = Default::default();
        Self { gpu: gpu.clone(), base, reserved, used, is_exact, taken, inputs, commands, named }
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

    /// The step's one input of varying length, with room for so many more indices. Only what is given is copied.
    pub fn list(&mut self, more: usize) -> Result<Buffer> {
        self.used.list_words += more;
        self.view(self.reserved.input_bytes, None, Dtype::U32, 1, self.reserved.list_words.max(1))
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
        let owner = Owner::Scratch(Arc::new(Lease { start, taken: self.taken.clone() }));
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

    /// A buffer's address, which will be good for as long as the commands are kept.
    pub(super) fn address(&mut self, buffer: &Buffer) -> Result<u64> {
        let is_ours = match &buffer.owner {
            Owner::Scratch(lease) => Arc::ptr_eq(&lease.taken, &self.taken),
            Owner::Persistent(memory) => {
                self.named.insert(memory.address, memory.clone());
                Arc::ptr_eq(&memory.gpu.0, &self.gpu.0)
            }
        };
        ensure!(is_ours, "{buffer:?} is from another step or device");
        Ok(buffer.address)
    }
}
