//! Operations on one whole signal, for networks that cannot stream.

mod cuda;
mod eager;

use anyhow::Result;
use candle_core::Tensor;

use super::{Input, Ops};
use crate::layers::{Conv, Depthwise, StyledNorm};

/// A signal has `rate` rows for each frame, and `extra` more.
#[derive(Clone, Copy)]
pub struct Extent {
    pub rate: usize,
    pub extra: isize,
}

impl Extent {
    pub const FRAMES: Self = Self { rate: 1, extra: 0 };
}

/// In a graph, a signal has room for more rows than it has. No operation reads those.
pub trait SignalOps: Ops {
    /// A matrix with a row for each instant.
    type Signal: Clone;
    /// How long the step's signals are.
    type Frames;

    /// A graph has room for `unit` frames for each row of its size.
    fn frames(&mut self, unit: usize, read: impl Input<Self::Batch, usize>) -> Result<Self::Frames>;

    fn signal(
        &mut self,
        frames: &Self::Frames,
        extent: Extent,
        width: usize,
        read: impl Input<Self::Batch, Vec<f32>>,
    ) -> Result<Self::Signal>;

    /// A matrix among the model's weights.
    fn weights(&mut self, matrix: &Tensor) -> Result<Self::Value>;

    /// One that has all the rows of `x`.
    fn signal_of(&mut self, x: Self::Value) -> Self::Signal;

    /// In `f32`, with zeros for any rows that it lacks.
    fn rows_of(&mut self, x: Self::Signal) -> Result<Self::Value>;

    /// Gives `extra` more rows than `x` has. There are `padding` rows of zeros before `x`, and as many after it as
    /// are needed.
    fn convolve_padded(
        &mut self,
        conv: &Conv,
        x: &Self::Signal,
        padding: usize,
        extra: isize,
        residuals: &[&Self::Signal],
    ) -> Result<Self::Signal>;

    /// With the filters centred.
    fn convolve(
        &mut self,
        conv: &Conv,
        x: &Self::Signal,
        residuals: &[&Self::Signal],
    ) -> Result<Self::Signal> {
        self.convolve_padded(conv, x, conv.reach(), 0, residuals)
    }

    /// Likewise.
    fn filter(&mut self, filters: &Depthwise, x: &Self::Signal) -> Result<Self::Signal>;

    /// See [`StyledNorm::of_channels`].
    fn normalise_channels(
        &mut self,
        norm: &StyledNorm,
        x: &Self::Signal,
        style: &Self::Value,
    ) -> Result<Self::Signal>;

    /// That, and then [`convolve`](Self::convolve).
    fn convolve_normalised(
        &mut self,
        norm: &StyledNorm,
        conv: &Conv,
        x: &Self::Signal,
        style: &Self::Value,
        residuals: &[&Self::Signal],
    ) -> Result<Self::Signal> {
        let normed = self.normalise_channels(norm, x, style)?;
        self.convolve(conv, &normed, residuals)
    }

    fn scale(&mut self, x: &Self::Signal, factor: f64) -> Result<Self::Signal>;

    /// Side by side.
    fn join(&mut self, parts: [&Self::Signal; 2]) -> Result<Self::Signal>;

    /// Adds rows of zeros at each end.
    fn pad(&mut self, x: &Self::Signal, before: usize, after: usize) -> Result<Self::Signal>;

    /// Drops rows at each end.
    fn trim(&mut self, x: &Self::Signal, before: usize, after: usize) -> Result<Self::Signal>;

    /// Puts `factor` rows side by side.
    fn fold(&mut self, x: &Self::Signal, factor: usize) -> Result<Self::Signal>;

    /// Cuts each row into `factor` rows.
    fn unfold(&mut self, x: &Self::Signal, factor: usize) -> Result<Self::Signal>;

    /// Replaces the first row by its mirror image about the second.
    fn mirror_start(&mut self, x: Self::Signal) -> Result<Self::Signal>;

    /// iSTFTNet's head. A row has the logarithms of magnitudes and then values whose sines are the phases, and
    /// becomes the real and then the imaginary parts.
    fn complex_spectrum(&mut self, x: &Self::Signal) -> Result<Self::Signal>;
}
