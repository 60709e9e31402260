//! Lends a tensor's memory to the kernels, and wraps their results, without copying either.

use std::ops::{Deref, Range};

use anyhow::{Context, Result, ensure};
use candle_core::{CpuStorage, Device, Storage, Tensor};
use parking_lot::RwLockReadGuard;

pub(super) struct Values<'a> {
    storage: RwLockReadGuard<'a, Storage>,
    range: Range<usize>,
}

impl<'a> Values<'a> {
    pub fn of(tensor: &'a Tensor) -> Result<Self> {
        let (storage, layout) = tensor.storage_and_layout();
        ensure!(matches!(*storage, Storage::Cpu(CpuStorage::F32(_))), "tuned kernels take f32 on the CPU");
        let (start, end) = layout.contiguous_offsets().context("tuned kernels take contiguous tensors")?;
        Ok(Self { storage, range: start..end })
    }
}

impl Deref for Values<'_> {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        match &*self.storage {
            Storage::Cpu(CpuStorage::F32(values)) => &values[self.range.clone()],
            _ => unreachable!("checked when borrowed"),
        }
    }
}

pub(super) fn from_rows(values: Vec<f32>, width: usize) -> Result<Tensor> {
    let rows = values.len() / width;
    Ok(Tensor::from_vec(values, (rows, width), &Device::Cpu)?)
}
