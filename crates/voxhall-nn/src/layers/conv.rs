//! Convolutions and linear layers, with bias, activations and residuals fused in.

use anyhow::{Result, bail, ensure};
use candle_core::{DType, Tensor};
use voxhall_kernels::gpu::{Dtype, Matrix};
use voxhall_kernels::{self as kernels, Channelwise, ConvSpec, Moments, PackedConv};

use super::{Activation, Snake, Window};
use crate::backend::reference::{activate, sigmoid};
use crate::backend::{Values, from_rows};
use crate::weights::{ConvWeights, Weights};
use crate::{Backend, Precision};

/// The functions applied around a convolution. See [`ConvSpec`].
#[derive(Clone, Copy, Default)]
pub struct Fused {
    pub before: Activation,
    pub after: Activation,
    pub gated: bool,
}

impl Fused {
    pub fn before(before: Activation) -> Self {
        Self { before, ..Self::default() }
    }

    pub fn after(after: Activation) -> Self {
        Self { after, ..Self::default() }
    }
}

pub struct Conv {
    pub(crate) spec: ConvSpec,
    pub(crate) bias: Tensor,
    body: ConvBody,
}

enum ConvBody {
    Reference(Tensor),
    Tuned(PackedConv),
    Cuda(Matrix),
}

/// One stream's part of a batch.
pub(crate) struct Lane {
    pub rows: usize,
    pub input: Window,
    pub bias: Tensor,
    /// `[rows]`: a factor for each row, applied before the residuals.
    pub gains: Option<Tensor>,
    pub residuals: Vec<Window>,
}

impl Conv {
    pub fn new(backend: Backend, weights: ConvWeights, fused: Fused) -> Result<Self> {
        Self::with_precision(backend, Precision::F32, weights, fused)
    }

    /// Below full precision, weights are kept in bf16.
    pub fn with_precision(
        backend: Backend,
        precision: Precision,
        weights: ConvWeights,
        fused: Fused,
    ) -> Result<Self> {
        Self::pack(backend, precision, Dtype::Bf16, weights, fused)
    }

    /// `narrow` is what CUDA multiplies in below full precision.
    fn pack(
        backend: Backend,
        precision: Precision,
        narrow: Dtype,
        weights: ConvWeights,
        fused: Fused,
    ) -> Result<Self> {
        let (outputs, inputs, taps) = weights.weight.dims3()?;
        let (bias, Fused { before, after, gated }) = (weights.bias_or_zeros()?, fused);
        let is_sound =
            weights.weight.elem_count() > 0 && bias.dims() == [outputs] && !(gated && outputs % 2 == 1);
        ensure!(is_sound, "a layer has weights {:?} and a bias {:?}", weights.weight.dims(), bias.dims());

        let spec = ConvSpec { inputs, outputs, taps, dilation: weights.dilation, before, after, gated };
        let weight = weights.weight.contiguous()?;
        let is_narrow = precision < Precision::F32 && backend.accelerator().is_some();
        let body = match (backend.gpu(), backend.tuned()) {
            (Some(gpu), _) => {
                let (by_tap, dtype) =
                    (weight.transpose(1, 2)?.contiguous()?, if is_narrow { narrow } else { Dtype::F32 });
                ConvBody::Cuda(Matrix::new(gpu, dtype, taps, inputs, &Values::of(&by_tap)?)?)
            }
            (_, None) => ConvBody::Reference(backend.place(&weight.to_dtype(if is_narrow {
                DType::BF16
            } else {
                DType::F32
            })?)?),
            (_, Some(cpu)) => {
                let values: &[f32] = &Values::of(&weight)?;
                let weight = |output, input, tap| values[(output * inputs + input) * taps + tap];
                ConvBody::Tuned(match precision {
                    Precision::F32 => PackedConv::new(cpu, spec, weight),
                    _ => PackedConv::new_bf16(cpu, spec, weight),
                })
            }
        };
        Ok(Self { spec, bias: backend.place(&bias)?, body })
    }

