//! Moves values between tensors and the host. Kernels borrow a tensor's memory, and their results are
//! wrapped, without copying either.

use std::marker::PhantomData;
use std::ops::{Deref, Range};

use anyhow::{Context, Result, ensure};
use candle_core::{Device, Storage, Tensor, WithDType};
use parking_lot::RwLockReadGuard;

#[cfg(feature = "testing")]
thread_local! {
    /// How often this thread has looked at a tensor's values.
    pub static HOST_READS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

pub(crate) struct Values<'a, T = f32> {
    storage: RwLockReadGuard<'a, Storage>,
    range: Range<usize>,
    element: PhantomData<T>,
}

impl<'a, T: WithDType> Values<'a, T> {
    pub fn of(tensor: &'a Tensor) -> Result<Self> {
        #[cfg(feature = "testing")]
        HOST_READS.set(HOST_READS.get() + 1);
        ensure!(tensor.device().is_cpu() && tensor.dtype() == T::DTYPE, "expected {:?} on the CPU", T::DTYPE);
        let (storage, layout) = tensor.storage_and_layout();
        let (start, end) = layout.contiguous_offsets().context("tuned kernels take contiguous tensors")?;
        Ok(Self { storage, range: start..end, element: PhantomData })
    }
}

impl<T: WithDType> Deref for Values<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        let Storage::Cpu(storage) = &*self.storage else { unreachable!("checked when borrowed") };
        &T::cpu_storage_as_slice(storage).expect("checked when borrowed")[self.range.clone()]
    }
}

/// Copies a tensor's values to the host. On a GPU this waits for all work before it.
pub fn read_back<T: WithDType>(tensor: &Tensor) -> Result<Vec<T>> {
    Ok(Values::of(&tensor.to_device(&Device::Cpu)?.contiguous()?)?.to_vec())
}

pub(crate) fn from_rows(values: Vec<f32>, width: usize) -> Result<Tensor> {
    let rows = values.len() / width;
    Ok(Tensor::from_vec(values, (rows, width), &Device::Cpu)?)
}
