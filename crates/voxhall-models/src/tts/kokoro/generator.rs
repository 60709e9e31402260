//! The decoder, and iSTFTNet (Kaneko et al., 2022), which gives a short spectrum for every five samples.

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};
use rayon::prelude::*;
use voxhall_nn::layers::{Activation, Conv, Fused, Snake};
use voxhall_nn::read_back;
use voxhall_nn::weights::ConvWeights;

use super::FRAME;
use super::blocks::Block;
use super::excitation::{BINS, Excitation, HOP, WINDOW};
use super::plan::{Plan, Size, Work};
use super::source::Source;

const GENERATOR: &str = "decoder.decoder.generator";
const STRIDES: [usize; 2] = [10, 6];
/// The residual blocks that are averaged after each upsampling, and the steps in each.
const BRANCHES: usize = 3;
const STEPS: usize = 3;
/// What the sines, arctangents and norms cost, as multiply-adds: for a row of spectrum, and for a value.
const SPECTRUM_COST: usize = 100_000;
const NORM_COST: usize = 150;

pub(super) fn plan(plan: &mut Plan, source: &Source) -> Result<()> {
    for name in ["encode", "decode.0", "decode.1", "decode.2", "decode.3"] {
        let block =
            Block::load(source, &format!("decoder.decoder.{name}"), &format!("/decoder/decoder/{name}"))?;
        plan.map(Size::PerFrame(block.row_cost()), move |work| {
            let x = if name == "encode" { work.x.clone() } else { Tensor::cat(&[&work.x, &work.hints], 1)? };
            block.forward(&x, &work.timbre)
        });
    }
    let excitation = Excitation::load(source)?;
    plan.add(Size::PerFrame(FRAME / HOP * SPECTRUM_COST), move |work| {
        excitation.spectrum(&excitation.samples(&work.pitch)).map(|spectrum| work.hints = spectrum)
    });
    let mut rate = 2;
    for (stage, stride) in STRIDES.into_iter().enumerate() {
        rate *= stride;
        upsample(plan, source, stage, rate)?;
        branch(plan, source, &format!("noise_res.{stage}"), rate)?;
        for index in stage * BRANCHES..(stage + 1) * BRANCHES {
            plan.add(Size::PerFrame(0), move |work| {
                if index.is_multiple_of(BRANCHES) {
                    work.trunk = work.x.clone();
                } else {
                    work.sum = Some(std::mem::replace(&mut work.x, work.trunk.clone()));
                }
                Ok(())
            });
            branch(plan, source, &format!("resblocks.{index}"), rate)?;
        }
    }
    synthesise(plan, source)
}

/// Leaves the longer signal in `sum`, and the excitation at its rate in `x`. The branches' sum is made a mean by the
/// weights that follow it.
fn upsample(plan: &mut Plan, source: &Source, stage: usize, rate: usize) -> Result<()> {
    let (up, stride) = (source.onnx.conv(&format!("{GENERATOR}.ups.{stage}"))?, STRIDES[stage]);
    ensure!(up.stride == stride && up.weights.weight.dim(2)? == 2 * stride, "its generator is not Kokoro's");
    let weights = up
        .weights
        .scale_input(if stage == 0 { 1.0 } else { 1.0 / BRANCHES as f64 })?
        .unfold_transposed(stride)?;
    let conv = source.conv(GENERATOR, weights, Fused::before(Activation::LeakyRelu(0.1)))?;
    let (excite, fold) = (source.weights(&format!("{GENERATOR}.noise_convs.{stage}"))?, FRAME / HOP / rate);
    let excite = Conv::plain(source.backend, excite.fold_strided(fold)?)?;
    plan.add(Size::PerFrame(rate / stride * conv.row_cost() + rate * excite.row_cost()), move |work| {
        let (rows, trim) = (work.x.dim(0)? * stride, stride / 2);
        let long = conv.forward_padded(&work.x, 1, work.x.dim(0)? + 1, &[])?.reshape((rows + stride, ()))?;
        (work.sum, work.x) = if fold == 1 {
            // The spectrum has one more row, so the signal is mirrored by one at its start.
            long.slice_set(&long.narrow(0, trim + 1, 1)?.force_contiguous()?, 0, trim - 1)?;
            (Some(long.narrow(0, trim - 1, rows + 1)?), excite.forward(&work.hints, None)?)
        } else {
            let folded = work.hints.pad_with_zeros(0, fold / 2, fold / 2 - 1)?.reshape((rows + 1, ()))?;
            (Some(long.narrow(0, trim, rows)?), excite.forward_padded(&folded, 0, rows, &[])?)
        };
        Ok(())
    });
    Ok(())
}

