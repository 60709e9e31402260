//! From codes to audio, in any chunks, with the result of one pass over them all.

use anyhow::Result;
use candle_core::{Device, Tensor};

use super::{Config, FRAME_CODES, FRAME_ROWS, LEVELS, ResidualUnit};
use crate::checkpoint::Weights;
use crate::nn::{
    Activation, Codebooks, ConvGraph, ConvWeights, Depthwise, Fused, GraphState, Snake, read_back,
};
use crate::noise::Noise;

pub(crate) struct Decoder {
    codebooks: Codebooks,
    graph: ConvGraph,
    /// The rows of codes that must follow one before its audio is final.
    lookahead: usize,
}

pub(crate) struct Stream {
    state: GraphState,
    /// In samples.
    rendered: usize,
}

impl Decoder {
    pub fn load(weights: &Weights, config: &Config) -> Result<Self> {
        let (backend, model) = (weights.backend, weights.at("decoder.model"));
        let levels: Vec<_> =
            (0..LEVELS.len()).map(|level| weights.at("quantizer.quantizers").at(level)).collect();
        let projections = levels.iter().map(|level| level.layer("out_proj")).collect::<Result<Vec<_>>>()?;

        let (mut graph, [vectors]) = ConvGraph::new(backend);
        let mut x = graph.conv(vectors, ConvWeights::sum(&projections)?, Fused::default(), &[])?;
        x = graph.depthwise(x, Depthwise::new(backend, model.layer(0)?)?);
        x = graph.conv(x, model.layer(1)?, Fused::default(), &[])?;
        for (index, &rate) in (2..).zip(&config.decoder_rates) {
            let block = model.at(index).at("block");
            x = graph.depthwise(x, Depthwise::only(backend, Snake::load(&block.at(0))?)?);
            x = graph.upsample(x, block.layer(1)?, Fused::default(), rate, rate / 2)?;
            x = graph.add_noise(x, block.layer("2.linear")?)?;
            for ResidualUnit { filters, mix } in ResidualUnit::load_all(&block, 3)? {
                let filtered = graph.depthwise(x, filters);
                x = graph.packed(filtered, mix, &[x]);
            }
        }
        let last = config.decoder_rates.len() + 2;
        x = graph.depthwise(x, Depthwise::only(backend, Snake::load(&model.at(last))?)?);
        graph.conv(x, model.layer(last + 1)?, Fused { after: Activation::Tanh, ..Fused::default() }, &[])?;
        Ok(Self {
            codebooks: Codebooks::new(levels.iter().map(|level| level.tensor("codebook.weight")))?,
            lookahead: graph.cost_of_first(graph.rate()).1 - 1,
            graph,
        })
    }

    pub fn open(&self, noise: Noise) -> Result<Stream> {
        Ok(Stream { state: self.graph.start_open(noise)?, rendered: 0 })
    }

    /// The samples that [`decode`](Self::decode) could give, with this many frames in all.
    pub fn ready(&self, stream: &Stream, frames: usize, is_complete: bool) -> usize {
        let rows = (frames * FRAME_ROWS).saturating_sub(if is_complete { 0 } else { self.lookahead });
        rows * self.graph.rate() - stream.rendered
    }

    /// Gives a stream any frames that it has not had. `codes` are all of them so far.
    pub fn feed(&self, stream: &mut Stream, codes: &[u32], is_complete: bool) -> Result<()> {
        let frames = &codes.as_chunks::<FRAME_CODES>().0[stream.state.fed() / FRAME_ROWS..];
        if !frames.is_empty() {
            let vectors = |(level, slots): (usize, &[usize])| {
                let rows = frames.iter().flat_map(|frame| {
                    (0..FRAME_ROWS).map(|row| frame[slots[row * slots.len() / FRAME_ROWS]])
                });
                self.codebooks.lookup(level, &Tensor::from_iter(rows, &Device::Cpu)?)
            };
            let levels = LEVELS.into_iter().enumerate().map(vectors).collect::<Result<Vec<_>>>()?;
            stream.state.feed([Tensor::cat(&levels, 1)?])?;
        }
        if is_complete {
            stream.state.close();
        }
        Ok(())
    }

    /// The next so many samples of each stream.
    pub fn decode(&self, streams: &mut [(&mut Stream, usize)]) -> Result<Vec<Vec<f32>>> {
        let orders = streams.iter_mut().map(|(stream, samples)| {
            stream.rendered += *samples;
            (&mut stream.state, stream.rendered)
        });
        let chunks = self.graph.run(&mut orders.collect::<Vec<_>>())?;
        chunks.iter().map(|chunk| chunk.as_ref().map_or(Ok(Vec::new()), read_back)).collect()
    }

    /// The multiply-adds for each sample, and the number of weights.
    pub fn cost(&self) -> (usize, usize) {
        let [one, two] = [1, 2].map(|rows| self.graph.cost_of_first(rows * self.graph.rate()).0);
        ((two - one) / self.graph.rate(), self.graph.weight_count())
    }
}
