//! Layer normalisation and depthwise convolution.

use anyhow::{Result, ensure};
use candle_core::Tensor;
use voxhall_kernels as kernels;

use super::values::{Values, from_rows};
use super::{Activation, Backend, ConvWeights, activate};

const EPSILON: f32 = 1e-5;

pub(crate) struct LayerNorm {
    backend: Backend,
    scale: Tensor,
    shift: Tensor,
    after: Activation,
}

impl LayerNorm {
    pub fn new(backend: Backend, scale: Tensor, shift: Tensor, after: Activation) -> Result<Self> {
        ensure!(scale.dims1()? == shift.dims1()?, "a norm's scale and shift differ in size");
        Ok(Self { backend, scale, shift, after })
    }

    /// Normalises, applies the activation, then adds `residual`.
    pub fn forward(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        let width = self.scale.dims1()?;
        ensure!(x.dims2()?.1 == width, "a norm of {width} channels was given {:?}", x.dims());
        let Some(cpu) = self.backend.0 else {
            let centred = x.broadcast_sub(&x.mean_keepdim(1)?)?;
            let spread = (centred.sqr()?.mean_keepdim(1)? + f64::from(EPSILON))?.sqrt()?;
            let y = centred.broadcast_div(&spread)?.broadcast_mul(&self.scale)?.broadcast_add(&self.shift)?;
            let y = activate(&y, self.after)?;
            return Ok(residual.map_or(Ok(y.clone()), |residual| y + residual)?);
        };
        let residual = residual.map(Values::of).transpose()?;
        let kernel = kernels::LayerNorm {
            input: &Values::of(x)?,
            scale: &Values::of(&self.scale)?,
            shift: &Values::of(&self.shift)?,
            epsilon: EPSILON,
            after: self.after,
            residual: residual.as_deref(),
        };
        from_rows(kernel.run(cpu), width)
    }
}

/// Convolves each channel with its own filter, keeping the length.
pub(crate) struct Depthwise {
    backend: Backend,
    /// `[taps, channels]`.
    weights: Tensor,
    bias: Tensor,
    dilation: usize,
}

impl Depthwise {
    pub fn new(backend: Backend, layer: ConvWeights) -> Result<Self> {
        let (weights, bias) = (layer.weight.squeeze(1)?.t()?.contiguous()?, layer.bias_or_zeros()?);
        ensure!(
            weights.dims2()?.1 == bias.dims1()?,
            "a depthwise layer has weights {:?}",
            layer.weight.dims()
        );
        Ok(Self { backend, weights, bias, dilation: layer.dilation })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let ((taps, width), rows) = (self.weights.dims2()?, x.dim(0)?);
        ensure!(x.dims2()?.1 == width, "a layer of {width} channels was given {:?}", x.dims());
        let Some(cpu) = self.backend.0 else {
            let reach = taps / 2 * self.dilation;
            let (padded, mut y) = (x.pad_with_zeros(0, reach, reach)?, self.bias.clone());
            for tap in 0..taps {
                let shifted = padded.narrow(0, tap * self.dilation, rows)?;
                y = shifted.broadcast_mul(&self.weights.get(tap)?)?.broadcast_add(&y)?;
            }
            return Ok(y);
        };
        let kernel = kernels::Depthwise {
            input: &Values::of(x)?,
            weights: &Values::of(&self.weights)?,
            bias: &Values::of(&self.bias)?,
            dilation: self.dilation,
        };
        from_rows(kernel.run(cpu), width)
    }
}
