//! A matrix product, at the precision that the model was loaded with.

use anyhow::{Result, ensure};
use candle_core::Tensor;
use voxhall_kernels::Int8Matrix;

use super::values::{Values, from_rows};
use super::{Backend, Conv, ConvWeights, Fused, Precision};

pub(crate) enum Linear {
    Float(Conv),
    Int8 { matrix: Int8Matrix, inputs: usize, outputs: usize },
}

impl Linear {
    /// A layer with a bias is never quantised, since none of the large ones has one.
    pub fn new(backend: Backend, precision: Precision, layer: ConvWeights) -> Result<Self> {
        match (backend.0, precision, &layer.bias) {
            (Some(cpu), Precision::Int8, None) => {
                let weight = layer.weight.squeeze(2)?.contiguous()?;
                let (outputs, inputs) = weight.dims2()?;
                let matrix = Int8Matrix::new(cpu, inputs, &Values::of(&weight)?);
                Ok(Self::Int8 { matrix, inputs, outputs })
            }
            _ => Ok(Self::Float(Conv::with_precision(backend, precision, layer, Fused::default())?)),
        }
    }

    pub fn forward(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        match self {
            Self::Float(conv) => conv.forward(x, residual),
            Self::Int8 { matrix, inputs, outputs } => {
                ensure!(x.dims2()?.1 == *inputs, "a layer of {inputs} channels was given {:?}", x.dims());
                let residual = residual.map(Values::of).transpose()?;
                from_rows(matrix.multiply(&Values::of(x)?, residual.as_deref()), *outputs)
            }
        }
    }
}
