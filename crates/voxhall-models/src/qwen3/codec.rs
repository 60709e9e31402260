//! The codec's decoder: from codes to samples, a frame at a time if need be.

use anyhow::Result;
use candle_core::{Device, Tensor};

use super::config::{BOOKS, DecoderConfig};
use crate::checkpoint::Weights;
use crate::nn::blocks::{DILATIONS, snake_unit, upsample, upsampler};
use crate::nn::decoder::{Ring, Windowed};
use crate::nn::{
    Causal, CausalChain, Codebooks, Conv, ConvWeights, Linear, Precision, RowFunction, Snake, Tails,
    read_back,
};

/// The most frames of one stream that the transformer takes at once.
pub(super) const LONGEST_PASS: usize = 25;
const FIRST_NARROW_BLOCK: usize = 3;

pub(super) struct Codec {
    /// The first book, and the rest, each with a projection of its own.
    codebooks: [Codebooks; 2],
    unquantise: Linear,
    smooth: CausalChain,
    enter: Linear,
    transformer: Windowed,
    leave: Linear,
    vocoder: CausalChain,
    /// Multiply-adds for each frame.
    pub frame_cost: usize,
    pub weight_count: usize,
}

pub(super) struct CodecStream {
    ring: Ring,
    smooth: Tails,
    vocoder: Tails,
}

/// A stream's state, apart from any slot.
#[derive(Clone, Default)]
pub(super) struct Snapshot {
    pages: Vec<Tensor>,
    pub position: usize,
    smooth: Tails,
    vocoder: Tails,
}

impl Codec {
    pub fn load(weights: &Weights, config: &DecoderConfig, streams: usize) -> Result<Self> {
        let weights = &weights.at_least(Precision::Bf16);
        let (backend, transformer) = (weights.backend, weights.at("pre_transformer"));
        let group = |name: &str, books: usize| {
            let layers = weights.at("quantizer").at(name).at("vq.layers");
            Codebooks::new(
                (0..books).map(|book| centroids(&layers.at(book).at("_codebook"), "embedding_sum")),
            )
        };
        let projection = |name: &str| weights.at("quantizer").at(name).tensor("output_proj.weight");
        let weight = Tensor::cat(&[projection("rvq_first")?, projection("rvq_rest")?], 1)?;
        let vocoder = CausalChain::new(
            [upsampler(&weights.at("upsample"), &config.upsampling_ratios)?, synthesiser(weights, config)?]
                .into_iter()
                .flatten()
                .collect(),
        );
        let (frame_cost, weight_count, _) = vocoder.cost(1);
        Ok(Self {
            codebooks: [group("rvq_first", 1)?, group("rvq_rest", BOOKS - 1)?],
            unquantise: Linear::new(
                backend,
                Precision::F32,
                ConvWeights { weight, bias: None, dilation: 1 },
            )?,
            smooth: CausalChain::new(vec![Causal::Conv(Conv::plain(
                backend,
                weights.layer("pre_conv.conv")?,
            )?)]),
            enter: Linear::new(backend, weights.precision, transformer.layer("input_proj")?)?,
            transformer: Windowed::load(&transformer, &config.shape, LONGEST_PASS, streams)?,
            leave: Linear::new(backend, weights.precision, transformer.layer("output_proj")?)?,
            vocoder,
            frame_cost: frame_cost + config.shape.weight_count(),
            weight_count: weight_count + config.shape.weight_count(),
        })
    }

    /// The bytes of state in a stream or a snapshot.
    pub fn state_bytes(config: &DecoderConfig, precision: Precision) -> usize {
        let tails = 6 * DILATIONS.iter().sum::<usize>() * config.decoder_dim * size_of::<f32>();
        Windowed::ring_bytes(&config.shape, LONGEST_PASS, precision) + tails
    }

    pub fn has_room(&self) -> bool {
        self.transformer.vacancies() > 0
    }

    pub fn open(&self) -> Result<CodecStream> {
        Ok(CodecStream {
            ring: self.transformer.open()?,
            smooth: Tails::default(),
            vocoder: Tails::default(),
        })
    }

    pub fn save(&self, stream: &CodecStream) -> Result<Snapshot> {
        let (smooth, vocoder) = (stream.smooth.clone(), stream.vocoder.clone());
        Ok(Snapshot {
            pages: self.transformer.pool.save(&stream.ring.pages)?,
            position: stream.ring.position,
            smooth,
            vocoder,
        })
    }

    pub fn restore(&self, snapshot: &Snapshot, stream: &mut CodecStream) -> Result<()> {
        (stream.ring.position, stream.smooth, stream.vocoder) =
            (snapshot.position, snapshot.smooth.clone(), snapshot.vocoder.clone());
        self.transformer.pool.restore(&snapshot.pages, &stream.ring.pages)
    }

    /// How many earlier frames the layers after the transformer can see.
    pub fn lookback(&self) -> usize {
        self.vocoder.lookback()
    }

