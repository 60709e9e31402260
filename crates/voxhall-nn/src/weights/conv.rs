//! The algebra that is done on a convolution's weights at load.

use anyhow::Result;
use candle_core::{DType, Device, Tensor};

/// A convolution as a checkpoint stores it, open to algebra before it is packed.
#[derive(Clone)]
pub struct ConvWeights {
    /// `[outputs, inputs, taps]`.
    pub weight: Tensor,
    pub bias: Option<Tensor>,
    pub dilation: usize,
}

impl ConvWeights {
    /// `[outputs, inputs]`, with no bias.
    pub fn of_matrix(matrix: &Tensor) -> Result<Self> {
        Ok(Self { weight: matrix.unsqueeze(2)?, bias: None, dilation: 1 })
    }

    pub fn outputs(&self) -> Result<usize> {
        Ok(self.weight.dim(0)?)
    }

    /// The same layer for an input multiplied by `factor`.
    pub fn scale_input(self, factor: f64) -> Result<Self> {
        Ok(Self { weight: (self.weight * factor)?, ..self })
    }

    pub fn scale_output(self, factor: f64) -> Result<Self> {
        let bias = self.bias.as_ref().map(|bias| bias * factor).transpose()?;
        Self { bias, ..self }.scale_input(factor)
    }

    /// The same layer with each output multiplied by its own factor.
    pub fn scale_outputs(self, factors: &Tensor) -> Result<Self> {
        let bias = self.bias.map(|bias| bias * factors).transpose()?;
        Ok(Self { weight: self.weight.broadcast_mul(&factors.reshape(((), 1, 1))?)?, bias, ..self })
    }

    pub fn dilated(self, dilation: usize) -> Self {
        Self { dilation, ..self }
    }

    pub fn narrow_inputs(&self, start: usize, len: usize) -> Result<Self> {
        Ok(Self { weight: self.weight.narrow(1, start, len)?, ..self.clone() })
    }

    pub fn narrow_outputs(&self, start: usize, len: usize) -> Result<Self> {
        let bias = self.bias.as_ref().map(|bias| bias.narrow(0, start, len)).transpose()?;
        Ok(Self { weight: self.weight.narrow(0, start, len)?, bias, ..*self })
    }

    pub fn flip_inputs(self) -> Result<Self> {
        Ok(Self { weight: self.weight.flip(&[1])?, ..self })
    }

    pub fn flip_outputs(self) -> Result<Self> {
        let bias = self.bias.map(|bias| bias.flip(&[0])).transpose()?;
        Ok(Self { weight: self.weight.flip(&[0])?, bias, ..self })
    }

    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// Several layers with one input, as one layer with their outputs side by side.
    pub fn stack(layers: &[Self]) -> Result<Self> {
        let weights: Vec<_> = layers.iter().map(|layer| &layer.weight).collect();
        let biases = layers.iter().map(Self::bias_or_zeros).collect::<Result<Vec<_>>>()?;
        Ok(Self { weight: Tensor::cat(&weights, 0)?, bias: Some(Tensor::cat(&biases, 0)?), dilation: 1 })
    }

    /// Several layers whose results are added, as one layer with their inputs side by side.
    pub fn sum(layers: &[Self]) -> Result<Self> {
        let weights: Vec<_> = layers.iter().map(|layer| &layer.weight).collect();
        let biases = layers.iter().map(Self::bias_or_zeros).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            weight: Tensor::cat(&weights, 1)?,
            bias: Some(Tensor::stack(&biases, 0)?.sum(0)?),
            dilation: 1,
        })
    }

    /// Several layers of one size, each with its own part of the input and of the output, as one.
    pub fn diagonal(layers: &[Self]) -> Result<Self> {
        let widen = |(index, layer): (usize, &Self)| {
            let inputs = layer.weight.dim(1)?;
            let weight =
                layer.weight.pad_with_zeros(1, index * inputs, (layers.len() - 1 - index) * inputs)?;
            Ok(Self { weight, ..layer.clone() })
        };
        Self::stack(&layers.iter().enumerate().map(widen).collect::<Result<Vec<_>>>()?)
    }

    pub fn select_outputs(self, indices: &Tensor) -> Result<Self> {
        let bias = self.bias.map(|bias| bias.index_select(indices, 0)).transpose()?;
        Ok(Self { weight: self.weight.index_select(indices, 0)?, bias, ..self })
    }

    /// This single-tap layer followed by another, as one.
    pub fn then(&self, next: &Self) -> Result<Self> {
        // Sums in f64 come out the same in f32 whichever order the matrix library takes.
        let matrix = |layer: &Self| layer.weight.contiguous()?.squeeze(2)?.to_dtype(DType::F64);
        let times_next = |x: Tensor| matrix(next)?.matmul(&x)?.to_dtype(DType::F32);
        let bias = times_next(self.bias_or_zeros()?.to_dtype(DType::F64)?.unsqueeze(1)?)?.squeeze(1)?;
        let bias = Some((bias + next.bias_or_zeros()?)?);
        Ok(Self { weight: times_next(matrix(self)?)?.unsqueeze(2)?, bias, dilation: 1 })
    }

    /// Rewrites a transposed convolution, stored as `[inputs, outputs, taps]`, as a plain one that
    /// gives `stride` output rows side by side for each input row.
    pub fn unfold_transposed(self, stride: usize) -> Result<Self> {
        let (inputs, outputs, size) = self.weight.dims3()?;
        let taps = size.div_ceil(stride);
        let phases = self
            .weight
            .pad_with_zeros(2, 0, taps * stride - size)?
            .reshape((inputs, outputs, taps, stride))?;
        let weight = phases.flip(&[2])?.permute((3, 1, 0, 2))?.reshape((stride * outputs, inputs, taps))?;
        Ok(Self { weight, bias: self.bias.map(|bias| bias.repeat(stride)).transpose()?, dilation: 1 })
    }

    /// Rewrites a strided convolution as a plain one that takes `stride` input rows side by side.
    pub fn fold_strided(self, stride: usize) -> Result<Self> {
        let (outputs, inputs, size) = self.weight.dims3()?;
        let phases = self.weight.reshape((outputs, inputs, size / stride, stride))?.permute((0, 3, 1, 2))?;
        Ok(Self { weight: phases.reshape((outputs, stride * inputs, size / stride))?, ..self })
    }

    pub fn bias_or_zeros(&self) -> Result<Tensor> {
        Ok(match &self.bias {
            Some(bias) => bias.force_contiguous()?,
            None => Tensor::zeros(self.outputs()?, DType::F32, &Device::Cpu)?,
        })
    }
}
