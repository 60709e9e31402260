//! A bidirectional LSTM over a whole signal.

use ::voxhall_kernels as kernels;
use anyhow::{Result, ensure};
use candle_core::{DType, Device, Tensor};

use super::Conv;
use crate::Backend;
use crate::backend::reference::sigmoid;
use crate::backend::{Values, from_rows};
use crate::weights::ConvWeights;

pub struct Lstm {
    /// Gives each row's part of the gates, for both directions.
    project: Conv,
    width: usize,
    body: Body,
}

enum Body {
    Reference(Tensor),
    Tuned(kernels::Lstm),
}

impl Lstm {
    /// The tensors are as ONNX has them: `[2, gates, inputs]`, `[2, gates, width]`, and two biases for each gate.
    pub fn new(backend: Backend, input: &Tensor, recurrent: &Tensor, biases: &Tensor) -> Result<Self> {
        let width = recurrent.dims3()?.2;
        let is_sound = recurrent.dims() == [2, 4 * width, width] && input.dims3()?.1 == 4 * width;
        ensure!(
            is_sound && width > 0 && width.is_multiple_of(kernels::Lstm::WIDTH_STEP),
            "an LSTM has weights {:?}",
            recurrent.dims()
        );
        let bias = Some(biases.reshape((2, 2, ()))?.sum(1)?.flatten_all()?);
        let project =
            Conv::plain(backend, ConvWeights { bias, ..ConvWeights::of_matrix(&input.flatten_to(1)?)? })?;
        let body = match backend.tuned() {
            Some(cpu) => Body::Tuned(kernels::Lstm::new(cpu, width, &Values::of(recurrent)?)),
            None => Body::Reference(recurrent.clone()),
        };
        Ok(Self { project, width, body })
    }

    /// In multiply-adds. The recurrence reads its weights for every row, which takes several times as long.
    pub fn row_cost(&self) -> usize {
        self.project.row_cost() + 4 * 8 * self.width * self.width
    }

    /// Each row has the forward state, and then the backward one.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (gates, rows) = (self.project.forward(x, None)?, x.dim(0)?);
        let recurrent = match &self.body {
            Body::Tuned(kernel) => return from_rows(kernel.run(&Values::of(&gates)?), 2 * self.width),
            Body::Reference(recurrent) => recurrent,
        };
        let run = |direction: usize| {
            let zeros = Tensor::zeros((1, self.width), DType::F32, &Device::Cpu)?;
            let (mut state, mut cell, mut states) = (zeros.clone(), zeros.clone(), vec![zeros; rows]);
            for row in (0..rows).map(|step| if direction == 0 { step } else { rows - 1 - step }) {
                let given = gates.narrow(0, row, 1)?.narrow(1, direction * 4 * self.width, 4 * self.width)?;
                let sums = (state.matmul(&recurrent.get(direction)?.t()?)? + given)?.chunk(4, 1)?;
                cell = ((sigmoid(&sums[2])? * cell)? + (sigmoid(&sums[0])? * sums[3].tanh()?)?)?;
                state = (sigmoid(&sums[1])? * cell.tanh()?)?;
                states[row] = state.clone();
            }
            anyhow::Ok(Tensor::cat(&states, 0)?)
        };
        Ok(Tensor::cat(&[run(0)?, run(1)?], 1)?)
    }
}
