//! Matrices in a device's memory.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytemuck::Pod;

use super::Gpu;
use super::trace::Lease;

/// In the order of `Dtype` in `common.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dtype {
    F32,
    Bf16,
    U32,
    I32,
    I8,
}

pub(super) struct Allocation {
    pub gpu: Gpu,
    pub address: u64,
    pub bytes: usize,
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
            Self::F32 | Self::U32 | Self::I32 => 4,
            Self::Bf16 => 2,
            Self::I8 => 1,
        }
    }
}

impl Gpu {
    pub(super) fn allocate(&self, bytes: usize) -> Result<Arc<Allocation>> {
        let (bytes, mut state) = (bytes.max(1), self.state());
        let address = state.driver.allocate(bytes);
        let address =
            address.with_context(|| format!("the GPU cannot spare {} MiB", bytes.div_ceil(1 << 20)))?;
        // SAFETY: This is all of the new allocation.
        let filled = unsafe { state.driver.fill(address, bytes, 0) };
        drop(state);
        let allocation = Arc::new(Allocation { gpu: self.clone(), address, bytes });
        filled.map(|()| allocation)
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

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: Every program that names this memory holds it, so none is left.
        unsafe { self.gpu.state().driver.free(self.address, self.bytes) }
    }
}

impl Buffer {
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

    pub(super) fn bytes(&self) -> usize {
        self.rows * self.width * self.dtype.bytes()
    }

    pub fn write<T: Pod>(&self, values: &[T]) -> Result<()> {
        ensure!(size_of_val(values) == self.bytes(), "{} values do not fill {self:?}", values.len());
        let mut state = self.gpu()?.state();
        state.traffic.uploads += 1;
        // SAFETY: A packed view lies within its allocation, which it keeps alive. The download waits for the copy.
        unsafe {
            state.driver.upload(self.address, bytemuck::cast_slice(values))?;
            state.driver.download(self.address, &mut [])
        }
    }

    /// Waits for all work before it.
    pub fn read<T: Pod>(&self) -> Result<Vec<T>> {
        let (mut values, mut state) = (vec![T::zeroed(); self.bytes() / size_of::<T>()], self.gpu()?.state());
        state.traffic.downloads += 1;
        // SAFETY: As for `write`.
        unsafe { state.driver.download(self.address, bytemuck::cast_slice_mut(&mut values)) }.map(|()| values)
    }

    fn gpu(&self) -> Result<&Gpu> {
        match &self.owner {
            Owner::Persistent(memory) if self.is_packed() => Ok(&memory.gpu),
            _ => anyhow::bail!("{self:?} cannot be copied"),
        }
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "a {}x{} buffer of {:?}", self.rows, self.width, self.dtype)
    }
}
