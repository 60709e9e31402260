//! Fish's two codecs. Both are causal, and have a frame for every 2,048 samples at 44.1 kHz.

mod dac;
mod firefly;

use anyhow::Result;
use candle_core::{Device, Tensor};
use voxhall_engine::CodecInfo;
use voxhall_engine::model::Cost;

use crate::autoregressive::codec_cost;
use crate::checkpoint::{Listing, Manifest, Weights};
use crate::coder::{Coder, Frames};
use crate::nn::blocks::{convnext, list_convnext};
use crate::nn::{
    AngleQuantiser, Backend, Causal, Conv, FrameDecoder, FrameStream, Network, NetworkState, Precision,
    read_back,
};
pub(super) use {dac::Dac, firefly::Firefly};

pub(super) const RATE: u32 = 44_100;
pub(super) const FRAME: usize = 2048;
/// The most frames of one stream that the decoder takes at once.
const LONGEST_PASS: usize = 32;
/// How many clips may be half encoded. One place is kept for learning voices.
const ENCODINGS: usize = 5;
/// Between the rate of frames and that of the networks on either side.
const STRIDES: [usize; 2] = [2, 2];

/// Neither codec comes with settings, so their sizes are read off their tensors.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Design {
    Firefly(Firefly),
    Dac(Dac),
}

pub(super) struct Codec {
    /// How many codes each book has.
    pub books: Vec<usize>,
    /// Each code stands for a few numbers, and those of a frame go into it side by side.
    pub decoder: FrameDecoder,
    /// It stays on the CPU.
    encoder: Network,
    quantiser: Quantiser,
    /// The frames in a step of encoding.
    step: usize,
    backend: Backend,
    precision: Precision,
}

enum Quantiser {
    /// Firefly's, which takes a spectrogram.
    Scalar(Conv),
    /// Each book encodes what those before it missed.
    Residual(Vec<AngleQuantiser>),
}

pub(super) struct Encoding {
    /// What is still to be encoded, the last step's first.
    steps: Vec<Tensor>,
    state: Option<NetworkState>,
    pub frames: usize,
    pub codes: Vec<u32>,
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

    pub fn books(&self) -> Vec<usize> {
        match self {
            Self::Firefly(_) => vec![firefly::CODES; firefly::BOOKS],
            Self::Dac(sizes) => sizes.books.clone(),
        }
    }

    /// The bytes of its pools, and of so many streams' tails.
    pub fn state_bytes(&self, streams: usize, precision: Precision) -> usize {
        const TAIL_BYTES: usize = 1 << 20;
        let (decoding, encoding) = match self {
            Self::Firefly(_) => (0, 0),
            Self::Dac(sizes) => sizes.ring_bytes(precision),
        };
        streams.saturating_mul(decoding + TAIL_BYTES).saturating_add(ENCODINGS * (encoding + TAIL_BYTES))
    }

    pub fn load(&self, weights: &Weights, streams: usize) -> Result<Codec> {
        let weights = &weights.at_least(Precision::Bf16);
        match self {
            Self::Firefly(sizes) => sizes.load(weights, streams),
            Self::Dac(sizes) => sizes.load(weights, streams),
        }
    }
}

impl Codec {
    /// Takes no lease yet. A last frame that is only partly filled counts too.
    pub fn prepare(&self, samples: &[f32]) -> Result<Encoding> {
        let (input, rows) = match self.quantiser {
            Quantiser::Scalar(_) => (firefly::spectrogram(samples)?, STRIDES.iter().product()),
            Quantiser::Residual(_) => {
                let padding = samples.len().next_multiple_of(FRAME) - samples.len();
                (
                    Tensor::from_slice(samples, (samples.len(), 1), &Device::Cpu)?
                        .pad_with_zeros(0, 0, padding)?,
                    FRAME,
                )
            }
        };
        let (len, step) = (input.dim(0)?, self.step * rows);
        let steps = (0..len).step_by(step).rev().map(|first| input.narrow(0, first, step.min(len - first)));
        Ok(Encoding {
            steps: steps.collect::<Result<_, _>>()?,
            state: None,
            frames: len.div_ceil(rows),
            codes: Vec::new(),
        })
    }

