//! Keys and values in pages, leased to streams. On a CPU, a page takes memory from its first use on.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use voxhall_kernels::gpu::{Buffer, Dtype};

use super::{Lease, Leases, PAGE};
use crate::{Backend, Precision, read_back};

/// What all pools may yet take of the host's memory.
static UNCOMMITTED_BYTES: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy)]
pub struct KvShape {
    pub layers: usize,
    pub key_heads: usize,
    pub head_width: usize,
}

pub struct KvPool {
    pub(crate) layers: Vec<LayerCache>,
    capacity: usize,
    page_bytes: usize,
    pages: Leases,
    /// How many of them have never been leased, and take no memory yet.
    uncommitted: AtomicUsize,
}

/// The layout within a page is the attention kernel's own.
pub(crate) enum LayerCache {
    /// `[key heads, pages, words]`, or for tuned kernels `[1, pages, words]`.
    Tensor(Tensor),
    Cuda(Buffer),
}

/// A stream's pages, in order. Those that hold a common prefix are shared.
pub type BlockTable = Vec<Arc<Lease>>;

impl KvShape {
    /// Values are kept in 16 bits, except at full precision.
    pub fn page_bytes(self, precision: Precision) -> usize {
        self.layers * self.key_heads * PAGE * 2 * self.head_width * precision.max(Precision::Bf16).bytes()
    }
}

impl KvPool {
    pub fn new(backend: Backend, shape: KvShape, precision: Precision, pages: usize) -> Result<Self> {
        let KvShape { layers, key_heads, head_width } = shape;
        let page_bytes = shape.page_bytes(precision);
        let is_exact = precision == Precision::F32;
        let layer = |_| {
            if let Some(gpu) = backend.gpu() {
                let dtype = if is_exact { Dtype::F32 } else { Dtype::Bf16 };
                return gpu.zeros(dtype, pages * key_heads * 2 * PAGE, head_width).map(LayerCache::Cuda);
            }
            Ok(LayerCache::Tensor(if backend.tuned().is_some() {
                let words = page_bytes / (layers * size_of::<f32>());
                // The system commits zeros only when they are written, and the pages used last are leased first.
                Tensor::from_vec(vec![0_f32; pages * words], (1, pages, words), &Device::Cpu)?
            } else {
                let dtype = if is_exact { DType::F32 } else { DType::BF16 };
                Tensor::zeros((key_heads, pages, 2 * PAGE * head_width), dtype, backend.device())?
            }))
        };
        let layers = (0..layers).map(layer).collect::<Result<_>>()?;
        let (leases, uncommitted) = (Leases::new(pages)?, if backend.tuned().is_some() { pages } else { 0 });
        UNCOMMITTED_BYTES.fetch_add(uncommitted * page_bytes, Ordering::Relaxed);
        Ok(Self { layers, capacity: pages, page_bytes, pages: leases, uncommitted: uncommitted.into() })
    }

    /// The system counts these as free, but another model must not.
    pub fn uncommitted_bytes() -> usize {
        UNCOMMITTED_BYTES.load(Ordering::Relaxed)
    }

    fn commit_all_but(&self, pages: usize) {
        let fresh = self.uncommitted.fetch_min(pages, Ordering::Relaxed).saturating_sub(pages);
        UNCOMMITTED_BYTES.fetch_sub(fresh * self.page_bytes, Ordering::Relaxed);
    }

    /// In pages.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn free_pages(&self) -> usize {
        self.pages.free()
    }

    pub fn page_bytes(&self) -> usize {
        self.page_bytes
    }

    pub fn lease(&self, count: usize) -> Result<BlockTable> {
        let table = self.pages.take(count)?.into_iter().map(Arc::new).collect();
        self.commit_all_but(self.pages.free());
        Ok(table)
    }

    /// Copies some pages out.
    pub(crate) fn save(&self, table: &BlockTable) -> Result<Vec<Tensor>> {
        let save = |(layer, page): (&LayerCache, usize)| match layer {
            LayerCache::Tensor(layer) => Ok(layer.narrow(1, page, 1)?.force_contiguous()?),
            LayerCache::Cuda(layer) => {
                Ok(Tensor::new(self.page_of(layer, page)?.read::<u32>()?, &Device::Cpu)?)
            }
        };
        self.pages_of(table).map(save).collect()
    }

    /// Copies what [`save`](Self::save) gave into as many other pages.
    pub(crate) fn restore(&self, saved: &[Tensor], table: &BlockTable) -> Result<()> {
        self.pages_of(table).zip(saved).try_for_each(|((layer, page), saved)| match layer {
            LayerCache::Tensor(layer) => Ok(layer.slice_set(saved, 1, page)?),
            LayerCache::Cuda(layer) => self.page_of(layer, page)?.write::<u32>(&read_back(saved)?),
        })
    }

    fn pages_of(&self, table: &BlockTable) -> impl Iterator<Item = (&LayerCache, usize)> {
        self.layers.iter().flat_map(move |layer| table.iter().map(move |page| (layer, page.index as usize)))
    }

    fn page_of(&self, layer: &Buffer, page: usize) -> Result<Buffer> {
        let rows = layer.height() / self.capacity;
        layer.rows(page * rows, rows)
    }
}

impl Drop for KvPool {
    fn drop(&mut self) {
        self.commit_all_but(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_that_have_been_used_are_leased_before_any_other() {
        let shape = KvShape { layers: 1, key_heads: 1, head_width: 32 };
        let pool = KvPool::new(Backend::fastest(), shape, Precision::Bf16, 10).unwrap();
        drop(pool.lease(4).unwrap());
        let tables = [2, 3].map(|count| pool.lease(count).unwrap());
        assert!(tables.iter().flatten().all(|page| page.index < 5));
        assert_eq!(pool.uncommitted.load(Ordering::Relaxed), 5);
    }
}
