//! The layers of iSTFTNet (Kaneko et al., 2022), which gives a short spectrum for every five samples.

use anyhow::{Result, ensure};
use voxhall_nn::layers::{Activation, Conv, Fused, Snake, StyledNorm};
use voxhall_nn::ops::SignalOps;
use voxhall_nn::weights::ConvWeights;

use super::FRAME;
use super::excitation::{BINS, HOP, SPECTRUM_COST, WINDOW};
use super::source::Source;

const GENERATOR: &str = "decoder.decoder.generator";
/// The residual blocks that are averaged after each upsampling. Their sum is made a mean by the weights that follow it.
pub(super) const BRANCHES: usize = 3;
/// What a norm costs for a value, as multiply-adds.
const NORM_COST: usize = 100;

pub(super) struct Upsample {
    conv: Conv,
    stride: usize,
    /// Brings the excitation to the same rate, taking `fold` of its rows at a time.
    excite: Conv,
    fold: usize,
}

/// Half of a residual step: a norm with Snake, and a convolution.
pub(super) struct Half {
    norm: StyledNorm,
    conv: Conv,
    width: usize,
}

pub(super) struct Synthesis {
    last: Conv,
    overlap: Conv,
}

impl Upsample {
    /// `rate` is its result's rows for each frame.
    pub fn load(source: &Source, stage: usize, stride: usize, rate: usize) -> Result<Self> {
        let up = source.onnx.conv(&format!("{GENERATOR}.ups.{stage}"))?;
        ensure!(
            up.stride == stride && up.weights.weight.dim(2)? == 2 * stride,
            "its generator is not Kokoro's"
        );
        let weights = up
            .weights
            .scale_input(if stage == 0 { 1.0 } else { 1.0 / BRANCHES as f64 })?
            .unfold_transposed(stride)?;
        let conv = source.conv(GENERATOR, weights, Fused::before(Activation::LeakyRelu(0.1)))?;
        let (excite, fold) =
            (source.weights(&format!("{GENERATOR}.noise_convs.{stage}"))?, FRAME / HOP / rate);
        Ok(Self { conv, stride, excite: Conv::plain(source.backend, excite.fold_strided(fold)?)?, fold })
    }

    /// The multiply-adds for each row of its results.
    pub fn row_cost(&self) -> usize {
        self.conv.row_cost() / self.stride + self.excite.row_cost()
    }

    /// The longer signal, and the excitation at its rate.
    pub fn forward<O: SignalOps>(
        &self,
        ops: &mut O,
        x: &O::Signal,
        excitation: &O::Signal,
    ) -> Result<[O::Signal; 2]> {
        let (&Self { stride, fold, .. }, trim) = (self, self.stride / 2);
        let phases = ops.convolve_padded(&self.conv, x, 1, 1, &[])?;
        let long = ops.unfold(&phases, stride)?;
        if fold == 1 {
            // The spectrum has one more row, so the signal is mirrored by one at its start.
            let long = ops.trim(&long, trim - 1, stride - trim)?;
            return Ok([ops.mirror_start(long)?, ops.convolve(&self.excite, excitation, &[])?]);
        }
        let padded = ops.pad(excitation, fold / 2, fold / 2 - 1)?;
        let folded = ops.fold(&padded, fold)?;
        Ok([ops.trim(&long, trim, stride - trim)?, ops.convolve_padded(&self.excite, &folded, 0, -1, &[])?])
    }
}

impl Half {
    /// `half` is 1 or 2.
    pub fn load(source: &Source, block: &str, step: usize, half: usize) -> Result<Self> {
        let name = |list: &str| format!("{GENERATOR}.{block}.{list}{half}.{step}");
        let frequency = source.onnx.tensor(&name("alpha"))?.flatten_all()?;
        let (width, snake) = (frequency.dims1()?, Snake { depth: frequency.recip()?, frequency });
        Ok(Self {
            norm: source.styled_norm(&name("adain"), Activation::Identity, Some(snake))?,
            conv: source.conv(GENERATOR, source.weights(&name("convs"))?, Fused::default())?,
            width,
        })
    }

    pub fn row_cost(&self) -> usize {
        self.conv.row_cost() + self.width * NORM_COST
    }

    pub fn forward<O: SignalOps>(
        &self,
        ops: &mut O,
        x: &O::Signal,
        style: &O::Value,
        residuals: &[&O::Signal],
    ) -> Result<O::Signal> {
        ops.convolve_normalised(&self.norm, &self.conv, x, style, residuals)
    }
}

impl Synthesis {
    /// As in the ONNX export, overlapping windows are not divided by their sum, which makes it louder than the original.
    pub fn load(source: &Source) -> Result<Self> {
        let last = source.weights(&format!("{GENERATOR}.conv_post"))?.scale_input(1.0 / BRANCHES as f64)?;
        ensure!(last.outputs()? == 2 * BINS, "its generator is not Kokoro's");
        let basis = source.onnx.tensor(&format!("{GENERATOR}.stft.istft.stft.inverse_basis"))?;
        let overlap = ConvWeights { weight: (basis * (WINDOW / HOP) as f64)?, bias: None, dilation: 1 };
        Ok(Self {
            last: Conv::new(source.backend, last, Fused::before(Activation::LeakyRelu(0.01)))?,
            overlap: Conv::plain(source.backend, overlap.unfold_transposed(HOP)?)?,
        })
    }

    pub fn row_cost(&self) -> usize {
        self.last.row_cost() + SPECTRUM_COST
    }

    /// A row of samples for each hop.
    pub fn forward<O: SignalOps>(&self, ops: &mut O, x: &O::Signal) -> Result<O::Signal> {
        let polar = ops.convolve(&self.last, x, &[])?;
        let spectrum = ops.complex_spectrum(&polar)?;
        // Half a window is dropped at each end.
        ops.convolve_padded(&self.overlap, &spectrum, WINDOW / 2 / HOP - 1, -1, &[])
    }
}
