//! Causal attention with RoPE, over a paged KV cache.

use std::cell::Cell;

use anyhow::{Result, bail};
use candle_core::{CpuStorage, D, DType, InplaceOp1, Layout, Tensor};
use voxhall_kernels::{self as kernels, Cpu};

use crate::Backend;
use crate::backend::reference::{rms_norm, softmax};
use crate::backend::{Values, from_rows};
use crate::kv::{KvPool, LayerCache, PAGE, Positions};

/// The most values of the past that the reference body copies at once. Tests are small, and must pass it too.
const MOST_GATHERED: usize = if cfg!(feature = "testing") { 1 << 18 } else { 1 << 25 };

pub struct PagedAttention {
    pub(crate) backend: Backend,
    pub(crate) heads: usize,
    pub(crate) key_heads: usize,
    pub(crate) head_width: usize,
    /// The most positions that a row sees.
    pub(crate) window: Option<usize>,
    /// The scales of the RMS norms for queries and for keys.
    pub(crate) norms: Option<[Tensor; 2]>,
    pub(crate) epsilon: f32,
}

pub struct Rope {
    /// `[1, half a head]`: the radians by which each pair of channels rotates for each position.
    pub frequencies: Tensor,
    /// Whether sines and cosines are rounded to bf16.
    pub is_rounded: bool,
}

/// What all layers share in a step.
pub struct AttentionRows {
    pub positions: Tensor,
    /// `[rows, pages]`.
    tables: Tensor,
    /// Each row's cosines and sines.
    rotations: Tensor,
}

impl AttentionRows {
    pub fn new(rows: &Positions, rope: &Rope) -> Result<Self> {
        let device = rope.frequencies.device();
        let positions = Tensor::new(&rows.rows[..], device)?;
        let angles = positions.to_dtype(DType::F32)?.unsqueeze(1)?.broadcast_mul(&rope.frequencies)?;
        let mut rotations = Tensor::cat(&[angles.cos()?, angles.sin()?], 1)?;
        if rope.is_rounded {
            rotations = rotations.to_dtype(DType::BF16)?.to_dtype(DType::F32)?;
        }
        let tables = Tensor::from_slice(&rows.tables, (rows.rows.len(), rows.width), device)?;
        Ok(Self { positions, tables, rotations })
    }
}

impl PagedAttention {
    /// `heads` has each row's queries, keys and values. The last two are stored in this layer of the pool.
    pub fn forward(
        &self,
        heads: &Tensor,
        rows: &AttentionRows,
        pool: &KvPool,
        layer: usize,
    ) -> Result<Tensor> {
        let LayerCache::Tensor(cache) = &pool.layers[layer] else { bail!("this cache is on the GPU") };
        let Some(cpu) = self.backend.tuned() else { return self.forward_reference(heads, rows, cache) };
        let norms =
            self.norms.as_ref().map(|[query, key]| anyhow::Ok([Values::of(query)?, Values::of(key)?]));
        let norms = norms.transpose()?;
        let kernel = kernels::PagedAttention {
            heads: self.heads,
            key_heads: self.key_heads,
            head_width: self.head_width,
            input: &Values::of(heads)?,
            norms: norms.as_ref().map(|[query, key]| ([&**query, &**key], self.epsilon)),
            rotations: &Values::of(&rows.rotations)?,
            positions: &Values::of(&rows.positions)?,
            tables: &Values::of(&rows.tables)?,
            window: self.window.unwrap_or(usize::MAX),
            is_narrow: cache.dim(2)? < self.key_heads * PAGE * 2 * self.head_width,
        };
        let update = Update { cpu, kernel, result: Cell::default() };
        cache.inplace_op1(&update)?;
        from_rows(update.result.take(), self.heads * self.head_width)
    }

