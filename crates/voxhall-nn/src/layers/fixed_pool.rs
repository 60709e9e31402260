//! The keys and values of sequences of one length, such as an encoder's results, which are leased whole.

use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::RwLock;
use voxhall_kernels::gpu::{Buffer, Dtype};

use super::{FixedKv, Sampled};
use crate::kv::{KvPool, KvShape, Lease, Leases, PAGE};
use crate::{Backend, Precision};

pub struct FixedKvPool {
    pub(crate) shape: KvShape,
    pub(crate) precision: Precision,
    pub(crate) positions: usize,
    slots: Leases,
    /// Only on a GPU. Each slot has a run of the pages, and so of the one block table that lists them all.
    pub(crate) pages: Option<(KvPool, Buffer)>,
}

pub struct FixedSequence {
    pub(crate) slot: Lease,
    /// Off a GPU, each layer's memory is taken when it is stored.
    pub(crate) layers: Vec<RwLock<Option<FixedKv>>>,
    pub(crate) sampled: Option<Sampled>,
    /// On a GPU all of a graph's rows are stored, and only so many are attended to.
    pub(crate) len: usize,
}

impl FixedKvPool {
    pub fn new(
        backend: Backend,
        shape: KvShape,
        precision: Precision,
        positions: usize,
        slots: usize,
    ) -> Result<Self> {
        let count = slots * positions.div_ceil(PAGE);
        let pages = backend.gpu().map(|gpu| {
            let table = gpu.upload(Dtype::U32, count, &(0..count as u32).collect::<Vec<_>>())?;
            anyhow::Ok((KvPool::new(backend, shape, precision, count)?, table))
        });
        Ok(Self { shape, precision, positions, slots: Leases::new(slots)?, pages: pages.transpose()? })
    }

    /// Off a GPU a sequence may be shorter than the others, and end with a sample.
    pub fn lease(&self, sampled: Option<Sampled>) -> Result<Arc<FixedSequence>> {
        ensure!(sampled.is_none() || self.pages.is_none(), "no kernel on a GPU weighs a sample of positions");
        self.take(self.positions, sampled)
    }

    /// One that has only its first `len` positions, on any device.
    pub fn lease_short(&self, len: usize) -> Result<Arc<FixedSequence>> {
        ensure!((1..=self.positions).contains(&len), "a sequence cannot have {len} positions");
        self.take(len, None)
    }

    fn take(&self, len: usize, sampled: Option<Sampled>) -> Result<Arc<FixedSequence>> {
        let layers = (0..self.shape.layers).map(|_| RwLock::default()).collect();
        Ok(Arc::new(FixedSequence { slot: self.slots.take(1)?.remove(0), layers, sampled, len }))
    }

    /// What a model must multiply its queries by. The paged kernels scale their own.
    pub fn query_scale(&self) -> f64 {
        if self.pages.is_some() { 1.0 } else { (self.shape.head_width as f64).sqrt().recip() }
    }

    /// Of a row's queries.
    pub(crate) fn width(&self) -> usize {
        self.shape.key_heads * self.shape.head_width
    }
}

impl FixedSequence {
    /// No other sequence that is alive has the same.
    pub fn slot(&self) -> u32 {
        self.slot.index
    }
}
