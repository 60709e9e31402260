//! Fish's two codecs. Both are causal, and have a frame for every 2,048 samples at 44.1 kHz.

mod dac;
mod encoder;
mod firefly;

use anyhow::Result;
use voxhall_engine::CodecInfo;
use voxhall_nn::Precision;
use voxhall_nn::conv_stream::blocks::{convnext, list_convnext};
use voxhall_nn::conv_stream::{CodecDecoder, ConvGraph};
use voxhall_nn::layers::Fused;
use voxhall_nn::transformer::Features;
use voxhall_nn::weights::{Checkpoint, Listing, Manifest, Weights};

use super::{Codec, OnDemand};
use crate::cost::{codec_cost, with_launches};
use crate::options::LoadOptions;
pub(crate) use encoder::Encoder;
pub(crate) use {dac::Dac, firefly::Firefly};

pub(crate) const RATE: u32 = 44_100;
pub(crate) const FRAME: usize = 2048;
/// The most frames of one stream that the decoder takes at once.
const LONGEST_PASS: usize = 32;
/// How many clips may be half encoded. One place is kept for voices.
const ENCODINGS: usize = 5;
/// Between the rate of frames and that of the networks on either side.
const STRIDES: [usize; 2] = [2, 2];

/// Neither codec comes with settings, so their sizes are read off their tensors.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Design {
    Firefly(Firefly),
    Dac(Dac),
}

impl Design {
    pub fn of(listing: &Listing, is_dac: bool) -> Result<Self> {
        Ok(if is_dac { Self::Dac(Dac::of(listing)?) } else { Self::Firefly(Firefly::of(listing)?) })
    }

    pub fn manifest(&self) -> Manifest {
        match self {
            Self::Firefly(sizes) => sizes.manifest(),
            Self::Dac(sizes) => sizes.manifest(),
        }
    }

    pub fn codebooks(&self) -> Vec<usize> {
        match self {
            Self::Firefly(_) => vec![firefly::CODES; firefly::CODEBOOKS],
            Self::Dac(sizes) => sizes.codebooks.clone(),
        }
    }

    /// The bytes of its pools, and of so many streams' convolution state.
    pub fn state_bytes(&self, streams: usize, precision: Precision) -> usize {
        const HISTORY_BYTES: usize = 1 << 20;
        let (decoding, encoding) = match self {
            Self::Firefly(_) => (0, 0),
            Self::Dac(sizes) => sizes.ring_bytes(precision),
        };
        streams
            .saturating_mul(decoding + HISTORY_BYTES)
            .saturating_add(ENCODINGS * (encoding + HISTORY_BYTES))
    }

    pub fn decoder(&self, weights: &Weights, streams: usize) -> Result<CodecDecoder> {
        match self {
            Self::Firefly(_) => Firefly::decoder(weights, streams),
            Self::Dac(sizes) => sizes.decoder(weights, streams),
        }
    }

    fn encoder(&self, exact: &Weights) -> Result<Encoder> {
        match self {
            Self::Firefly(sizes) => sizes.encoder(exact),
            Self::Dac(sizes) => sizes.encoder(exact),
        }
    }

    pub fn load(self, checkpoint: Checkpoint, options: &LoadOptions) -> Result<Codec<Encoder>> {
        let (backend, precision) = (options.backend, options.precisions()?.codec);
        let decoder = self.decoder(&checkpoint.root(backend, precision), options.streams())?;
        let precision = if matches!(self, Self::Dac(_)) { precision } else { Precision::F32 };
        let frame_cost =
            codec_cost(backend, decoder.graph.weight_count(), decoder.graph.multiply_adds(), precision);
        let info = CodecInfo { sample_rate: RATE, frame: FRAME, codebooks: self.codebooks() };

        let encoder = OnDemand::new(move || self.encoder(&checkpoint.root(backend.host(), Precision::F32)));
        let Encoder { graph, step_frames, .. } = &*encoder.get()?;
        let step_work = step_frames * graph.multiply_adds();
        Ok(Codec {
            info,
            decode_cost: with_launches(frame_cost, decoder.launches()),
            encode_cost: codec_cost(backend.host(), graph.weight_count(), step_work, Precision::F32),
            decoder,
            encoder,
        })
    }
}

/// What all of Fish's transformers have.
pub(crate) fn features() -> Features {
    Features { has_fused_names: true, rounds_rope: true, has_adjacent_pairs: true, ..Features::default() }
}

/// The layers on either side of the quantiser, which both codecs have.
fn list_resamplers(list: &mut Manifest, width: usize) {
    for side in ["downsample", "upsample"] {
        for (index, stride) in STRIDES.into_iter().enumerate() {
            list.biased(format!("quantizer.{side}.{index}.0.conv"), &[width, width, stride]);
            list_convnext(list, &format!("quantizer.{side}.{index}.1"), width);
        }
    }
}

fn downsampler(graph: &mut ConvGraph, weights: &Weights) -> Result<()> {
    for (index, stride) in STRIDES.into_iter().enumerate() {
        let stage = weights.at("quantizer.downsample").at(index);
        graph.push_downsample(stage.layer("0.conv")?, Fused::default(), stride)?;
        convnext(graph, &stage.at(1))?;
    }
    Ok(())
}
