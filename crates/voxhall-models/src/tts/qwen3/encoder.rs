//! The codec's encoder, which is Mimi's: from samples to codes, a few seconds at a time.

use anyhow::Result;
use candle_core::{Device, Tensor};
use voxhall_nn::conv_stream::{ConvGraph, GraphState};
use voxhall_nn::kv::{BlockTable, KvPool, KvShape, PAGE, Positions};
use voxhall_nn::layers::{Activation, Conv, Fused};
use voxhall_nn::transformer::Transformer;
use voxhall_nn::weights::{ConvWeights, Weights};
use voxhall_nn::{Backend, Noise, Precision, read_back};

use super::config::{CODEBOOKS, EncoderConfig};
use super::decoder::centroids;

const FRAMES_PER_STEP: usize = 40;
/// The transformer runs at this many times the frame rate.
const ROWS_PER_FRAME: usize = 2;
const DOWNSAMPLE_TAPS: usize = 2 * ROWS_PER_FRAME;

pub(super) struct Encoder {
    frame: usize,
    backend: Backend,
    analyser: ConvGraph,
    kv_shape: KvShape,
    transformer: Transformer,
    /// Takes all of a frame's taps side by side.
    downsample: Conv,
    /// For the first codebook, and for the rest.
    quantisers: [Quantiser; 2],
}

struct Quantiser {
    projection: Conv,
    /// Each codebook's vectors, and a layer whose highest output is at the nearest of them.
    codebooks: Vec<(Tensor, Conv)>,
}

/// A clip that is partly encoded.
pub(super) struct Encoding {
    clip: Vec<f32>,
    analyser: GraphState,
    /// It is large, so a clip that is only waiting has none.
    cache: Option<(KvPool, BlockTable)>,
    /// The transformer's last rows, which the next frame overlaps.
    overlap: Option<Tensor>,
    codes: Vec<u32>,
}

impl Encoder {
    pub fn load(weights: &Weights, config: &EncoderConfig) -> Result<Self> {
        let weights = &weights.at_least(Precision::F32);
        let (backend, layers) = (weights.backend, weights.at("encoder.layers"));
        let after_elu = Fused::before(Activation::Elu);
        let frame = ROWS_PER_FRAME * config.upsampling_ratios.iter().product::<usize>();
        let mut analyser = ConvGraph::causal(backend, Precision::F32, frame);
        let mut x = analyser.conv(analyser.last(), layers.layer("0.conv")?, Fused::default(), &[])?;
        for (stage, &stride) in config.upsampling_ratios.iter().rev().enumerate() {
            let block = layers.at(3 * stage + 1).at("block");
            let hidden = analyser.conv(x, block.layer("1.conv")?, after_elu, &[])?;
            analyser.conv(hidden, block.layer("3.conv")?, after_elu, &[x])?;
            x = analyser.push_downsample(layers.at(3 * stage + 3).layer("conv")?, after_elu, stride)?;
        }
        analyser.conv(x, layers.at(3 * config.upsampling_ratios.len() + 2).layer("conv")?, after_elu, &[])?;
        let quantiser = |name: &str, codebooks| Quantiser::load(&weights.at("quantizer").at(name), codebooks);
        Ok(Self {
            frame,
            backend,
            analyser,
            kv_shape: config.shape.kv_shape(),
            transformer: Transformer::load(&weights.at("encoder_transformer"), &config.shape)?,
            downsample: Conv::plain(
                backend,
                weights.layer("downsample.conv")?.fold_strided(DOWNSAMPLE_TAPS)?,
            )?,
            quantisers: [
                quantiser("semantic_residual_vector_quantizer", 1)?,
                quantiser("acoustic_residual_vector_quantizer", CODEBOOKS - 1)?,
            ],
        })
    }

    fn frames(&self, clip: &[f32]) -> usize {
        clip.len().div_ceil(self.frame)
    }

