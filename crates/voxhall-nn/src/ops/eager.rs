//! Runs each operation at once: the CPU and reference backends.

use std::sync::Arc;

use anyhow::Result;
use candle_core::{Device, Tensor};

use super::{Gather, Input, Ops, Per};
use crate::Backend;
use crate::backend::reference::select_rows;
use crate::kv::{KvPool, Positions};
use crate::layers::{AttentionRows, GroupedLinear, Linear, Moments, PagedAttention, Rope, RowFunction};
use crate::sampling::{self, Draw, FilterOrder};

/// Picks in the sampler's place, to force a sequence. It is given which of the step's picks this is, and the logits.
pub type Teacher<'a> = dyn FnMut(usize, &[Draw], &Tensor) -> Result<Tensor> + 'a;

pub struct Eager<'a, 'b, B> {
    pub backend: Backend,
    pub batch: &'a B,
    pub teacher: Option<&'a mut Teacher<'b>>,
    /// What the next [`convolve_normalised`](super::SignalOps::convolve_normalised) takes to be its input's. It may
    /// leave those of its result.
    pub moments: Option<Vec<Moments>>,
}

impl<'a, B> Eager<'a, '_, B> {
    pub fn new(backend: Backend, batch: &'a B) -> Self {
        Self { backend, batch, teacher: None, moments: None }
    }
}

impl<B: 'static> Ops for Eager<'_, '_, B> {
    type Batch = B;
    type Value = Tensor;
    type Rows = AttentionRows;
    type Picks = Vec<Tensor>;

    fn values(&mut self, _: Per, width: usize, read: impl Input<B, Vec<f32>>) -> Result<Tensor> {
        Ok(Tensor::from_vec(read(self.batch), ((), width), self.backend.device())?)
    }

    fn sparse_values(
        &mut self,
        width: usize,
        read: impl Input<B, Vec<Option<Arc<[f32]>>>>,
    ) -> Result<Tensor> {
        let mut values = Vec::new();
        for (row, given) in read(self.batch).iter().enumerate() {
            values.extend(given.as_deref().unwrap_or_default());
            values.resize((row + 1) * width, 0.0);
        }
        Ok(Tensor::from_vec(values, ((), width), self.backend.device())?)
    }

    fn indices(&mut self, _: Per, width: usize, read: impl Input<B, Vec<u32>>) -> Result<Tensor> {
        Ok(Tensor::from_vec(read(self.batch), ((), width), &Device::Cpu)?)
    }

    fn positions(
        &mut self,
        _: &KvPool,
        rope: &Rope,
        read: impl Input<B, Positions>,
    ) -> Result<AttentionRows> {
        AttentionRows::new(&read(self.batch), rope)
    }

    fn fixed_positions(&mut self, positions: &Positions, rope: &Rope) -> Result<AttentionRows> {
        AttentionRows::new(positions, rope)
    }

    fn height(&self, x: &Tensor) -> usize {
        x.dims()[0]
    }

    fn narrow(&mut self, x: &Tensor, first: usize, rows: usize) -> Result<Tensor> {
        Ok(x.narrow(0, first, rows)?)
    }

    fn concat(&mut self, parts: &[Tensor]) -> Result<Tensor> {
        Ok(Tensor::cat(parts, 0)?)
    }

    fn select(&mut self, x: &Tensor, indices: &Tensor) -> Result<Tensor> {
        select_rows(x, &indices.flatten_all()?)
    }

    fn gather(&mut self, Gather { table, codes, first, scale, residual }: Gather<Tensor>) -> Result<Tensor> {
        let sum = table.sum(first, codes)?;
        let sum = if scale == 1.0 { sum } else { (sum * f64::from(scale))? };
        Ok(residual.map_or(Ok(sum.clone()), |residual| sum + residual)?)
    }

    fn map(&mut self, function: &RowFunction, x: &Tensor, _: Option<&Linear>) -> Result<Tensor> {
        function.forward(x)
    }

    fn linear(&mut self, layer: &Linear, x: &Tensor, residual: Option<Tensor>) -> Result<Tensor> {
        layer.forward(x, residual.as_ref())
    }

    fn grouped_linear(
        &mut self,
        layer: &GroupedLinear,
        x: &Tensor,
        groups: impl Input<B, Vec<u32>>,
    ) -> Result<Tensor> {
        layer.forward(x, &groups(self.batch))
    }

    fn attention(
        &mut self,
        layer: &PagedAttention,
        heads: Tensor,
        rows: &AttentionRows,
        (pool, index): (&KvPool, usize),
        _: &Linear,
    ) -> Result<Tensor> {
        layer.forward(&heads, rows, pool, index)
    }

    fn picks(&mut self, count: usize) -> Result<Vec<Tensor>> {
        Ok(Vec::with_capacity(count))
    }

    fn sample(
        &mut self,
        picks: &mut Vec<Tensor>,
        logits: &Tensor,
        order: FilterOrder,
        earlier: Option<&Tensor>,
        draws: impl Input<B, Vec<Draw>>,
    ) -> Result<Tensor> {
        let draws = draws(self.batch);
        let mut tokens = match &mut self.teacher {
            Some(teacher) => teacher(picks.len(), &draws, logits)?,
            None => sampling::sample(self.backend, logits, &draws, order)?,
        };
        if let Some(earlier) = earlier {
            tokens =
                sampling::replace_repeats(&earlier.squeeze(1)?.to_device(tokens.device())?, &draws, &tokens)?;
        }
        Ok(picks.push_mut(tokens.unsqueeze(1)?).clone())
    }

    fn picked(&mut self, picks: Vec<Tensor>) -> Result<Tensor> {
        Ok(Tensor::cat(&picks, 1)?)
    }
}