    /// A page here is `[position][key, value]`.
    fn forward_reference(&self, heads: &Tensor, batch: &AttentionRows, cache: &Tensor) -> Result<Tensor> {
        let Self { heads: query_heads, key_heads, head_width: width, .. } = *self;
        let AttentionRows { positions, tables, rotations } = batch;
        let (rows, pages) = tables.dims2()?;
        let heads = heads.reshape((rows, (), width))?;
        let queries = self.rotate(&heads.narrow(1, 0, query_heads)?, 0, rotations)?;
        let keys = self.rotate(&heads.narrow(1, query_heads, key_heads)?, 1, rotations)?;
        let values = heads.narrow(1, query_heads + key_heads, key_heads)?;

        let (positions, ring) = (positions.to_dtype(DType::F32)?.unsqueeze(1)?, pages * PAGE);
        let page = quotient(&remainder(&positions, ring)?, PAGE)?.to_dtype(DType::U32)?;
        let first_slot = (tables.gather(&page, 1)?.to_dtype(DType::F32)? * PAGE as f64)?;
        let slots = (first_slot + remainder(&positions, PAGE)?)?.to_dtype(DType::U32)?;
        let entries =
            Tensor::cat(&[keys, values], 2)?.transpose(0, 1)?.contiguous()?.to_dtype(cache.dtype())?;
        let slots = slots.broadcast_as(entries.shape())?.contiguous()?;
        cache.reshape((key_heads, (), 2 * width))?.scatter_set(&slots, &entries, 1)?;

        let at_once = (MOST_GATHERED / (key_heads * ring * 2 * width)).max(1);
        let attend = |first: usize| {
            let [queries, positions, tables] =
                [&queries, &positions, tables].map(|x| x.narrow(0, first, at_once.min(rows - first)));
            self.attend_reference(&queries?, &positions?, &tables?, cache)
        };
        Ok(Tensor::cat(&(0..rows).step_by(at_once).map(attend).collect::<Result<Vec<_>>>()?, 0)?)
    }

    /// Each row gets its own copy of its past.
    fn attend_reference(
        &self,
        queries: &Tensor,
        positions: &Tensor,
        tables: &Tensor,
        cache: &Tensor,
    ) -> Result<Tensor> {
        let (key_heads, width) = (self.key_heads, self.head_width);
        let (rows, ring) = (tables.dim(0)?, tables.dim(1)? * PAGE);
        let past = cache
            .index_select(&tables.flatten_all()?, 1)?
            .reshape((key_heads, rows, ring, ()))?
            .to_dtype(DType::F32)?;
        // Metal heeds the stride of an axis of one row, which `contiguous` would leave as it is.
        let queries = queries.reshape((rows, key_heads, (), width))?.transpose(0, 1)?.force_contiguous()?;
        let scores =
            (queries.matmul(&past.narrow(3, 0, width)?.contiguous()?.t()?)? / (width as f64).sqrt())?;
        let ages =
            remainder(&positions.broadcast_sub(&Tensor::arange(0.0, ring as f32, cache.device())?)?, ring)?;
        let oldest = positions.minimum(self.window.map_or(f32::MAX, |window| window as f32 - 1.0))?;
        let bias = ages.broadcast_le(&oldest)?.to_dtype(DType::F32)?.log()?.unsqueeze(1)?;
        let mixed = softmax(&scores.broadcast_add(&bias)?, 3)?
            .matmul(&past.narrow(3, width, width)?.contiguous()?)?;
        Ok(mixed.transpose(0, 1)?.reshape((rows, ()))?)
    }

    /// Normalises and rotates `[rows, heads, width]`.
    fn rotate(&self, x: &Tensor, norm: usize, rotations: &Tensor) -> Result<Tensor> {
        let x = self.norms.as_ref().map_or(Ok(x.clone()), |norms| rms_norm(x, &norms[norm], self.epsilon))?;
        let (halves, waves) = (x.chunk(2, D::Minus1)?, rotations.unsqueeze(1)?.chunk(2, D::Minus1)?);
        let times = |half: usize, wave: usize| halves[half].broadcast_mul(&waves[wave]);
        Ok(Tensor::cat(&[(times(0, 0)? - times(1, 1)?)?, (times(1, 0)? + times(0, 1)?)?], D::Minus1)?)
    }
}

/// For whole numbers held as floats. The half keeps rounding from crossing a boundary.
fn quotient(x: &Tensor, divisor: usize) -> Result<Tensor> {
    Ok(((x + 0.5)? / divisor as f64)?.floor()?)
}

fn remainder(x: &Tensor, divisor: usize) -> Result<Tensor> {
    Ok((x - (quotient(x, divisor)? * divisor as f64)?)?)
}

/// candle lends a tensor's memory for writing only to an operation like this.
struct Update<'a> {
    cpu: Cpu,
    kernel: kernels::PagedAttention<'a>,
    result: Cell<Vec<f32>>,
}

impl InplaceOp1 for Update<'_> {
    fn name(&self) -> &'static str {
        "paged attention"
    }

    fn cpu_fwd(&self, cache: &mut CpuStorage, _: &Layout) -> candle_core::Result<()> {
        let CpuStorage::F32(cache) = cache else { candle_core::bail!("a pool's words are f32") };
        self.result.set(self.kernel.run(self.cpu, cache));
        Ok(())
    }
}