    /// Below full precision it multiplies in 16-bit integers, where the processor gains by that, and on CUDA in f16,
    /// which has 18 dB less noise than bf16. Elsewhere it is exact.
    pub fn for_vocoder(
        backend: Backend,
        precision: Precision,
        weights: ConvWeights,
        fused: Fused,
    ) -> Result<Self> {
        if backend.gpu().is_some() {
            return Self::pack(backend, precision, Dtype::F16, weights, fused);
        }
        let conv = Self::new(backend, weights, fused)?;
        Ok(match conv.body {
            ConvBody::Tuned(packed) if precision < Precision::F32 => {
                Self { body: ConvBody::Tuned(packed.rounded()), ..conv }
            }
            _ => conv,
        })
    }

    /// [`for_vocoder`](Self::for_vocoder), with the backend and precision of some weights.
    pub fn vocoder(like: &Weights, weights: ConvWeights, fused: Fused) -> Result<Self> {
        Self::for_vocoder(like.backend, like.precision, weights, fused)
    }

    /// The same, but elsewhere it has bf16 weights, for a layer so wide that reading them takes most of its time.
    pub fn wide_vocoder(like: &Weights, weights: ConvWeights, fused: Fused) -> Result<Self> {
        let (outputs, inputs, _) = weights.weight.dims3()?;
        let can_round = |cpu| PackedConv::can_round(cpu, &ConvSpec::linear(inputs, outputs));
        let new = if like.backend.gpu().is_some() || like.backend.tuned().is_some_and(can_round) {
            Self::for_vocoder
        } else {
            Self::with_precision
        };
        new(like.backend, like.precision, weights, fused)
    }

    pub fn plain(backend: Backend, weights: ConvWeights) -> Result<Self> {
        Self::new(backend, weights, Fused::default())
    }

    pub(crate) fn matrix(&self) -> Result<&Matrix> {
        match &self.body {
            ConvBody::Cuda(matrix) if !self.spec.gated => Ok(matrix),
            _ => bail!("this layer is not on the GPU"),
        }
    }

    /// Multiply-adds for one row, which is also the number of weights.
    pub fn row_cost(&self) -> usize {
        self.spec.row_cost()
    }

    /// A stream's chunks must be multiples of this many rows, except its last.
    pub(crate) fn block_rows(&self) -> usize {
        match &self.body {
            ConvBody::Reference(_) | ConvBody::Cuda(_) => 1,
            ConvBody::Tuned(packed) => packed.block_rows(),
        }
    }

    /// The rows that a centred filter reaches on each side.
    pub fn reach(&self) -> usize {
        self.spec.span() / 2
    }

    /// Convolves a whole signal, zero-padded to keep its length, and adds `residual`.
    pub fn forward(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        self.forward_padded(x, self.reach(), x.dim(0)?, residual.as_slice())
    }

    /// So many rows, of a signal that has `padding` rows of zeros before it and as many after it as are needed.
    pub fn forward_padded(
        &self,
        x: &Tensor,
        padding: usize,
        rows: usize,
        residuals: &[&Tensor],
    ) -> Result<Tensor> {
        let (input, residuals) =
            (Window { padding, ..Window::whole(x) }, residuals.iter().copied().map(Window::whole).collect());
        let lane = Lane { rows, input, bias: self.bias.clone(), gains: None, residuals };
        Ok(self.run(&[lane], None)?.swap_remove(0))
    }

    /// Only with tuned kernels: convolves a function of a whole signal, and also gives the result's moments.
    pub(crate) fn forward_fused(
        &self,
        function: Channelwise,
        x: &Tensor,
        residuals: &[&Tensor],
    ) -> Result<(Tensor, Vec<Moments>)> {
        let ConvBody::Tuned(packed) = &self.body else { bail!("this layer has no tuned kernel") };
        ensure!(
            x.dim(1)? == self.spec.inputs,
            "a layer of {} channels was given {:?}",
            self.spec.inputs,
            x.dims()
        );
        let (rows, input, bias) = (x.dim(0)?, Values::of(x)?, Values::of(&self.bias)?);
        let residuals = residuals.iter().copied().map(Values::of).collect::<Result<Vec<_>>>()?;
        ensure!(
            residuals.iter().all(|it| it.len() == rows * self.spec.width()),
            "a residual has another shape"
        );
        let lane = kernels::Lane {
            rows,
            input: kernels::Rows { padding: self.reach(), ..kernels::Rows::new(&input) },
            bias: &bias,
            gains: &[],
            residuals: residuals.iter().map(|residual| kernels::Rows::new(residual)).collect(),
        };
        let (result, moments) = packed.run_with_moments(lane, Some(function));
        Ok((from_rows(result, self.spec.width())?, moments))
    }

