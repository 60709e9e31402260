//! The description of a streamed network: its layers, and the signals that join them.

use anyhow::{Context, Result};

use crate::kv::{KvPool, PAGE};
use crate::layers::{Conv, Depthwise, Fused, RowFunction};
use crate::transformer::{Transformer, TransformerConfig};
use crate::weights::{ConvWeights, Weights};
use crate::{Backend, Precision};

/// An input, or the output of a layer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Signal(pub(super) usize);

/// Step `n` of a layer reads its input from row `n - padding`, and gives `stride` rows from row
/// `n * stride - trim`.
pub(super) struct Layer {
    pub body: Body,
    pub input: Signal,
    pub residuals: Vec<Signal>,
    pub padding: usize,
    pub stride: usize,
    pub trim: usize,
    /// Projects a stream's condition, such as its speaker, onto this layer's bias.
    pub conditioning: Option<Conv>,
}

pub(super) enum Body {
    Conv(Conv),
    /// Each row of its result is multiplied by a normal random number, drawn from the source with this index.
    Noisy(Conv, u64),
    Depthwise(Depthwise),
    // The rest are only for causal graphs.
    Map(RowFunction),
    /// Puts so many rows side by side. Only a stream's last frame may be of a length that this does not divide.
    Fold(usize),
    Attention(Attention),
}

/// A transformer that sees only its last few positions, so that a stream goes around a ring of pages.
pub(super) struct Attention {
    pub transformer: Transformer,
    pub pool: KvPool,
    pub ring_pages: usize,
    weight_count: usize,
}

/// The first signals are the inputs, each layer adds one, and the last is the output.
pub struct ConvGraph {
    pub(crate) backend: Backend,
    pub(super) precision: Precision,
    /// Otherwise its filters are centred.
    pub(super) is_causal: bool,
    pub(super) inputs: usize,
    pub(super) layers: Vec<Layer>,
    /// For each signal: its rows for each frame.
    pub(super) rates: Vec<usize>,
    /// For each signal: the layers that read it, in order, and how far back each looks.
    pub(super) readers: Vec<Vec<(usize, usize)>>,
    /// The first layer that takes only a few frames at a time.
    pub(super) regrouped: Option<usize>,
}

impl Body {
    /// How many rows its taps reach across.
    pub fn span(&self) -> usize {
        match self {
            Self::Conv(conv) | Self::Noisy(conv, _) => conv.spec.span(),
            Self::Depthwise(filters) => filters.span(),
            _ => 0,
        }
    }

    /// The multiply-adds for a row, which is also the number of weights.
    pub fn row_cost(&self) -> usize {
        match self {
            Self::Conv(conv) | Self::Noisy(conv, _) => conv.row_cost(),
            Self::Depthwise(filters) => filters.row_cost(),
            Self::Attention(attention) => attention.weight_count,
            Self::Map(_) | Self::Fold(_) => 0,
        }
    }
}

impl TransformerConfig {
    /// The pages that a stream goes around, if it brings up to `rows` at once.
    pub fn ring_pages(&self, rows: usize) -> usize {
        self.features.window.map_or(0, |window| (window + rows - 1).div_ceil(PAGE))
    }
}

impl ConvGraph {
    /// A graph of centred filters, in which a frame is one row of each input.
    pub fn centred<const INPUTS: usize>(backend: Backend, precision: Precision) -> (Self, [Signal; INPUTS]) {
        let graph = Self {
            backend,
            precision,
            is_causal: false,
            inputs: INPUTS,
            layers: Vec::new(),
            rates: vec![1; INPUTS],
            readers: vec![Vec::new(); INPUTS],
            regrouped: None,
        };
        (graph, std::array::from_fn(Signal))
    }

    /// A graph that never looks ahead, with one input that has so many rows for each frame.
    pub fn causal(backend: Backend, precision: Precision, rows: usize) -> Self {
        Self { is_causal: true, rates: vec![rows], ..Self::centred::<1>(backend, precision).0 }
    }

    /// The signal that was added last.
    pub fn last(&self) -> Signal {
        Signal(self.rates.len() - 1)
    }

    /// Adds a convolution, which keeps the length.
    pub fn conv(
        &mut self,
        input: Signal,
        weights: ConvWeights,
        fused: Fused,
        residuals: &[Signal],
    ) -> Result<Signal> {
        Ok(self.add(Body::Conv(self.pack(weights, fused)?), input, residuals))
    }

    /// Adds a convolution that is packed already. Like all that follow, it reads the last signal.
    pub fn push(&mut self, conv: Conv, residuals: &[Signal]) -> Signal {
        self.add(Body::Conv(conv), self.last(), residuals)
    }

    pub fn push_depthwise(&mut self, filters: Depthwise) -> Signal {
        self.add(Body::Depthwise(filters), self.last(), &[])
    }

    pub fn push_map(&mut self, function: RowFunction) -> Signal {
        self.add(Body::Map(function), self.last(), &[])
    }

