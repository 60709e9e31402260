//! S2's codec: a causal Descript codec, with windowed transformers on either side of its codes.

use anyhow::{Context, Result};
use candle_core::DType;
use voxhall_nn::Precision;
use voxhall_nn::conv_stream::blocks::{DILATIONS, Descript, upsampler};
use voxhall_nn::conv_stream::{CodecDecoder, CodecInput, ConvGraph};
use voxhall_nn::layers::{Activation, AngleQuantiser, Conv, Embedding, Fused, Snake};
use voxhall_nn::transformer::{Features, TransformerConfig};
use voxhall_nn::weights::{ConvWeights, Listing, Manifest, Weights};

use super::encoder::{Encoder, Quantiser};
use super::{ENCODINGS, FRAME, LONGEST_PASS, STRIDES, downsampler, list_resamplers};

/// The encoder's. The decoder has them backwards.
const RATES: [usize; 4] = [2, 4, 8, 8];
const TAPS: usize = 7;
const HEAD_WIDTH: usize = 64;
/// In rows, of which the encoder's transformer has four to a frame.
const ENCODER_WINDOW: usize = 512;
const WINDOW: usize = 128;
const ENCODER_TRANSFORMER: &str = "encoder.block.4.block.5";
const DESCRIPT: Descript =
    Descript { unit_layers: ["block.0", "block.1", "block.2", "block.3"], snake: Snake::load };
const FRAMES_PER_STEP: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Dac {
    /// Next to the samples, and at the start of the vocoder.
    pub encoder_width: usize,
    pub decoder_width: usize,
    /// Of the encoder's transformer, and of each of the quantiser's two.
    pub layers: [usize; 2],
    /// How many codes each has.
    pub codebooks: Vec<usize>,
    pub code_width: usize,
}

impl Dac {
    pub fn official() -> Self {
        let codebooks = [vec![4096], vec![1024; 9]].concat();
        Self { encoder_width: 64, decoder_width: 1536, layers: [4, 8], codebooks, code_width: 8 }
    }

    pub(super) fn of(listing: &Listing) -> Result<Self> {
        let codebook = |index| format!("{}.codebook.weight", level(index));
        let layers = |module| listing.count(|layer| format!("{module}.layers.{layer}.ffn_norm.weight"));
        let sizes = Self {
            encoder_width: listing.size("encoder.block.0.conv.bias", 0)?,
            decoder_width: listing.size("decoder.model.0.conv.bias", 0)?,
            layers: [ENCODER_TRANSFORMER, "quantizer.post_module"].map(layers),
            codebooks: (0..listing.count(codebook))
                .map(|index| listing.size(&codebook(index), 0))
                .collect::<Result<_>>()?,
            code_width: listing.size(&codebook(0), 1)?,
        };
        sizes
            .shapes()
            .iter()
            .try_for_each(TransformerConfig::check)
            .with_context(|| listing.place.clone())?;
        Ok(sizes)
    }

    fn latent(&self) -> usize {
        self.encoder_width << RATES.len()
    }

    fn shapes(&self) -> [TransformerConfig; 2] {
        let (width, [first, second]) = (self.latent(), self.layers);
        [(first, ENCODER_WINDOW), (second, WINDOW)].map(|(layers, window)| TransformerConfig {
            width,
            hidden: 3 * width,
            layers,
            heads: width / HEAD_WIDTH,
            key_heads: width / HEAD_WIDTH,
            head_dim: Some(HEAD_WIDTH),
            epsilon: 1e-5,
            rope_theta: 1e4,
            features: Features { has_layer_scales: true, window: Some(window), ..super::features() },
            rope_scales: Vec::new(),
        })
    }

    /// For a decoding, and for an encoding.
    pub(super) fn ring_bytes(&self, precision: Precision) -> (usize, usize) {
        let ring_bytes = |shape: &TransformerConfig, rows, precision| {
            shape.ring_pages(rows) * shape.kv_shape().page_bytes(precision)
        };
        let (shapes, rows) = (self.shapes(), FRAMES_PER_STEP * STRIDES.iter().product::<usize>());
        let encoding = shapes.iter().map(|shape| ring_bytes(shape, rows, Precision::F32)).sum();
        (ring_bytes(&shapes[1], LONGEST_PASS, precision), encoding)
    }

