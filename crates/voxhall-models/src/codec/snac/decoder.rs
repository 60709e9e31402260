//! From codes to audio.

use anyhow::Result;
use voxhall_nn::conv_stream::{CodecDecoder, CodecInput, ConvGraph};
use voxhall_nn::layers::{Activation, Depthwise, Embedding, Fused, Snake};
use voxhall_nn::weights::{ConvWeights, Weights};

use super::{Config, FRAME_ROWS, LEVELS, ResidualUnit};

pub(crate) fn load_decoder(weights: &Weights, config: &Config, streams: usize) -> Result<CodecDecoder> {
    let backend = weights.backend;
    let model = weights.at("decoder.model");
    let levels: Vec<_> =
        (0..LEVELS.len()).map(|level| weights.at("quantizer.quantizers").at(level)).collect();
    let projections = levels.iter().map(|level| level.layer("out_proj")).collect::<Result<Vec<_>>>()?;

    let (mut graph, [vectors]) = ConvGraph::centred(backend, weights.precision);
    graph.conv(vectors, ConvWeights::sum(&projections)?, Fused::default(), &[])?;
    let filtered = graph.push_depthwise(Depthwise::new(backend, model.layer(0)?)?);
    graph.conv(filtered, model.layer(1)?, Fused::default(), &[])?;
    for (index, &rate) in (2..).zip(&config.decoder_rates) {
        let block = model.at(index).at("block");
        graph.push_depthwise(Depthwise::only(backend, Snake::load(&block.at(0))?)?);
        graph.push_upsample(
            graph.pack(block.layer(1)?.unfold_transposed(rate)?, Fused::default())?,
            rate,
            rate / 2,
        );
        let mut x = graph.push_noise(block.layer("2.linear")?)?;
        for ResidualUnit { filters, mix } in ResidualUnit::load_all(&block, 3)? {
            graph.push_depthwise(filters);
            x = graph.push(mix, &[x]);
        }
    }
    let last = config.decoder_rates.len() + 2;
    let x = graph.push_depthwise(Depthwise::only(backend, Snake::load(&model.at(last))?)?);
    graph.conv(x, model.layer(last + 1)?, Fused::after(Activation::Tanh), &[])?;

    let table = Embedding::new(backend, levels.iter().map(|level| level.tensor("codebook.weight")))?;
    let layout = (0..FRAME_ROWS).flat_map(|row| LEVELS.map(|slots| slots[row * slots.len() / FRAME_ROWS]));
    let input = CodecInput { layout: layout.collect(), ..CodecInput::new(table, &[1; LEVELS.len()]) };
    CodecDecoder::new(input, graph, usize::MAX, streams)
}