    /// Adds to each row its own convolution, multiplied by a random number.
    pub fn push_noise(&mut self, weights: ConvWeights) -> Result<Signal> {
        let source = self.layers.iter().filter(|layer| matches!(layer.body, Body::Noisy(..))).count();
        let body = Body::Noisy(self.pack(weights, Fused::default())?, source as u64);
        Ok(self.add(body, self.last(), &[self.last()]))
    }

    /// Adds a strided convolution, in full precision.
    pub fn push_downsample(&mut self, weights: ConvWeights, fused: Fused, stride: usize) -> Result<Signal> {
        self.add(Body::Fold(stride), self.last(), &[]);
        Ok(self.push(Conv::new(self.backend, weights.fold_strided(stride)?, fused)?, &[]))
    }

    /// Adds a convolution made by [`ConvWeights::unfold_transposed`], which multiplies the length by `stride`. The
    /// first `trim` rows of its full result are dropped.
    pub fn push_upsample(&mut self, conv: Conv, stride: usize, trim: usize) -> Signal {
        let padding = conv.spec.span();
        let body = Body::Conv(conv);
        self.add_layer(Layer {
            body,
            input: self.last(),
            residuals: Vec::new(),
            padding,
            stride,
            trim,
            conditioning: None,
        })
    }

    /// Adds a transformer with a window, for so many streams that each bring up to `frames` at once.
    pub fn push_attention(
        &mut self,
        weights: &Weights,
        config: &TransformerConfig,
        frames: usize,
        streams: usize,
    ) -> Result<Signal> {
        config.features.window.context("the transformer has no window")?;
        let ring_pages = config.ring_pages(frames * self.rate());
        let attention = Attention {
            transformer: Transformer::load(weights, config)?,
            pool: KvPool::new(weights.backend, config.kv_shape(), weights.precision, streams * ring_pages)?,
            ring_pages,
            weight_count: config.weight_count(),
        };
        Ok(self.add(Body::Attention(attention), self.last(), &[]))
    }

    /// From here on a frame outweighs the weights, so only a few go through at a time and stay in cache. No later
    /// layer may read an earlier signal than the last.
    pub fn regroup(&mut self) {
        self.regrouped = Some(self.layers.len());
    }

    /// Makes the layer behind `signal` add a projection of each stream's condition to its bias.
    pub fn condition(&mut self, signal: Signal, projection: ConvWeights) -> Result<()> {
        self.layers[signal.0 - self.inputs].conditioning = Some(Conv::plain(self.backend, projection)?);
        Ok(())
    }

    /// See [`Conv::for_vocoder`].
    pub fn pack(&self, weights: ConvWeights, fused: Fused) -> Result<Conv> {
        Conv::for_vocoder(self.backend, self.precision, weights, fused)
    }

    fn add(&mut self, body: Body, input: Signal, residuals: &[Signal]) -> Signal {
        let padding = if self.is_causal { body.span() } else { body.span() / 2 };
        self.add_layer(Layer {
            body,
            input,
            residuals: residuals.to_vec(),
            padding,
            stride: 1,
            trim: 0,
            conditioning: None,
        })
    }

    fn add_layer(&mut self, layer: Layer) -> Signal {
        let index = self.layers.len();
        self.readers[layer.input.0].push((index, layer.padding));
        layer.residuals.iter().for_each(|residual| self.readers[residual.0].push((index, 0)));
        self.rates.push(match layer.body {
            Body::Fold(rows) => self.rates[layer.input.0].div_ceil(rows),
            _ => self.rates[layer.input.0] * layer.stride,
        });
        self.readers.push(Vec::new());
        self.layers.push(layer);
        self.last()
    }

    /// Output rows for each frame.
    pub fn rate(&self) -> usize {
        self.rates[self.last().0]
    }

    pub fn weight_count(&self) -> usize {
        self.layers.iter().map(|layer| layer.body.row_cost()).sum()
    }

    /// For each frame.
    pub fn multiply_adds(&self) -> usize {
        self.layers.iter().map(|layer| self.rates[layer.input.0] * layer.body.row_cost()).sum()
    }

    /// How many more streams there is room for.
    pub fn vacancies(&self) -> usize {
        let room =
            self.transformers().map(|(_, attention)| attention.pool.free_pages() / attention.ring_pages);
        room.fold(usize::MAX, usize::min)
    }

    /// Each with the index of its layer.
    pub(super) fn transformers(&self) -> impl Iterator<Item = (usize, &Attention)> {
        self.layers.iter().enumerate().filter_map(|(index, layer)| match &layer.body {
            Body::Attention(attention) => Some((index, attention)),
            _ => None,
        })
    }

    /// The first of the layers that follow every transformer.
    pub(super) fn vocoder_start(&self) -> usize {
        self.transformers().last().map_or(0, |(index, _)| index + 1)
    }

    /// At least as many earlier frames as those layers can see.
    pub(super) fn lookback(&self) -> usize {
        let vocoder = self.layers[self.vocoder_start()..].iter().rev();
        vocoder.fold(0, |rows, layer| rows.div_ceil(layer.stride) + layer.body.span())
    }
}