/// Residual steps with Snake. The last also adds any `sum`.
fn branch(plan: &mut Plan, source: &Source, block: &str, rate: usize) -> Result<()> {
    for (step, half) in (0..STEPS).flat_map(|step| [(step, 1), (step, 2)]) {
        let name = |list: &str| format!("{GENERATOR}.{block}.{list}{half}.{step}");
        let frequency = source.onnx.tensor(&name("alpha"))?.flatten_all()?;
        let (width, snake) = (frequency.dims1()?, Snake { depth: frequency.recip()?, frequency });
        let norm = source.styled_norm(&name("adain"), Activation::Identity, Some(snake))?;
        let conv = source.conv(GENERATOR, source.weights(&name("convs"))?, Fused::default())?;
        plan.add(Size::PerFrame(rate * (conv.row_cost() + width * NORM_COST)), move |work| {
            let Work { x, fork, sum, timbre, .. } = work;
            let normed = norm.of_channels(x, timbre)?;
            if half == 1 {
                *fork = std::mem::replace(x, conv.forward(&normed, None)?);
            } else {
                let sum = sum.take_if(|_| step + 1 == STEPS);
                let residuals: Vec<_> = [&*fork].into_iter().chain(&sum).collect();
                *x = conv.forward_padded(&normed, conv.reach(), normed.dim(0)?, &residuals)?;
            }
            Ok(())
        });
    }
    Ok(())
}

/// As in the ONNX export, overlapping windows are not divided by their sum, which makes it louder than the original.
fn synthesise(plan: &mut Plan, source: &Source) -> Result<()> {
    let last = source.weights(&format!("{GENERATOR}.conv_post"))?.scale_input(1.0 / BRANCHES as f64)?;
    ensure!(last.outputs()? == 2 * BINS, "its generator is not Kokoro's");
    let last = Conv::new(source.backend, last, Fused::before(Activation::LeakyRelu(0.01)))?;
    let weight =
        (source.onnx.tensor(&format!("{GENERATOR}.stft.istft.stft.inverse_basis"))? * (WINDOW / HOP) as f64)?;
    let overlap =
        Conv::plain(source.backend, ConvWeights { weight, bias: None, dilation: 1 }.unfold_transposed(HOP)?)?;
    plan.map(Size::PerFrame(FRAME / HOP * (last.row_cost() + SPECTRUM_COST)), move |work| {
        let mut spectrum: Vec<f32> = read_back(&last.forward(&work.x, None)?)?;
        spectrum.par_chunks_mut(2 * BINS).with_min_len(FRAME).for_each(|row| {
            for bin in 0..BINS {
                let (magnitude, (sine, cosine)) = (row[bin].exp(), row[BINS + bin].sin().sin_cos());
                (row[bin], row[BINS + bin]) = (magnitude * cosine, magnitude * sine);
            }
        });
        let spectrum = Tensor::from_vec(spectrum, ((), 2 * BINS), &Device::Cpu)?;
        // Half a window is dropped at each end.
        overlap.forward_padded(&spectrum, WINDOW / 2 / HOP - 1, spectrum.dim(0)? - 1, &[])
    });
    Ok(())
}
