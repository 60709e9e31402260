//! Norms whose scale and shift are a projection of a style, such as a voice.

use anyhow::{Result, ensure};
use candle_core::Tensor;
use voxhall_kernels::Channelwise;
pub use voxhall_kernels::Moments;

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

    /// Normalises each channel by its moments over the whole signal.
    pub fn of_channels(&self, x: &Tensor, style: &Tensor) -> Result<Tensor> {
        self.with_moments(x, style, &channel_moments(self.backend, x)?)
    }

    /// Normalises by the moments `given`, or else by its own, and convolves. It may also give those of the result.
    pub fn then_convolve(
        &self,
        conv: &Conv,
        x: &Tensor,
        style: &Tensor,
        given: Option<Vec<Moments>>,
        residuals: &[&Tensor],
    ) -> Result<(Tensor, Option<Vec<Moments>>)> {
        let moments = given.map_or_else(|| channel_moments(self.backend, x), Ok)?;
        if self.backend.tuned().is_none() {
            let normed = self.with_moments(x, style, &moments)?;
            return Ok((conv.forward_padded(&normed, conv.reach(), x.dim(0)?, residuals)?, None));
        }
        let (line, snake) =
            (self.line(x, style, &moments)?, self.snake.as_ref().map(Snake::borrow).transpose()?);
        let (result, moments) = conv.forward_fused(self.kernel(&line, snake.as_ref()), x, residuals)?;
        Ok((result, Some(moments)))
    }

    fn with_moments(&self, x: &Tensor, style: &Tensor, moments: &[Moments]) -> Result<Tensor> {
        let line = self.line(x, style, moments)?;
        let Some(cpu) = self.backend.tuned() else {
            let [scale, shift] = line.map(|values| Tensor::new(values, x.device()));
            let y = activate(&x.broadcast_mul(&scale?)?.broadcast_add(&shift?)?, self.after)?;
            return self.snake.as_ref().map_or(Ok(y.clone()), |snake| snake.forward_reference(&y));
        };
        let (snake, width) = (self.snake.as_ref().map(Snake::borrow).transpose()?, moments.len());
        from_rows(self.kernel(&line, snake.as_ref()).run(cpu, &Values::of(x)?, width), width)
    }

    /// The scale and the shift of each channel, with its moments in them.
    fn line(&self, x: &Tensor, style: &Tensor, moments: &[Moments]) -> Result<[Vec<f32>; 2]> {
        let (scale, shift) = self.scale_and_shift(style)?;
        let (scale, shift) = (read_back::<f32>(&scale)?, read_back::<f32>(&shift)?);
        let fits = x.dim(1)? == scale.len() && moments.len() == scale.len();
        ensure!(fits, "a norm of {} channels was given {:?}", scale.len(), x.dims());
        let of_channel = |((scale, shift), &Moments { mean, variance }): ((f32, f32), _)| {
            let factor = f64::from(scale) / (variance + f64::from(Self::EPSILON)).sqrt();
            (factor as f32, (f64::from(shift) - factor * mean) as f32)
        };
        Ok(scale.into_iter().zip(shift).zip(moments).map(of_channel).unzip().into())
    }

    fn kernel<'a>(
        &self,
        [scale, shift]: &'a [Vec<f32>; 2],
        snake: Option<&'a BorrowedSnake>,
    ) -> Channelwise<'a> {
        Channelwise { line: Some([scale, shift]), after: self.after, snake: snake.map(BorrowedSnake::kernel) }
    }
}

/// Those of each channel, over the whole of a signal.
pub fn channel_moments(backend: Backend, x: &Tensor) -> Result<Vec<Moments>> {
    ensure!(x.elem_count() > 0, "a norm was given an empty signal");
    if let Some(cpu) = backend.tuned() {
        return Ok(Moments::of_columns(cpu, &Values::of(x)?, x.dim(1)?));
    }
    let means = x.mean(0)?;
    let variances = x.broadcast_sub(&means)?.sqr()?.mean(0)?;
    let both = read_back::<f32>(&means)?.into_iter().zip(read_back::<f32>(&variances)?);
    Ok(both.map(|(mean, variance)| Moments { mean: mean.into(), variance: variance.into() }).collect())
}
