//! Layers that never mix channels by weight: norms and pointwise functions.

use ::voxhall_kernels as kernels;
use anyhow::{Result, ensure};
use candle_core::Tensor;

use super::Activation;
use crate::Backend;
use crate::backend::reference::{activate, rms_norm, standardise};
use crate::backend::{Values, from_rows};
use crate::weights::Weights;

const USUAL_EPSILON: f32 = 1e-5;

pub struct LayerNorm {
    backend: Backend,
    pub(crate) scale: Tensor,
    pub(crate) shift: Tensor,
    pub(crate) epsilon: f32,
    pub(crate) after: Activation,
}

impl LayerNorm {
    pub fn new(backend: Backend, scale: Tensor, shift: Tensor, after: Activation) -> Result<Self> {
        ensure!(scale.dims1()? == shift.dims1()?, "a norm's scale and shift differ in size");
        let (scale, shift) = (backend.place(&scale)?, backend.place(&shift)?);
        Ok(Self { backend, scale, shift, epsilon: USUAL_EPSILON, after })
    }

    pub fn load(weights: &Weights, epsilon: f32) -> Result<Self> {
        let (scale, shift) = (weights.tensor("weight")?, weights.tensor("bias")?);
        Ok(Self::new(weights.backend, scale, shift, Activation::Identity)?.with_epsilon(epsilon))
    }

    pub fn with_epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }

    /// Normalises, applies the activation, then adds `residual`.
    pub fn forward(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        let width = self.scale.dims1()?;
        ensure!(x.dims2()?.1 == width, "a norm of {width} channels was given {:?}", x.dims());
        let Some(cpu) = self.backend.tuned() else {
            let y =
                standardise(x, 1, self.epsilon)?.broadcast_mul(&self.scale)?.broadcast_add(&self.shift)?;
            let y = activate(&y, self.after)?;
            return Ok(residual.map_or(Ok(y.clone()), |residual| y + residual)?);
        };
        let residual = residual.map(Values::of).transpose()?;
        let kernel = kernels::LayerNorm {
            input: &Values::of(x)?,
            scale: &Values::of(&self.scale)?,
            shift: &Values::of(&self.shift)?,
            epsilon: self.epsilon,
            after: self.after,
            residual: residual.as_deref(),
        };
        from_rows(kernel.run(cpu), width)
    }
}

/// `x + depth · sin²(frequency · x)`, with both given for each channel.
pub struct Snake {
    pub frequency: Tensor,
    pub depth: Tensor,
}

pub(crate) struct BorrowedSnake<'a>([Values<'a>; 2]);

impl Snake {
    /// The Descript codec's, which has one parameter.
    pub fn load(weights: &Weights) -> Result<Self> {
        let frequency = weights.tensor("alpha")?.flatten_all()?;
        Ok(Self { depth: (&frequency + 1e-9)?.recip()?, frequency })
    }

    pub(crate) fn placed(self, backend: Backend) -> Result<Self> {
        Ok(Self { frequency: backend.place(&self.frequency)?, depth: backend.place(&self.depth)? })
    }

    pub(crate) fn forward_reference(&self, x: &Tensor) -> Result<Tensor> {
        Ok((x.broadcast_mul(&self.frequency)?.sin()?.sqr()?.broadcast_mul(&self.depth)? + x)?)
    }

    pub(crate) fn borrow(&self) -> Result<BorrowedSnake<'_>> {
        Ok(BorrowedSnake([Values::of(&self.frequency)?, Values::of(&self.depth)?]))
    }
}

impl BorrowedSnake<'_> {
    pub fn kernel(&self) -> kernels::Snake<'_> {
        kernels::Snake { frequency: &self.0[0], depth: &self.0[1] }
    }
}

/// A function of each row alone. See [`kernels::RowFunction`].
pub struct RowFunction(Backend, pub(crate) Function);

pub(crate) enum Function {
    Scale(f64),
    LayerNorm(LayerNorm),
    Activation(Activation),
    RmsNorm { scale: Tensor, epsilon: f32 },
    SwiGlu,
    Snake(Snake),
}

impl From<LayerNorm> for RowFunction {
    fn from(norm: LayerNorm) -> Self {
        Self(norm.backend, Function::LayerNorm(norm))
    }
}

impl RowFunction {
    pub fn activation(backend: Backend, activation: Activation) -> Self {
        Self(backend, Function::Activation(activation))
    }

    pub fn rms_norm(backend: Backend, scale: Tensor, epsilon: f32) -> Result<Self> {
        Ok(Self(backend, Function::RmsNorm { scale: backend.place(&scale)?, epsilon }))
    }

    pub fn layer_norm(weights: &Weights, epsilon: f32) -> Result<Self> {
        Ok(Self(weights.backend, Function::LayerNorm(LayerNorm::load(weights, epsilon)?)))
    }

    pub fn scale(backend: Backend, factor: f64) -> Self {
        Self(backend, Function::Scale(factor))
    }

    pub fn swiglu(backend: Backend) -> Self {
        Self(backend, Function::SwiGlu)
    }

    pub fn snake(backend: Backend, snake: Snake) -> Result<Self> {
        Ok(Self(backend, Function::Snake(snake.placed(backend)?)))
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(self.forward_each(std::slice::from_ref(x))?.swap_remove(0))
    }

    /// For signals of one width.
    pub(crate) fn forward_each(&self, signals: &[Tensor]) -> Result<Vec<Tensor>> {
        let each = || signals.iter().map(|x| self.forward_one(x)).collect();
        let (Some(cpu), [first, ..]) = (self.0.tuned(), signals) else {
            return each();
        };
        let (width, borrowed) = (first.dim(1)?, signals.iter().map(Values::of).collect::<Result<Vec<_>>>()?);
        let run = |kernel: kernels::RowFunction| {
            let results =
                kernel.run(cpu, &borrowed.iter().map(|values| &**values).collect::<Vec<_>>(), width);
            results.into_iter().map(|values| from_rows(values, kernel.result_width(width))).collect()
        };
        match &self.1 {
            Function::Scale(_) | Function::LayerNorm(_) => each(),
            Function::Activation(activation) => run(kernels::RowFunction::Activation(*activation)),
            Function::RmsNorm { scale, epsilon } => {
                run(kernels::RowFunction::RmsNorm { scale: &Values::of(scale)?, epsilon: *epsilon })
            }
            Function::SwiGlu => run(kernels::RowFunction::SwiGlu),
            Function::Snake(snake) => run(kernels::RowFunction::Snake(snake.borrow()?.kernel())),
        }
    }

    /// The reference body, but for a layer norm, which chooses its own.
    fn forward_one(&self, x: &Tensor) -> Result<Tensor> {
        Ok(match &self.1 {
            Function::Scale(factor) => (x * *factor)?,
            Function::LayerNorm(norm) => norm.forward(x, None)?,
            Function::Activation(activation) => activate(x, *activation)?,
            Function::RmsNorm { scale, epsilon } => rms_norm(x, scale, *epsilon)?,
            Function::SwiGlu => {
                let halves = x.chunk(2, 1)?;
                (halves[0].silu()? * &halves[1])?
            }
            Function::Snake(snake) => snake.forward_reference(x)?,
        })
    }
}
