//! A matrix product, at the precision that the model was loaded with.

use anyhow::{Result, ensure};
use candle_core::Tensor;
use voxhall_kernels::Int8Matrix;

use super::values::{Values, from_rows, read_back};
use super::{Backend, Conv, ConvWeights, Fused, Precision};

pub(crate) enum Linear {
    Float(Conv),
    Int8 { matrix: Int8Matrix, inputs: usize, outputs: usize },
}

impl Linear {
    pub fn new(backend: Backend, precision: Precision, layer: ConvWeights) -> Result<Self> {
        Self::with_spikes(backend, precision, layer, false)
    }

    /// `has_spikes` says that single inputs can be thousands of times the rest.
    pub fn with_spikes(
        backend: Backend,
        precision: Precision,
        layer: ConvWeights,
        has_spikes: bool,
    ) -> Result<Self> {
        match (backend.0, precision) {
            (Some(cpu), Precision::Int8) => {
                let weight = layer.weight.squeeze(2)?.contiguous()?;
                let (outputs, inputs) = weight.dims2()?;
                let values = Values::of(&weight)?;
                let bias = layer.bias.as_ref().map_or(Ok(Vec::new()), read_back)?;
                let matrix = Int8Matrix::new(cpu, inputs, &values).with_bias(bias);
                let matrix = if has_spikes { matrix.with_exact_spikes(&values) } else { matrix };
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
