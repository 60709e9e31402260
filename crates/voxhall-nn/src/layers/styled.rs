//! Norms whose scale and shift are a projection of a style, such as a voice.

use ::voxhall_kernels as kernels;
use anyhow::{Result, ensure};
use candle_core::Tensor;
pub use kernels::Moments;

use super::rowwise::{BorrowedSnake, Snake};
use super::{Activation, Conv, LayerNorm};
use crate::backend::reference::activate;
use crate::backend::{Values, from_rows};
use crate::weights::ConvWeights;
use crate::{Backend, read_back};

pub struct StyledNorm {
    backend: Backend,
    /// Gives the scale less one, and then the shift.
    pub(crate) project: Conv,
    pub(crate) after: Activation,
    pub(crate) snake: Option<Snake>,
}

impl StyledNorm {
    pub(crate) const EPSILON: f32 = 1e-5;

    pub fn new(
        backend: Backend,
        project: ConvWeights,
        after: Activation,
        snake: Option<Snake>,
    ) -> Result<Self> {
        let width = project.outputs()? / 2;
        ensure!(
            snake.as_ref().is_none_or(|snake| snake.depth.dims() == [width]),
            "a norm and its Snake differ in size"
        );
        Ok(Self { backend, project: Conv::plain(backend, project)?, after, snake })
    }

    fn scale_and_shift(&self, style: &Tensor) -> Result<(Tensor, Tensor)> {
        let both = self.project.forward(style, None)?.reshape((2, ()))?;
        Ok(((both.get(0)? + 1.0)?, both.get(1)?))
    }

    /// Normalises each row. `style` is `[1, channels]`.
    pub fn of_rows(&self, x: &Tensor, style: &Tensor) -> Result<Tensor> {
        let (scale, shift) = self.scale_and_shift(style)?;
        LayerNorm::new(self.backend, scale, shift, self.after)?.forward(x, None)
    }

    /// Normalises each channel by its moments over the whole signal, unless others are `given`.
    pub fn of_channels(&self, x: &Tensor, style: &Tensor, given: Option<&[Moments]>) -> Result<Tensor> {
        let ((scale, shift), (rows, width)) = (self.scale_and_shift(style)?, x.dims2()?);
        ensure!(rows > 0 && scale.dims() == [width], "a norm of {:?} was given {:?}", scale.dims(), x.dims());
        let moments = given.map_or_else(|| channel_moments(self.backend, x), |given| Ok(given.to_vec()))?;
        let Some(cpu) = self.backend.tuned() else {
            let row = |of: fn(&Moments) -> f64| {
                Tensor::from_iter(moments.iter().map(|it| of(it) as f32), x.device())
            };
            let spread = (row(|it| it.variance)? + f64::from(Self::EPSILON))?.sqrt()?;
            let y = x.broadcast_sub(&row(|it| it.mean)?)?.broadcast_div(&spread)?;
            let y = activate(&y.broadcast_mul(&scale)?.broadcast_add(&shift)?, self.after)?;
            return self.snake.as_ref().map_or(Ok(y.clone()), |snake| snake.forward_reference(&y));
        };
        let snake = self.snake.as_ref().map(Snake::borrow).transpose()?;
        let kernel = kernels::InstanceNorm {
            input: &Values::of(x)?,
            moments: &moments,
            scale: &Values::of(&scale)?,
            shift: &Values::of(&shift)?,
            epsilon: Self::EPSILON,
            after: self.after,
            snake: snake.as_ref().map(BorrowedSnake::kernel),
        };
        from_rows(kernel.run(cpu), width)
    }
}

/// Those of each channel, over the whole of a signal that is not empty.
pub fn channel_moments(backend: Backend, x: &Tensor) -> Result<Vec<Moments>> {
    if let Some(cpu) = backend.tuned() {
        return Ok(Moments::of_columns(cpu, &Values::of(x)?, x.dim(1)?));
    }
    let means = x.mean(0)?;
    let variances = x.broadcast_sub(&means)?.sqr()?.mean(0)?;
    let both = read_back::<f32>(&means)?.into_iter().zip(read_back::<f32>(&variances)?);
    Ok(both.map(|(mean, variance)| Moments { mean: mean.into(), variance: variance.into() }).collect())
}
