//! Functions in plain candle operations, which the layers' reference bodies are made of.

use anyhow::Result;
use candle_core::{D, Tensor};
use voxhall_kernels::Activation;

pub(crate) fn activate(x: &Tensor, activation: Activation) -> candle_core::Result<Tensor> {
    match activation {
        Activation::Identity => Ok(x.clone()),
        Activation::LeakyRelu(slope) => x.maximum(&(x * f64::from(slope))?),
        Activation::Tanh => x.tanh(),
        Activation::Gelu => x.gelu_erf(),
        Activation::TanhGelu => x.gelu(),
        Activation::Silu => x.silu(),
        Activation::Elu => x.elu(1.0),
    }
}

/// Along the last axis.
pub(crate) fn rms_norm(x: &Tensor, scale: &Tensor, epsilon: f32) -> Result<Tensor> {
    let size = (x.sqr()?.mean_keepdim(D::Minus1)? + f64::from(epsilon))?.sqrt()?;
    Ok(x.broadcast_div(&size)?.broadcast_mul(scale)?)
}

/// Gives a mean of 0 and a variance of 1 along an axis.
pub(crate) fn standardise(x: &Tensor, axis: usize, epsilon: f32) -> Result<Tensor> {
    let centred = x.broadcast_sub(&x.mean_keepdim(axis)?)?;
    let spread = (centred.sqr()?.mean_keepdim(axis)? + f64::from(epsilon))?.sqrt()?;
    Ok(centred.broadcast_div(&spread)?)
}

/// The indices may be on the host.
pub(crate) fn select_rows(x: &Tensor, rows: &Tensor) -> Result<Tensor> {
    Ok(x.index_select(&rows.to_device(x.device())?, 0)?)
}

pub fn softmax(x: &Tensor, axis: usize) -> candle_core::Result<Tensor> {
    let weights = x.broadcast_sub(&x.max_keepdim(axis)?)?.exp()?;
    weights.broadcast_div(&weights.sum_keepdim(axis)?)
}

pub fn sigmoid(x: &Tensor) -> candle_core::Result<Tensor> {
    (x.neg()?.exp()? + 1.0)?.recip()
}
