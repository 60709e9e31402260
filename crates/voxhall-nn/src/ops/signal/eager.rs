//! Runs each operation on a signal at once.

use anyhow::{Context, Result};
use candle_core::Tensor;
use rayon::prelude::*;

use super::{Extent, SignalOps};
use crate::backend::from_rows;
use crate::layers::{Conv, Depthwise, StyledNorm};
use crate::ops::{Eager, Input, Ops, Per};
use crate::read_back;

/// The fewest rows of a spectrum that are worth a task.
const TASK_ROWS: usize = 600;

impl<B: 'static> SignalOps for Eager<'_, '_, B> {
    type Signal = Tensor;
    type Frames = ();

    fn frames(&mut self, _: usize, _: impl Input<B, usize>) -> Result<()> {
        Ok(())
    }

    fn signal(&mut self, _: &(), _: Extent, width: usize, read: impl Input<B, Vec<f32>>) -> Result<Tensor> {
        self.values(Per::Row, width, read)
    }

    fn weights(&mut self, matrix: &Tensor) -> Result<Tensor> {
        self.backend.place(matrix)
    }

    fn signal_of(&mut self, x: Tensor) -> Tensor {
        x
    }

    fn rows_of(&mut self, x: Tensor) -> Result<Tensor> {
        Ok(x)
    }

    fn convolve_padded(
        &mut self,
        conv: &Conv,
        x: &Tensor,
        padding: usize,
        extra: isize,
        residuals: &[&Tensor],
    ) -> Result<Tensor> {
        let rows = x.dim(0)?.checked_add_signed(extra).context("a signal is too short for its filter")?;
        conv.forward_padded(x, padding, rows, residuals)
    }

    fn filter(&mut self, filters: &Depthwise, x: &Tensor) -> Result<Tensor> {
        filters.forward(x)
    }

    fn normalise_channels(&mut self, norm: &StyledNorm, x: &Tensor, style: &Tensor) -> Result<Tensor> {
        norm.of_channels(x, style)
    }

    fn convolve_normalised(
        &mut self,
        norm: &StyledNorm,
        conv: &Conv,
        x: &Tensor,
        style: &Tensor,
        residuals: &[&Tensor],
    ) -> Result<Tensor> {
        let (result, moments) = norm.then_convolve(conv, x, style, self.moments.take(), residuals)?;
        self.moments = moments;
        Ok(result)
    }

    fn scale(&mut self, x: &Tensor, factor: f64) -> Result<Tensor> {
        Ok((x * factor)?)
    }

    fn join(&mut self, parts: [&Tensor; 2]) -> Result<Tensor> {
        Ok(Tensor::cat(&parts, 1)?)
    }

    fn pad(&mut self, x: &Tensor, before: usize, after: usize) -> Result<Tensor> {
        Ok(x.pad_with_zeros(0, before, after)?)
    }

    fn trim(&mut self, x: &Tensor, before: usize, after: usize) -> Result<Tensor> {
        Ok(x.narrow(0, before, x.dim(0)?.saturating_sub(before + after))?)
    }

    fn fold(&mut self, x: &Tensor, factor: usize) -> Result<Tensor> {
        Ok(x.reshape(((), x.dim(1)? * factor))?)
    }

    fn unfold(&mut self, x: &Tensor, factor: usize) -> Result<Tensor> {
        Ok(x.reshape((x.dim(0)? * factor, ()))?)
    }

    fn mirror_start(&mut self, x: Tensor) -> Result<Tensor> {
        x.slice_set(&x.narrow(0, 2, 1)?.force_contiguous()?, 0, 0)?;
        Ok(x)
    }

    fn complex_spectrum(&mut self, x: &Tensor) -> Result<Tensor> {
        let (mut values, width) = (read_back::<f32>(x)?, x.dim(1)?);
        values.par_chunks_mut(width).with_min_len(TASK_ROWS).for_each(|row| {
            let (first_half, second_half) = row.split_at_mut(width / 2);
            for (first, second) in first_half.iter_mut().zip(second_half) {
                let (magnitude, (sine, cosine)) = (first.exp(), second.sin().sin_cos());
                (*first, *second) = (magnitude * cosine, magnitude * sine);
            }
        });
        self.backend.place(&from_rows(values, width)?)
    }
}
