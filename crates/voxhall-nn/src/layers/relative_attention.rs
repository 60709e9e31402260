//! Self-attention over a whole sequence, with learned offsets for nearby positions.

use ::voxhall_kernels as kernels;
use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};

use super::Conv;
use crate::Backend;
use crate::backend::reference::softmax;
use crate::backend::{Values, from_rows};
use crate::weights::ConvWeights;

pub struct RelativeAttention {
    backend: Backend,
    /// Gives the scaled queries, the keys and the values.
    project: Conv,
    output: Conv,
    heads: usize,
    /// `[2 · window + 1, head width]`, shared by the heads.
    key_offsets: Tensor,
    value_offsets: Tensor,
}

impl RelativeAttention {
    /// `layers` are the query, key, value and output projections.
    pub fn new(
        backend: Backend,
        layers: [ConvWeights; 4],
        key_offsets: Tensor,
        value_offsets: Tensor,
    ) -> Result<Self> {
        let [query, key, value, output] = layers;
        let (width, (offsets, head_width)) = (query.outputs()?, key_offsets.dims2()?);
        let is_even =
            [key.outputs()?, value.outputs()?] == [width; 2] && width.checked_rem(head_width) == Some(0);
        ensure!(
            is_even && offsets % 2 == 1 && key_offsets.dims() == value_offsets.dims(),
            "uneven attention heads"
        );
        let query = query.scale_output((head_width as f64).sqrt().recip())?;
        let project = Conv::plain(backend, ConvWeights::stack(&[query, key, value])?)?;
        let output = Conv::plain(backend, output)?;
        Ok(Self { backend, project, output, heads: width / head_width, key_offsets, value_offsets })
    }

    /// Multiply-adds for a sequence of this length.
    pub fn cost(&self, rows: usize) -> usize {
        rows * (self.project.row_cost() + self.output.row_cost() + 2 * rows * self.output.spec.inputs)
    }

    /// Returns `x` plus its attention.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (projected, head_width) = (self.project.forward(x, None)?, self.key_offsets.dim(1)?);
        let attended = match self.backend.tuned() {
            None => self.attend_reference(&projected)?,
            Some(cpu) => {
                let kernel = kernels::RelativeAttention {
                    projected: &Values::of(&projected)?,
                    heads: self.heads,
                    head_width,
                    key_offsets: &Values::of(&self.key_offsets)?,
                    value_offsets: &Values::of(&self.value_offsets)?,
                };
                from_rows(kernel.run(cpu), self.heads * head_width)?
            }
        };
        self.output.forward(&attended, Some(x))
    }

    fn attend_reference(&self, projected: &Tensor) -> Result<Tensor> {
        let (rows, (offsets, head_width)) = (projected.dim(0)?, self.key_offsets.dims2()?);
        let parts =
            projected.reshape((rows, 3, self.heads, head_width))?.permute((1, 2, 0, 3))?.contiguous()?;
        let (queries, keys, values) = (parts.get(0)?, parts.get(1)?, parts.get(2)?);

        // `band[query, offset, key]` is 1 where the key lies at that offset from the query.
        let is_at = |at: usize| at / rows / offsets + at / rows % offsets == at % rows + offsets / 2;
        let band = (0..rows * offsets * rows).map(|at| f32::from(is_at(at)));
        let band = Tensor::from_iter(band, &Device::Cpu)?.reshape((rows, offsets, rows))?;
        let per_query = |x: Tensor, by: &Tensor| {
            x.transpose(0, 1)?.contiguous()?.matmul(by)?.transpose(0, 1)?.contiguous()
        };

        let by_offset = queries.broadcast_matmul(&self.key_offsets.t()?)?;
        let scores = (queries.matmul(&keys.t()?)? + per_query(by_offset, &band)?)?;
        let weights = softmax(&scores, 2)?;
        let offset_weights = per_query(weights.clone(), &band.t()?)?;
        let attended = (weights.matmul(&values)? + offset_weights.broadcast_matmul(&self.value_offsets)?)?;
        Ok(attended.transpose(0, 1)?.reshape((rows, ()))?)
    }
}