    pub(super) fn manifest(&self) -> Manifest {
        let (mut manifest, [outer, inner]) = (Manifest::new(DType::F32), self.shapes());
        let (list, mut width) = (&mut manifest, self.encoder_width);
        list_conv(list, "encoder.block.0", [width, 1, TAPS]);
        for (index, rate) in (1..).zip(RATES) {
            let block = format!("encoder.block.{index}.block");
            list_units(list, &block, 0, width);
            list.add(format!("{block}.3.alpha"), &[1, width, 1]);
            list_conv(list, &format!("{block}.4"), [2 * width, width, 2 * rate]);
            width *= 2;
        }
        outer.list(&format!("{ENCODER_TRANSFORMER}."), list);
        list.add("encoder.block.5.alpha", &[1, width, 1]);
        list_conv(list, "encoder.block.6", [width, width, 3]);

        list_resamplers(list, width);
        ["quantizer.pre_module.", "quantizer.post_module."]
            .iter()
            .for_each(|module| inner.list(module, list));
        for (codebook, &codes) in (0..).map(level).zip(&self.codebooks) {
            list.normed_biased(format!("{codebook}.in_proj"), &[self.code_width, width, 1], self.code_width);
            list.normed_biased(format!("{codebook}.out_proj"), &[width, self.code_width, 1], width);
            list.weight(format!("{codebook}.codebook"), &[codes, self.code_width]);
        }

        list_conv(list, "decoder.model.0", [self.decoder_width, width, TAPS]);
        width = self.decoder_width;
        for (index, rate) in (1..).zip(RATES.into_iter().rev()) {
            let block = format!("decoder.model.{index}.block");
            list.add(format!("{block}.0.alpha"), &[1, width, 1]);
            list.normed_biased(format!("{block}.1.conv"), &[width, width / 2, 2 * rate], width / 2);
            width /= 2;
            list_units(list, &block, 2, width);
        }
        list.add("decoder.model.5.alpha", &[1, width, 1]);
        list_conv(list, "decoder.model.6", [1, width, TAPS]);
        manifest
    }

    fn levels<'a>(&self, weights: &Weights<'a>) -> Vec<Weights<'a>> {
        (0..self.codebooks.len()).map(|codebook| weights.at(level(codebook))).collect()
    }

    pub(super) fn decoder(&self, weights: &Weights, streams: usize) -> Result<CodecDecoder> {
        let ([_, inner], levels) = (self.shapes(), self.levels(weights));
        let projections = levels.iter().map(|level| level.layer("out_proj")).collect::<Result<Vec<_>>>()?;

        let mut graph = ConvGraph::causal(weights.backend, weights.precision, 1);
        graph.push(Conv::plain(weights.backend, ConvWeights::sum(&projections)?)?, &[]);
        graph.push_attention(&weights.at("quantizer.post_module"), &inner, LONGEST_PASS, streams)?;
        upsampler(&mut graph, &weights.at("quantizer.upsample"), &STRIDES)?;
        let rates: Vec<_> = RATES.into_iter().rev().collect();
        DESCRIPT.vocoder(&mut graph, &weights.at("decoder.model"), &rates, Activation::Tanh)?;
        let table =
            Embedding::new(weights.backend, levels.iter().map(|level| level.tensor("codebook.weight")))?;
        CodecDecoder::new(CodecInput::new(table, &vec![1; levels.len()]), graph, LONGEST_PASS, streams)
    }

    pub(super) fn encoder(&self, exact: &Weights) -> Result<Encoder> {
        let ([outer, inner], levels, blocks) = (self.shapes(), self.levels(exact), exact.at("encoder.block"));
        let mut graph = ConvGraph::causal(exact.backend, exact.precision, FRAME);
        graph.conv(graph.last(), blocks.layer("0.conv")?, Fused::default(), &[])?;
        for (index, rate) in (1..).zip(RATES) {
            let block = blocks.at(index).at("block");
            (0..)
                .zip(DILATIONS)
                .try_for_each(|(unit, dilation)| DESCRIPT.unit(&mut graph, &block.at(unit), dilation))?;
            DESCRIPT.snake(&mut graph, &block.at(3))?;
            graph.push_downsample(block.layer("4.conv")?, Fused::default(), rate)?;
        }
        graph.push_attention(&exact.at(ENCODER_TRANSFORMER), &outer, FRAMES_PER_STEP, ENCODINGS)?;
        DESCRIPT.snake(&mut graph, &blocks.at(5))?;
        graph.conv(graph.last(), blocks.layer("6.conv")?, Fused::default(), &[])?;
        downsampler(&mut graph, exact)?;
        graph.push_attention(&exact.at("quantizer.pre_module"), &inner, FRAMES_PER_STEP, ENCODINGS)?;
        let quantiser = Quantiser::Residual(levels.iter().map(AngleQuantiser::load).collect::<Result<_>>()?);
        Ok(Encoder { graph, quantiser, step_frames: FRAMES_PER_STEP })
    }
}

fn level(codebook: usize) -> String {
    match codebook {
        0 => "quantizer.semantic_quantizer.quantizers.0".to_owned(),
        _ => format!("quantizer.quantizer.quantizers.{}", codebook - 1),
    }
}

fn list_conv(list: &mut Manifest, layer: &str, shape: [usize; 3]) {
    list.normed_biased(format!("{layer}.conv"), &shape, shape[0]);
}

fn list_units(list: &mut Manifest, block: &str, first: usize, width: usize) {
    for unit in (first..first + DILATIONS.len()).map(|index| format!("{block}.{index}.block")) {
        for (part, taps) in [(0, TAPS), (2, 1)] {
            list.add(format!("{unit}.{part}.alpha"), &[1, width, 1]);
            list_conv(list, &format!("{unit}.{}", part + 1), [width, width, taps]);
        }
    }
}