    /// Encodes some more of the clip, and gives all its codes if that was the last of it.
    fn encode(&self, state: &mut Encoding) -> Result<Option<Vec<u32>>> {
        let clip = &state.clip;
        let done = state.codes.len() / CODEBOOKS;
        let piece = &clip[done * self.frame..clip.len().min((done + FRAMES_PER_STEP) * self.frame)];
        state.analyser.feed([Tensor::from_slice(piece, (piece.len(), 1), &Device::Cpu)?]);
        let x = Tensor::cat(&self.analyser.run_frames(&mut [&mut state.analyser])?.concat(), 0)?;
        let (pool, table) = match &mut state.cache {
            Some(cache) => cache,
            none => {
                let pages = (ROWS_PER_FRAME * self.frames(clip)).div_ceil(PAGE);
                let pool = KvPool::new(self.backend, self.kv_shape, Precision::F32, pages)?;
                let table = pool.lease(pages)?;
                none.insert((pool, table))
            }
        };
        let first = ROWS_PER_FRAME * done;
        let rows = x.dim(0)?;
        let x = self.transformer.forward(x, &Positions::new([(&table[..], first..first + rows)]), pool)?;

        // This layer pads by repeating its first and last rows.
        let before =
            state.overlap.take().map_or_else(|| x.narrow(0, 0, 1)?.repeat((ROWS_PER_FRAME, 1)), Ok)?;
        let x = Tensor::cat(&[before, x], 0)?;
        state.overlap = Some(x.narrow(0, rows, ROWS_PER_FRAME)?);
        let taps = |frame: usize| {
            (0..DOWNSAMPLE_TAPS).map(move |tap| (ROWS_PER_FRAME * frame + tap).min(rows + 1) as u32)
        };
        let taps = Tensor::from_iter((0..self.frames(piece)).flat_map(taps), &Device::Cpu)?;
        let x =
            self.downsample.forward(&x.index_select(&taps, 0)?.reshape((self.frames(piece), ()))?, None)?;

        let [first, rest] = &self.quantisers;
        state
            .codes
            .extend(read_back::<u32>(&Tensor::stack(&[first.encode(&x)?, rest.encode(&x)?].concat(), 1)?)?);
        Ok((state.codes.len() == self.frames(clip) * CODEBOOKS).then(|| std::mem::take(&mut state.codes)))
    }
}

impl crate::codec::Encoder for Encoder {
    type State = Encoding;

    fn start(&self, clip: Vec<f32>) -> Result<Encoding> {
        let analyser = self.analyser.start_open(Noise::new(0))?;
        Ok(Encoding { clip, analyser, cache: None, overlap: None, codes: Vec::new() })
    }

    fn step(&self, states: &mut [&mut Encoding]) -> Result<Vec<Option<Vec<u32>>>> {
        states.iter_mut().map(|state| self.encode(state)).collect()
    }
}

impl Quantiser {
    fn load(weights: &Weights, codebooks: usize) -> Result<Self> {
        let codebook = |index| {
            let vectors = centroids(&weights.at("layers").at(index).at("codebook"), "embed_sum")?;
            let bias = Some((vectors.sqr()?.sum(1)? * -0.5)?);
            let nearness = Conv::plain(
                weights.backend,
                ConvWeights { weight: vectors.unsqueeze(2)?, bias, dilation: 1 },
            )?;
            Ok((vectors, nearness))
        };
        let projection = Conv::plain(weights.backend, weights.layer("input_proj")?)?;
        Ok(Self { projection, codebooks: (0..codebooks).map(codebook).collect::<Result<_>>()? })
    }

    /// Each codebook encodes what those before it missed.
    fn encode(&self, x: &Tensor) -> Result<Vec<Tensor>> {
        let mut missed = self.projection.forward(x, None)?;
        let encode = |(vectors, nearness): &(Tensor, Conv)| {
            let codes = nearness.forward(&missed, None)?.argmax(1)?;
            missed = (&missed - vectors.index_select(&codes, 0)?)?;
            Ok(codes)
        };
        self.codebooks.iter().map(encode).collect()
    }
}
