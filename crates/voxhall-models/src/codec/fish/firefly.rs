//! Firefly, the codec of Fish Speech 1.4 and 1.5: ConvNeXt on a spectrogram, scalar codes, and HiFi-GAN.

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Tensor};
use voxhall_nn::conv_stream::blocks::{CONVNEXT_EPSILON, convnext, list_convnext, upsampler};
use voxhall_nn::conv_stream::{CodecDecoder, CodecInput, ConvGraph};
use voxhall_nn::layers::{Activation, Conv, Embedding, Fused, RowFunction};
use voxhall_nn::mel::Mel;
use voxhall_nn::weights::{ConvWeights, Listing, Manifest, Weights};

use super::encoder::{Encoder, Quantiser};
use super::{LONGEST_PASS, RATE, STRIDES, downsampler, list_resamplers};

pub(super) const CODEBOOKS: usize = 8;
/// A code is four digits in these bases, the lowest first.
const LEVELS: [usize; 4] = [8, 5, 5, 5];
pub(super) const CODES: usize = 1000;
const MEL: Mel = Mel { sample_rate: RATE, window: 2048, hop: 512, bands: 160 };
const MAGNITUDE_BIAS: f32 = 1e-6;
const RATES: [usize; 5] = [8, 8, 2, 2, 2];
/// Each rate has a branch for each of these, with a residual pair for each dilation.
const TAPS: [usize; 3] = [3, 7, 11];
const DILATIONS: [usize; 3] = [1, 3, 5];
const OUTER_TAPS: usize = 13;
const FIRST_NARROW_RATE: usize = 1;
const FRAMES_PER_STEP: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Firefly {
    /// The width and depth of each of the encoder's stages.
    pub stages: [(usize, usize); 4],
    /// At the start of the vocoder.
    pub channels: usize,
}

impl Firefly {
    pub const OFFICIAL: Self = Self { stages: [(128, 3), (256, 3), (384, 9), (512, 3)], channels: 512 };

    pub(super) fn of(listing: &Listing) -> Result<Self> {
        let mut sizes = Self { channels: listing.size("head.conv_pre.conv.bias", 0)?, ..Self::OFFICIAL };
        for (index, stage) in sizes.stages.iter_mut().enumerate() {
            let gamma = |block| format!("backbone.stages.{index}.{block}.gamma");
            *stage = (listing.size(&gamma(0), 0)?, listing.count(gamma));
        }
        ensure!(sizes.latent().is_multiple_of(CODEBOOKS), "{}: this is not a Firefly codec", listing.place);
        Ok(sizes)
    }

    fn latent(&self) -> usize {
        self.stages[3].0
    }

    pub(super) fn manifest(&self) -> Manifest {
        let mut manifest = Manifest::new(DType::F32);
        let (list, mut before) = (&mut manifest, MEL.bands);
        for (index, (width, depth)) in self.stages.into_iter().enumerate() {
            let entry = |part| format!("backbone.downsample_layers.{index}.{part}");
            let (conv, taps, norm, normed) =
                if index == 0 { ("0.conv", 7, "1", width) } else { ("1", 1, "0", before) };
            list.biased(entry(conv), &[width, before, taps]);
            list.biased(entry(norm), &[normed]);
            (0..depth)
                .for_each(|block| list_convnext(list, &format!("backbone.stages.{index}.{block}"), width));
            before = width;
        }
        list.biased("backbone.norm", &[before]);
        list_resamplers(list, before);
        for codebook in (0..CODEBOOKS).map(|codebook| format!("quantizer.residual_fsq.rvqs.{codebook}")) {
            list.biased(format!("{codebook}.project_in"), &[LEVELS.len(), before / CODEBOOKS]);
            list.biased(format!("{codebook}.project_out"), &[before / CODEBOOKS, LEVELS.len()]);
        }

        let mut width = self.channels;
        list.normed_biased("head.conv_pre.conv", &[width, before, OUTER_TAPS], width);
        for (index, rate) in RATES.into_iter().enumerate() {
            list.normed_biased(format!("head.ups.{index}.conv"), &[width, width / 2, 2 * rate], width / 2);
            width /= 2;
            for (branch, taps) in TAPS.into_iter().enumerate() {
                for (pair, half) in (0..DILATIONS.len()).flat_map(|pair| [(pair, 1), (pair, 2)]) {
                    let name = format!("head.resblocks.{index}.blocks.{branch}.convs{half}.{pair}.conv");
                    list.normed_biased(name, &[width, width, taps], width);
                }
            }
        }
        list.normed_biased("head.conv_post.conv", &[1, width, OUTER_TAPS], 1);
        manifest
    }

    pub(super) fn decoder(weights: &Weights, streams: usize) -> Result<CodecDecoder> {
        let backend = weights.backend;
        let mut graph = ConvGraph::causal(backend, weights.precision, 1);
        graph.push(projection(weights, "project_out")?, &[]);
        upsampler(&mut graph, &weights.at("quantizer.upsample"), &STRIDES)?;
        vocoder(&mut graph, &weights.at("head"))?;
        let digits = Tensor::from_iter((0..CODES).flat_map(digits), &Device::Cpu)?.reshape((CODES, ()))?;
        let table = Embedding::new(backend, (0..CODEBOOKS).map(|_| Ok(digits.clone())))?;
        CodecDecoder::new(CodecInput::new(table, &[1; CODEBOOKS]), graph, LONGEST_PASS, streams)
    }

