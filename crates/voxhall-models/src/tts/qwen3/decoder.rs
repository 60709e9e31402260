//! The codec's decoder: from codes to samples, a frame at a time if need be.

use anyhow::Result;
use candle_core::Tensor;
use voxhall_nn::Precision;
use voxhall_nn::conv_stream::blocks::{DILATIONS, Descript, upsampler};
use voxhall_nn::conv_stream::{CodecDecoder, CodecInput, ConvGraph};
use voxhall_nn::layers::{Activation, Conv, Embedding, Fused, Snake};
use voxhall_nn::weights::{ConvWeights, Weights};

use super::config::{CODEBOOKS, DecoderConfig};

/// The most frames of one stream that the transformer takes at once.
const LONGEST_PASS: usize = 25;
/// The first codebook, and the rest, each have a projection of their own.
const GROUPS: [(&str, usize); 2] = [("rvq_first", 1), ("rvq_rest", CODEBOOKS - 1)];
const VOCODER: Descript = Descript { unit_layers: ["act1", "conv1", "act2", "conv2"], snake };

pub(super) fn load(weights: &Weights, config: &DecoderConfig, streams: usize) -> Result<CodecDecoder> {
    let backend = weights.backend;
    let transformer = weights.at("pre_transformer");
    let quantiser = weights.at("quantizer");
    let [first, rest] = GROUPS.map(|(name, _)| quantiser.at(name).layer("output_proj"));
    let projection =
        |name| Conv::with_precision(backend, weights.precision, transformer.layer(name)?, Fused::default());

    let mut graph = ConvGraph::causal(backend, weights.precision, 1);
    graph.push(Conv::plain(backend, ConvWeights::sum(&[first?, rest?])?)?, &[]);
    graph.push(Conv::plain(backend, weights.layer("pre_conv.conv")?)?, &[]);
    graph.push(projection("input_proj")?, &[]);
    graph.push_attention(&transformer, &config.shape, LONGEST_PASS, streams)?;
    graph.push(projection("output_proj")?, &[]);
    upsampler(&mut graph, &weights.at("upsample"), &config.upsampling_ratios)?;
    VOCODER.vocoder(&mut graph, &weights.at("decoder"), &config.upsample_rates, Activation::Identity)?;

    let codebooks = GROUPS.iter().flat_map(|&(name, count)| (0..count).map(move |index| (name, index)));
    let tables = codebooks.map(|(name, index)| {
        centroids(&quantiser.at(name).at("vq.layers").at(index).at("_codebook"), "embedding_sum")
    });
    let input = CodecInput::new(Embedding::new(backend, tables)?, &GROUPS.map(|(_, count)| count));
    CodecDecoder::new(input, graph, LONGEST_PASS, streams)
}

/// The bytes of state in a stream or a snapshot.
pub(super) fn state_bytes(config: &DecoderConfig, precision: Precision) -> usize {
    let history = 6 * DILATIONS.iter().sum::<usize>() * config.decoder_dim * size_of::<f32>();
    config.shape.ring_pages(LONGEST_PASS) * config.shape.kv_shape().page_bytes(precision) + history
}

/// A codebook is stored as the sum and the count of the vectors that each entry stood for in training.
pub(super) fn centroids(codebook: &Weights, sums: &str) -> Result<Tensor> {
    Ok(codebook
        .tensor(sums)?
        .broadcast_div(&codebook.tensor("cluster_usage")?.maximum(1e-5)?.unsqueeze(1)?)?)
}

/// Both parameters are stored as logarithms.
fn snake(weights: &Weights) -> Result<Snake> {
    Ok(Snake {
        frequency: weights.tensor("alpha")?.exp()?,
        depth: (weights.tensor("beta")?.exp()? + 1e-9)?.recip()?,
    })
}
