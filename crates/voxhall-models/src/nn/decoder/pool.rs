//! Keys and values in pages, allocated once and leased to streams.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};
use parking_lot::Mutex;
use voxhall_engine::PoolUse;
pub(crate) use voxhall_kernels::PAGE;

use super::Shape;
use crate::nn::Precision;

pub(crate) struct KvPool {
    /// Each is `[key heads, pages, words]`. The layout within a page is the attention body's own.
    pub layers: Vec<Tensor>,
    capacity: usize,
    free: Arc<Mutex<Vec<u32>>>,
}

/// Goes back to its pool when dropped.
pub(crate) struct Page {
    index: u32,
    free: Arc<Mutex<Vec<u32>>>,
}

/// A stream's page table. Pages that hold a common prefix are shared.
pub(crate) type Pages = Vec<Arc<Page>>;

/// Where each row of a batch belongs.
pub(crate) struct Places {
    /// `[rows]`.
    pub positions: Tensor,
    /// `[rows, pages]`.
    pub(super) tables: Tensor,
}

impl KvPool {
    /// Values are kept in 16 bits, except at full precision.
    pub fn page_bytes(shape: &Shape, precision: Precision) -> usize {
        let value_bytes = if precision == Precision::F32 { 4 } else { 2 };
        shape.layers * shape.key_heads * PAGE * 2 * shape.head_width() * value_bytes
    }

    pub fn new(shape: &Shape, precision: Precision, pages: usize) -> Result<Self> {
        let words = Self::page_bytes(shape, precision) / (shape.layers * shape.key_heads * size_of::<f32>());
        // Any value but zero makes the system commit the memory now, and not in the middle of a step.
        let layer = |_| {
            Tensor::from_vec(
                vec![1_f32; shape.key_heads * pages * words],
                (shape.key_heads, pages, words),
                &Device::Cpu,
            )
        };
        let free = Arc::new(Mutex::new((0..u32::try_from(pages)?).rev().collect()));
        Ok(Self { layers: (0..shape.layers).map(layer).collect::<Result<_, _>>()?, capacity: pages, free })
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn free_pages(&self) -> usize {
        self.free.lock().len()
    }

    pub fn usage(&self) -> PoolUse {
        let total = self.layers.iter().map(Tensor::elem_count).sum::<usize>() * size_of::<f32>();
        PoolUse { used: total / self.capacity * (self.capacity - self.free_pages()), total }
    }

    pub fn lease(&self, count: usize) -> Result<Pages> {
        let mut free = self.free.lock();
        ensure!(count <= free.len(), "{count} pages were wanted, and {} are free", free.len());
        let first = free.len() - count;
        Ok(free.drain(first..).rev().map(|index| Arc::new(Page { index, free: self.free.clone() })).collect())
    }

    /// Copies some pages out.
    pub fn save(&self, pages: &Pages) -> Result<Vec<Tensor>> {
        let indices = Tensor::from_iter(pages.iter().map(|page| page.index), &Device::Cpu)?;
        Ok(self.layers.iter().map(|layer| layer.index_select(&indices, 1)).collect::<Result<_, _>>()?)
    }

    /// Copies what [`save`](Self::save) gave into as many other pages.
    pub fn restore(&self, saved: &[Tensor], pages: &Pages) -> Result<()> {
        for (layer, saved) in self.layers.iter().zip(saved) {
            for (at, page) in pages.iter().enumerate() {
                layer.slice_set(&saved.narrow(1, at, 1)?.contiguous()?, 1, page.index as usize)?;
            }
        }
        Ok(())
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        self.free.lock().push(self.index);
    }
}

impl Places {
    /// A row for each of each stream's positions. A table is a ring: a stream with a window may go around
    /// it, if all tables in the batch are equally long and have room for the window and the new rows.
    pub fn new<'a>(streams: impl Iterator<Item = (&'a [Arc<Page>], Range<usize>)> + Clone) -> Result<Self> {
        let used = |(pages, positions): (&[_], Range<usize>)| pages.len().min(positions.end.div_ceil(PAGE));
        let width = streams.clone().map(used).max().unwrap_or(1);
        let (mut all_positions, mut tables) = (Vec::new(), Vec::new());
        for (pages, positions) in streams {
            for position in positions {
                all_positions.push(position as u32);
                tables.extend((0..width).map(|at| pages[at.min(pages.len() - 1)].index));
            }
        }
        let rows = all_positions.len();
        Ok(Self {
            positions: Tensor::from_vec(all_positions, rows, &Device::Cpu)?,
            tables: Tensor::from_vec(tables, (rows, width), &Device::Cpu)?,
        })
    }

    /// Only `count` of the rows, from `first`.
    pub fn narrow(&self, first: usize, count: usize) -> Result<Self> {
        Ok(Self {
            positions: self.positions.narrow(0, first, count)?,
            tables: self.tables.narrow(0, first, count)?,
        })
    }
}