    pub(super) fn encoder(&self, exact: &Weights) -> Result<Encoder> {
        let mut graph = ConvGraph::causal(exact.backend, exact.precision, STRIDES.iter().product());
        self.backbone(&mut graph, &exact.at("backbone"))?;
        downsampler(&mut graph, exact)?;
        let quantiser = Quantiser::Scalar(projection(exact, "project_in")?);
        Ok(Encoder { graph, quantiser, step_frames: FRAMES_PER_STEP })
    }

    fn backbone(&self, graph: &mut ConvGraph, weights: &Weights) -> Result<()> {
        let norm = |at: Weights| RowFunction::layer_norm(&at, CONVNEXT_EPSILON);
        for (index, (_, depth)) in self.stages.into_iter().enumerate() {
            let entry = weights.at("downsample_layers").at(index);
            if index == 0 {
                graph.push(Conv::plain(weights.backend, entry.layer("0.conv")?)?, &[]);
                graph.push_map(norm(entry.at(1))?);
            } else {
                graph.push_map(norm(entry.at(0))?);
                graph.push(Conv::plain(weights.backend, entry.layer(1)?)?, &[]);
            }
            (0..depth).try_for_each(|block| convnext(graph, &weights.at("stages").at(index).at(block)))?;
        }
        graph.push_map(norm(weights.at("norm"))?);
        Ok(())
    }
}

/// Those of all codebooks, as one layer.
fn projection(weights: &Weights, name: &str) -> Result<Conv> {
    let layer = |codebook| weights.at("quantizer.residual_fsq.rvqs").at(codebook).layer(name);
    Conv::plain(
        weights.backend,
        ConvWeights::diagonal(&(0..CODEBOOKS).map(layer).collect::<Result<Vec<_>>>()?)?,
    )
}

fn vocoder(graph: &mut ConvGraph, head: &Weights) -> Result<()> {
    let silu = Fused::before(Activation::Silu);
    graph.push(Conv::wide_vocoder(head, head.layer("conv_pre.conv")?, Fused::default())?, &[]);
    for (index, rate) in RATES.into_iter().enumerate() {
        if index == FIRST_NARROW_RATE {
            graph.regroup();
        }
        let upsample = graph.pack(head.at("ups").at(index).layer("conv")?.unfold_transposed(rate)?, silu)?;
        let trunk = graph.push_upsample(upsample, rate, 0);
        let mut sum = None;
        for branch in 0..TAPS.len() {
            let block = head.at("resblocks").at(index).at("blocks").at(branch);
            let mut x = trunk;
            for (pair, dilation) in DILATIONS.into_iter().enumerate() {
                let layer =
                    |half| anyhow::Ok(block.layer(format!("convs{half}.{pair}.conv"))?.dilated(dilation));
                let residuals: Vec<_> =
                    [x].into_iter().chain(sum.filter(|_| pair + 1 == DILATIONS.len())).collect();
                let hidden = graph.conv(x, layer(1)?, Fused { after: Activation::Silu, ..silu }, &[])?;
                x = graph.conv(hidden, layer(2)?, Fused::default(), &residuals)?;
            }
            sum = Some(x);
        }
        graph.push_map(RowFunction::scale(head.backend, 1.0 / TAPS.len() as f64));
    }
    graph.push(
        Conv::new(head.backend, head.layer("conv_post.conv")?, Fused { after: Activation::Tanh, ..silu })?,
        &[],
    );
    Ok(())
}

pub(super) fn spectrogram(samples: &[f32]) -> Result<Tensor> {
    let mut samples = samples.to_vec();
    samples.resize(samples.len().max(MEL.window), 0.0);
    MEL.log_spectrogram(&samples, MAGNITUDE_BIAS)
}

/// What each of a code's digits stands for, from -1 to 1.
fn digits(mut code: usize) -> [f32; 4] {
    LEVELS.map(|level| {
        let digit = code % level;
        code /= level;
        digit as f32 / (level / 2) as f32 - 1.0
    })
}

/// From `[frames, codebooks × digits]` to `[frames, codebooks]`.
pub(super) fn round_to_codes(x: &Tensor) -> Result<Tensor> {
    let each = |value: &dyn Fn(usize) -> f32| Tensor::from_iter((0..LEVELS.len()).map(value), x.device());
    let reach = |digit: usize| (LEVELS[digit] - 1) as f32 * 1.001 / 2.0;
    // An even number of levels has none in the middle.
    let offset = |digit: usize| if LEVELS[digit].is_multiple_of(2) { 0.5 } else { 0.0 };
    let bound = |x: Tensor| {
        let x = x.broadcast_add(&each(&|digit| (offset(digit) / reach(digit)).atanh())?)?.tanh()?;
        x.broadcast_mul(&each(&reach)?)?.broadcast_sub(&each(&offset)?)
    };
    // The library that the makers trained with bounds its input twice.
    let digits = bound(bound(x.reshape(((), CODEBOOKS, LEVELS.len()))?)?)?.round()?;
    let digits = digits.broadcast_add(&each(&|digit| (LEVELS[digit] / 2) as f32)?)?;
    let place_values = each(&|digit| LEVELS[..digit].iter().product::<usize>() as f32)?;
    Ok(digits.broadcast_mul(&place_values)?.sum(2)?.to_dtype(DType::U32)?)
}