    /// Only tuned kernels take a `snake`, which they apply to the input.
    pub(crate) fn run(&self, lanes: &[Lane], snake: Option<&Snake>) -> Result<Vec<Tensor>> {
        for lane in lanes {
            lane.input.check_width(self.spec.inputs)?;
            lane.residuals.iter().try_for_each(|residual| residual.check_width(self.spec.width()))?;
        }
        match &self.body {
            ConvBody::Reference(weight) => {
                ensure!(snake.is_none(), "this layer has no tuned kernel");
                lanes.iter().map(|lane| self.run_reference(weight, lane)).collect()
            }
            ConvBody::Tuned(packed) => self.run_tuned(packed, lanes, snake),
            ConvBody::Cuda(_) => bail!("this layer is on the GPU"),
        }
    }

    fn run_reference(&self, weight: &Tensor, lane: &Lane) -> Result<Tensor> {
        let (spec, width) = (self.spec, self.spec.width());
        let device = weight.device();
        let x = activate(&lane.input.to_tensor(lane.rows + spec.span(), spec.inputs, device)?, spec.before)?;
        // candle has no bf16 products on a CPU.
        let weight = if device.is_cpu() { &weight.to_dtype(DType::F32)? } else { weight };
        let x = x.to_dtype(weight.dtype())?;
        let sums = match spec.taps {
            1 => x.contiguous()?.matmul(&weight.squeeze(2)?.t()?)?,
            _ => {
                x.t()?.unsqueeze(0)?.contiguous()?.conv1d(weight, 0, 1, spec.dilation, 1)?.squeeze(0)?.t()?
            }
        };
        let sums = sums.to_dtype(DType::F32)?.broadcast_add(&lane.bias)?;
        let mut y = activate(&sums.narrow(1, 0, width)?, spec.after)?;
        if spec.gated {
            y = (y * sigmoid(&sums.narrow(1, width, width)?)?)?;
        }
        if let Some(gains) = &lane.gains {
            y = y.broadcast_mul(&gains.to_device(device)?.unsqueeze(1)?)?;
        }
        for residual in &lane.residuals {
            y = (y + residual.to_tensor(lane.rows, width, device)?)?;
        }
        Ok(y.contiguous()?)
    }

    fn run_tuned(&self, packed: &PackedConv, lanes: &[Lane], snake: Option<&Snake>) -> Result<Vec<Tensor>> {
        let borrowed = lanes.iter().map(|lane| {
            let residuals = lane.residuals.iter().map(Window::borrow).collect::<Result<Vec<_>>>()?;
            let gains = lane.gains.as_ref().map(Values::of).transpose()?;
            Ok((lane.rows, lane.input.borrow()?, Values::of(&lane.bias)?, gains, residuals))
        });
        let borrowed = borrowed.collect::<Result<Vec<_>>>()?;
        let lanes = borrowed.iter().map(|(rows, input, bias, gains, residuals)| kernels::Lane {
            rows: *rows,
            input: input.rows(),
            bias,
            gains: gains.as_deref().unwrap_or_default(),
            residuals: residuals.iter().map(|residual| residual.rows()).collect(),
        });
        let snake = snake.map(Snake::borrow).transpose()?;
        let function =
            snake.as_ref().map(|snake| Channelwise { snake: Some(snake.kernel()), ..Channelwise::default() });
        packed
            .run(&lanes.collect::<Vec<_>>(), function)
            .into_iter()
            .map(|rows| from_rows(rows, self.spec.width()))
            .collect()
    }
}
