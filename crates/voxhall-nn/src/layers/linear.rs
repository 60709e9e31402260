//! A matrix product, at the precision that the model was loaded with.

use anyhow::{Result, bail, ensure};
use candle_core::{Device, Tensor};
use voxhall_kernels::gpu::{Buffer, Dtype, Matrix};
use voxhall_kernels::{Int8Matrix, QuantMatrix};

use super::{Activation, Conv, Fused};
use crate::backend::reference::select_rows;
use crate::backend::{Values, from_rows};
use crate::weights::ConvWeights;
use crate::{Backend, Precision, read_back};

pub enum Linear {
    /// On CUDA it may be this too, if it has an activation.
    Float(Conv),
    Int8 {
        matrix: Int8Matrix,
        inputs: usize,
        outputs: usize,
    },
    Quant(QuantMatrix),
    Cuda {
        matrix: Matrix,
        bias: Option<Buffer>,
    },
}

/// Several layers with no bias, of which each row takes its own.
pub struct GroupedLinear {
    /// A graph cannot sort its rows by group, so on CUDA they are stacked into one.
    pub(crate) layers: Vec<Linear>,
    pub(crate) groups: usize,
}

impl Linear {
    /// Its weights are never in 8 bits.
    pub fn activated(
        backend: Backend,
        precision: Precision,
        layer: ConvWeights,
        after: Activation,
    ) -> Result<Self> {
        Conv::with_precision(backend, precision, layer, Fused::after(after)).map(Self::Float)
    }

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
        let matrix = || anyhow::Ok(layer.weight.squeeze(2)?.contiguous()?);
        let ((outputs, inputs, _), bias) = (layer.weight.dims3()?, layer.bias.as_ref());
        Ok(match (backend.gpu(), backend.tuned(), precision) {
            (Some(gpu), ..) => {
                let dtype = match precision {
                    Precision::F32 => Dtype::F32,
                    Precision::Int4 | Precision::Int8 if !has_spikes => Dtype::I8,
                    _ => Dtype::Bf16,
                };
                let bias =
                    bias.map(|bias| gpu.upload::<f32>(Dtype::F32, outputs, &read_back(bias)?)).transpose()?;
                Self::Cuda { matrix: Matrix::new(gpu, dtype, 1, inputs, &Values::of(&matrix()?)?)?, bias }
            }
            (_, Some(cpu), Precision::Int4 | Precision::Int8) => {
                let weight = matrix()?;
                let (values, bias) = (Values::of(&weight)?, bias.map_or(Ok(Vec::new()), read_back)?);
                let matrix = Int8Matrix::new(cpu, inputs, &values).with_bias(bias);
                let matrix = if has_spikes { matrix.with_exact_spikes(&values) } else { matrix };
                Self::Int8 { matrix, inputs, outputs }
            }
            _ => Self::Float(Conv::with_precision(backend, precision, layer, Fused::default())?),
        })
    }

    /// `None` unless it is on CUDA.
    pub(crate) fn matrix(&self) -> Option<&Matrix> {
        match self {
            Self::Cuda { matrix, .. } => Some(matrix),
            Self::Float(conv) => conv.matrix().ok(),
            Self::Int8 { .. } | Self::Quant(_) => None,
        }
    }

    pub fn forward(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        match self {
            Self::Float(conv) => conv.forward(x, residual),
            Self::Int8 { matrix, inputs, outputs } => {
                on_slices(x, residual, [*inputs, *outputs], |x, residual| matrix.multiply(x, residual))
            }
            Self::Quant(matrix) => {
                on_slices(x, residual, [matrix.inputs(), matrix.outputs()], |x, residual| {
                    matrix.multiply(x, residual)
                })
            }
            Self::Cuda { .. } => bail!("this layer is on the GPU"),
        }
    }
}

fn on_slices(
    x: &Tensor,
    residual: Option<&Tensor>,
    [inputs, outputs]: [usize; 2],
    multiply: impl FnOnce(&[f32], Option<&[f32]>) -> Vec<f32>,
) -> Result<Tensor> {
    ensure!(x.dims2()?.1 == inputs, "a layer of {inputs} channels was given {:?}", x.dims());
    let residual = residual.map(Values::of).transpose()?;
    from_rows(multiply(&Values::of(x)?, residual.as_deref()), outputs)
}

impl GroupedLinear {
    /// The layers are all of one size.
    pub fn new(
        backend: Backend,
        precision: Precision,
        layers: impl ExactSizeIterator<Item = Result<ConvWeights>>,
    ) -> Result<Self> {
        let groups = layers.len();
        let pack = |layer: Result<ConvWeights>| Linear::new(backend, precision, layer?.without_bias());
        let layers = match backend.gpu() {
            Some(_) => vec![pack(ConvWeights::stack(&layers.collect::<Result<Vec<_>>>()?))?],
            None => layers.map(pack).collect::<Result<_>>()?,
        };
        Ok(Self { layers, groups })
    }

    /// They all take the same type of input.
    pub fn first(&self) -> &Linear {
        &self.layers[0]
    }

    /// `groups` says which layer each row takes.
    pub(crate) fn forward(&self, x: &Tensor, groups: &[u32]) -> Result<Tensor> {
        let mut rows: Vec<_> = (0..groups.len() as u32).collect();
        rows.sort_by_key(|&row| groups[row as usize]);
        let of_group = |rows: &[u32]| {
            let x = select_rows(x, &Tensor::new(rows, &Device::Cpu)?)?;
            self.layers[groups[rows[0] as usize] as usize].forward(&x, None)
        };
        let sorted = rows.chunk_by(|&a, &b| groups[a as usize] == groups[b as usize]).map(of_group);
        let sorted = Tensor::cat(&sorted.collect::<Result<Vec<_>>>()?, 0)?;
        let mut ranks = vec![0_u32; rows.len()];
        (0..).zip(rows).for_each(|(rank, row)| ranks[row as usize] = rank);
        select_rows(&sorted, &Tensor::new(ranks, &Device::Cpu)?)
    }
}
