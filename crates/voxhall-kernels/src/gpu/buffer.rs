//! Matrices in a device's memory.

use std::sync::{Arc, Weak};

use anyhow::{Context, Result, ensure};
use bytemuck::Pod;
use parking_lot::Mutex;

use super::trace::Lease;
use super::{Gpu, Stream};

/// The most in one copy, which bounds the pinned memory and how long another thread's copy waits.
const COPY_BYTES: usize = 8 << 20;

/// In the order of `Dtype` in `types.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dtype {
    F32,
    Bf16,
    F16,
    U32,
    I8,
}

pub(super) struct Allocation {
    pub gpu: Gpu,
    pub address: u64,
    pub bytes: usize,
    /// Those of the programs that name it.
    streams: Mutex<Vec<Weak<dyn Stream>>>,
}

#[derive(Clone)]
pub(super) enum Owner {
    Persistent(Arc<Allocation>),
    /// A part of a program's arena, which holds a value only during a step.
    Scratch(Arc<Lease>),
}

/// A view of some rows and columns. Clones share their memory.
#[derive(Clone)]
pub struct Buffer {
    pub(super) owner: Owner,
    pub(super) address: u64,
    pub(super) dtype: Dtype,
    pub(super) rows: usize,
    pub(super) width: usize,
    pub(super) stride: usize,
}

impl Dtype {
    pub fn bytes(self) -> usize {
        match self {
            Self::F32 | Self::U32 => 4,
            Self::Bf16 | Self::F16 => 2,
            Self::I8 => 1,
        }
    }

    /// The width of a row that is read in copies of 16 bytes.
    pub fn padded(self, width: usize) -> usize {
        width.next_multiple_of(16 / self.bytes())
    }
}

impl Gpu {
    pub(super) fn allocate(&self, bytes: usize) -> Result<Arc<Allocation>> {
        let (bytes, stream) = (bytes.max(1), &*self.0.stream);
        let address = self.noting_loss(self.0.driver.allocate(bytes));
        let address =
            address.with_context(|| format!("the GPU cannot spare {} MiB", bytes.div_ceil(1 << 20)))?;
        let allocation =
            Arc::new(Allocation { gpu: self.clone(), address, bytes, streams: Mutex::default() });
        // SAFETY: This is all of the new allocation.
        self.finish(stream, unsafe { stream.fill(address, bytes, 0) }, &mut []).map(|()| allocation)
    }

    pub fn zeros(&self, dtype: Dtype, rows: usize, width: usize) -> Result<Buffer> {
        ensure!(rows.max(width) < 1 << 31, "a GPU cannot index {rows} rows of {width}");
        let memory = self.allocate(rows * width * dtype.bytes())?;
        Ok(Buffer {
            address: memory.address,
            owner: Owner::Persistent(memory),
            dtype,
            rows,
            width,
            stride: width,
        })
    }

    pub fn upload<T: Pod>(&self, dtype: Dtype, width: usize, values: &[T]) -> Result<Buffer> {
        let buffer = self.zeros(dtype, values.len() / width, width)?;
        buffer.write(values).map(|()| buffer)
    }
}

impl Allocation {
    pub fn share_with(&self, stream: &Arc<dyn Stream>) {
        let mut streams = self.streams.lock();
        streams.retain(|stream| stream.strong_count() > 0);
        streams.push(Arc::downgrade(stream));
    }

    /// Waits for every step that has been started and may use it.
    pub fn wait(&self) -> Result<()> {
        let streams: Vec<_> = self.streams.lock().iter().filter_map(Weak::upgrade).collect();
        streams.iter().try_for_each(|stream| self.gpu.finish(&**stream, Ok(()), &mut []))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: Every program that names this memory holds it until its work is done, so none is left.
        unsafe { self.gpu.0.driver.free(self.address, self.bytes) }
    }
}

impl Buffer {
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    pub fn height(&self) -> usize {
        self.rows
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn rows(&self, first: usize, count: usize) -> Result<Self> {
        ensure!(count <= self.rows && first <= self.rows - count, "{self:?} lacks {count} rows from {first}");
        let address = self.address + (first * self.stride * self.dtype.bytes()) as u64;
        Ok(Self { address, rows: count, ..self.clone() })
    }

    pub fn columns(&self, first: usize, count: usize) -> Result<Self> {
        ensure!(
            count <= self.width && first <= self.width - count,
            "{self:?} lacks {count} columns from {first}"
        );
        Ok(Self { address: self.address + (first * self.dtype.bytes()) as u64, width: count, ..self.clone() })
    }

    /// The same values, in this many rows.
    pub fn reshape(&self, rows: usize) -> Result<Self> {
        let len = self.rows * self.width;
        ensure!(self.is_packed() && rows > 0 && len.is_multiple_of(rows), "{self:?} cannot have {rows} rows");
        Ok(Self { rows, width: len / rows, stride: len / rows, ..self.clone() })
    }

    pub(super) fn is_packed(&self) -> bool {
        self.stride == self.width || self.rows <= 1
    }

    /// Whether some row is not made of whole, aligned fours.
    pub(super) fn is_ragged(&self) -> bool {
        !(self.width | self.stride).is_multiple_of(4)
            || !self.address.is_multiple_of(4 * self.dtype.bytes() as u64)
    }

    pub(super) fn bytes(&self) -> usize {
        self.rows * self.width * self.dtype.bytes()
    }

    /// It comes after the steps that have been started, and before those that start once it returns.
    pub fn write<T: Pod>(&self, values: &[T]) -> Result<()> {
        ensure!(size_of_val(values) == self.bytes(), "{} values do not fill {self:?}", values.len());
        let gpu = self.once_idle()?;
        gpu.0.traffic.lock().uploads += 1;
        let parts = bytemuck::cast_slice(values).chunks(COPY_BYTES);
        parts.zip((self.address..).step_by(COPY_BYTES)).try_for_each(|(part, address)| {
            let (_turn, stream) = (gpu.0.copying.lock(), &*gpu.0.stream);
            // SAFETY: A packed view lies within its allocation, which it keeps alive.
            gpu.finish(stream, unsafe { stream.upload(address, part) }, &mut [])
        })
    }

    /// It comes after the steps that have been started.
    pub fn read<T: Pod>(&self) -> Result<Vec<T>> {
        let (mut values, gpu) = (vec![T::zeroed(); self.bytes() / size_of::<T>()], self.once_idle()?);
        gpu.0.traffic.lock().downloads += 1;
        let parts = bytemuck::cast_slice_mut(&mut values).chunks_mut(COPY_BYTES);
        for (part, address) in parts.zip((self.address..).step_by(COPY_BYTES)) {
            let (_turn, stream) = (gpu.0.copying.lock(), &*gpu.0.stream);
            // SAFETY: As for `write`.
            gpu.finish(stream, unsafe { stream.download(address, part.len()) }, part)?;
        }
        Ok(values)
    }

    /// Its device, when no step is using its memory.
    fn once_idle(&self) -> Result<&Gpu> {
        match &self.owner {
            Owner::Persistent(memory) if self.is_packed() => memory.wait().map(|()| &memory.gpu),
            _ => anyhow::bail!("{self:?} cannot be copied"),
        }
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "a {}x{} buffer of {:?}", self.rows, self.width, self.dtype)
    }
}