    /// Takes in up to [`LONGEST_PASS`] frames that lie further back than [`lookback`](Self::lookback), at
    /// a hundredth of the cost of decoding them.
    pub fn skim(&self, stream: &mut CodecStream, codes: &[u32]) -> Result<()> {
        self.transform(&mut [(stream, codes)]).map(drop)
    }

    /// Decodes each stream's next frames.
    pub fn decode(&self, streams: &mut [(&mut CodecStream, &[u32])]) -> Result<Vec<Vec<f32>>> {
        let mut audio = vec![Vec::new(); streams.len()];
        let longest = streams.iter().map(|(_, codes)| codes.len()).max().unwrap_or(0);
        for pass in 0..longest.div_ceil(LONGEST_PASS * BOOKS) {
            let parts = streams.iter_mut().map(|(stream, codes)| {
                (&mut **stream, codes.chunks(LONGEST_PASS * BOOKS).nth(pass).unwrap_or_default())
            });
            let mut parts: Vec<_> = parts.collect();
            let latents = split_rows(&self.transform(&mut parts)?)?;
            let mut tails: Vec<_> =
                parts.iter_mut().map(|(stream, codes)| (&mut stream.vocoder, codes.len() / BOOKS)).collect();
            let frames = self.vocoder.run(&mut tails, latents)?;
            let samples: Vec<f32> = read_back(&Tensor::cat(&frames, 0)?.clamp(-1.0, 1.0)?)?;
            let mut frames = samples.chunks(samples.len() / frames.len());
            for (audio, (_, count)) in audio.iter_mut().zip(tails) {
                audio.extend(frames.by_ref().take(count).flatten());
            }
        }
        Ok(audio)
    }

    fn transform(&self, streams: &mut [(&mut CodecStream, &[u32])]) -> Result<Tensor> {
        let codes = streams.iter().flat_map(|(_, codes)| codes.iter().copied());
        let codes = Tensor::from_iter(codes, &Device::Cpu)?.reshape(((), BOOKS))?;
        let [first, rest] = &self.codebooks;
        let vectors = Tensor::cat(
            &[first.sum(&codes.narrow(1, 0, 1)?)?, rest.sum(&codes.narrow(1, 1, BOOKS - 1)?)?],
            1,
        )?;
        let mut tails: Vec<_> =
            streams.iter_mut().map(|(stream, codes)| (&mut stream.smooth, codes.len() / BOOKS)).collect();
        let frames = self.smooth.run(&mut tails, split_rows(&self.unquantise.forward(&vectors, None)?)?)?;

        let mut rings: Vec<_> =
            streams.iter_mut().map(|(stream, codes)| (&mut stream.ring, codes.len() / BOOKS)).collect();
        let x = self.transformer.forward(self.enter.forward(&Tensor::cat(&frames, 0)?, None)?, &mut rings)?;
        self.leave.forward(&x, None)
    }
}

/// A codebook is stored as the sum and the count of the vectors that each entry stood for in training.
pub(super) fn centroids(book: &Weights, sums: &str) -> Result<Tensor> {
    Ok(book.tensor(sums)?.broadcast_div(&book.tensor("cluster_usage")?.maximum(1e-5)?.unsqueeze(1)?)?)
}

fn split_rows(x: &Tensor) -> Result<Vec<Tensor>> {
    Ok(x.chunk(x.dim(0)?, 0)?)
}

/// Transposed convolutions, each followed by three residual units.
fn synthesiser(weights: &Weights, config: &DecoderConfig) -> Result<Vec<Causal>> {
    let (backend, weights) = (weights.backend, weights.at("decoder"));
    let conv = |at: Weights| anyhow::Ok(Causal::Conv(Conv::plain(backend, at.layer("conv")?)?));
    // Both parameters are stored as logarithms.
    let parameters = |at: &Weights| {
        Ok(Snake {
            frequency: at.tensor("alpha")?.exp()?,
            depth: (at.tensor("beta")?.exp()? + 1e-9)?.recip()?,
        })
    };
    let snake = |at: Weights| anyhow::Ok(Causal::Map(RowFunction::snake(backend, parameters(&at)?)));
    let mut layers = vec![conv(weights.at(0))?];
    for (index, &stride) in (1..).zip(&config.upsample_rates) {
        let block = weights.at(index).at("block");
        layers.extend((index == FIRST_NARROW_BLOCK).then_some(Causal::Regroup));
        layers.extend([snake(block.at(0))?, upsample(&block, "1.conv", stride)?]);
        for (unit, dilation) in (2..).zip(DILATIONS) {
            layers.extend(snake_unit(
                &block.at(unit),
                ["act1", "conv1", "act2", "conv2"],
                dilation,
                parameters,
            )?);
        }
    }
    let last = config.upsample_rates.len() + 1;
    layers.extend([snake(weights.at(last))?, conv(weights.at(last + 1))?]);
    Ok(layers)
}
