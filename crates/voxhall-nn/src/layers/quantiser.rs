//! One level of the Descript codec's vector quantiser, which compares directions in a few dimensions.

use anyhow::Result;
use candle_core::Tensor;

use super::Conv;
use crate::weights::{ConvWeights, Weights};

pub struct AngleQuantiser {
    project: Conv,
    /// Scores each code by its angle to the input.
    compare: Conv,
    codebook: Tensor,
    restore: Conv,
}

impl AngleQuantiser {
    pub fn load(level: &Weights) -> Result<Self> {
        let (backend, codebook) = (level.backend, level.tensor("codebook.weight")?);
        let directions = codebook.broadcast_div(&codebook.sqr()?.sum_keepdim(1)?.sqrt()?.maximum(1e-12)?)?;
        Ok(Self {
            project: Conv::plain(backend, level.layer("in_proj")?)?,
            compare: Conv::plain(backend, ConvWeights::of_matrix(&directions)?)?,
            codebook,
            restore: Conv::plain(backend, level.layer("out_proj")?)?,
        })
    }

    /// Each row's code, and the row that the code stands for.
    pub fn quantise(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        let codes = self.compare.forward(&self.project.forward(x, None)?, None)?.argmax(1)?;
        let found = self.restore.forward(&self.codebook.index_select(&codes, 0)?, None)?;
        Ok((codes, found))
    }
}