    /// Takes a step of each encoding. None may be finished already.
    pub fn listen(&self, encodings: &mut [&mut Encoding]) -> Result<()> {
        let (mut states, mut pieces) = (Vec::new(), Vec::new());
        for Encoding { steps, state, .. } in encodings.iter_mut() {
            let opened = state.take().map_or_else(|| self.encoder.open(), Ok)?;
            states.push((state.insert(opened), 1));
            pieces.extend(steps.pop());
        }
        let latents = self.encoder.run(&mut states, pieces)?;
        let codes: Vec<u32> = read_back(&self.quantiser.codes(&Tensor::cat(&latents, 0)?)?)?;
        let mut rest = &codes[..];
        for (encoding, latent) in encodings.iter_mut().zip(latents) {
            encoding.codes.extend(rest.split_off(..latent.dim(0)? * self.books.len()).unwrap_or_default());
            encoding.state.take_if(|_| encoding.steps.is_empty());
        }
        Ok(())
    }

    /// For a step of one encoding.
    pub fn listening_cost(&self) -> Cost {
        codec_cost(
            self.backend.host(),
            self.encoder.weight_count,
            self.step * self.encoder.multiply_adds,
            Precision::F32,
        )
    }
}

impl Encoding {
    pub fn is_finished(&self) -> bool {
        self.steps.is_empty()
    }
}

impl Quantiser {
    /// `[frames, books]`.
    fn codes(&self, latents: &Tensor) -> Result<Tensor> {
        let books = match self {
            Self::Scalar(projection) => return firefly::round_to_codes(&projection.forward(latents, None)?),
            Self::Residual(books) => books,
        };
        let mut missed = latents.clone();
        let encode = |book: &AngleQuantiser| {
            let (codes, found) = book.quantise(&missed)?;
            missed = (&missed - found)?;
            Ok(codes)
        };
        Ok(Tensor::stack(&books.iter().map(encode).collect::<Result<Vec<_>>>()?, 1)?)
    }
}

impl Coder for Codec {
    type Encoding = Encoding;
    type Decoding = FrameStream;

    fn codec_info(&self) -> CodecInfo {
        CodecInfo { sample_rate: RATE, frame: FRAME, codebooks: self.books.clone() }
    }

    fn prepare_encoding(&self, samples: Vec<f32>) -> Result<Encoding> {
        self.prepare(&samples)
    }

    fn admit_encoding(&self, encoding: &mut Encoding) -> Result<bool> {
        encoding.state = (self.encoder.vacancies() > 1).then(|| self.encoder.open()).transpose()?;
        Ok(encoding.state.is_some())
    }

    fn encode_cost(&self, _: &Encoding) -> Cost {
        self.listening_cost()
    }

    fn encode(&self, encodings: &mut [&mut Encoding]) -> Result<Vec<Option<Vec<u32>>>> {
        self.listen(encodings)?;
        Ok(encodings
            .iter_mut()
            .map(|clip| clip.is_finished().then(|| std::mem::take(&mut clip.codes)))
            .collect())
    }

    fn open_decoding(&self) -> Result<Option<FrameStream>> {
        self.decoder.has_room().then(|| self.decoder.open()).transpose()
    }

    fn decode_cost(&self) -> Cost {
        let Network { weight_count, multiply_adds, .. } = self.decoder.network;
        codec_cost(self.backend, weight_count, multiply_adds, self.precision)
    }

    fn decode(&self, streams: &mut [(&mut FrameStream, Frames)]) -> Result<Vec<Vec<f32>>> {
        let orders = streams.iter_mut().map(|(state, frames)| (&mut **state, frames.codes));
        self.decoder.decode(&mut orders.collect::<Vec<_>>())
    }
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

fn downsampler(weights: &Weights) -> Result<Vec<Causal>> {
    let mut layers = Vec::new();
    for (index, stride) in STRIDES.into_iter().enumerate() {
        let stage = weights.at("quantizer.downsample").at(index);
        layers.push(downsample(&stage.at(0), stride)?);
        layers.extend(convnext(&stage.at(1))?);
    }
    Ok(layers)
}

fn downsample(layer: &Weights, stride: usize) -> Result<Causal> {
    Ok(Causal::Downsample(Conv::plain(layer.backend, layer.layer("conv")?.fold_strided(stride)?)?, stride))
}
