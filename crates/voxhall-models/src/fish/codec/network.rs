//! Causal convolutions and windowed attention, one after another, for a batch of streams.

use anyhow::Result;
use candle_core::Tensor;

use crate::checkpoint::Weights;
use crate::nn::decoder::{Ring, Shape, Windowed};
use crate::nn::{Causal, CausalChain, Tails};

pub(super) struct Network {
    stages: Vec<Stage>,
    /// For each frame.
    pub multiply_adds: usize,
    pub weight_count: usize,
    /// The rows of a frame, after the stages so far.
    rows: usize,
}

enum Stage {
    Layers(CausalChain),
    Attention(Windowed),
}

/// A stream's place in each stage.
pub(crate) struct State(Vec<Place>);

enum Place {
    Layers(Tails),
    Attention(Ring),
}

impl Network {
    /// `rows` of its input make a frame.
    pub fn new(rows: usize) -> Self {
        Self { stages: Vec::new(), multiply_adds: 0, weight_count: 0, rows }
    }

    pub fn add_layers(&mut self, layers: Vec<Causal>) {
        let chain = CausalChain::new(layers);
        let (multiply_adds, weights, rows) = chain.cost(self.rows);
        self.add(Stage::Layers(chain), multiply_adds, weights);
        self.rows = rows;
    }

    /// A stream may bring up to `frames` at once.
    pub fn add_attention(
        &mut self,
        weights: &Weights,
        shape: &Shape,
        frames: usize,
        streams: usize,
    ) -> Result<()> {
        let stage = Stage::Attention(Windowed::load(weights, shape, frames * self.rows, streams)?);
        self.add(stage, self.rows * shape.weight_count(), shape.weight_count());
        Ok(())
    }

    fn add(&mut self, stage: Stage, multiply_adds: usize, weights: usize) {
        self.stages.push(stage);
        self.multiply_adds += multiply_adds;
        self.weight_count += weights;
    }

    /// How many more streams there is room for.
    pub fn vacancies(&self) -> usize {
        let room = |stage: &Stage| match stage {
            Stage::Layers(_) => usize::MAX,
            Stage::Attention(decoder) => decoder.vacancies(),
        };
        self.stages.iter().map(room).fold(usize::MAX, usize::min)
    }

    pub fn open(&self) -> Result<State> {
        let open = |stage: &Stage| match stage {
            Stage::Layers(_) => Ok(Place::Layers(Tails::default())),
            Stage::Attention(decoder) => decoder.open().map(Place::Attention),
        };
        self.stages.iter().map(open).collect::<Result<_>>().map(State)
    }

    /// `pieces` are the streams' next inputs, one stream after another, and each says how many are its own.
    pub fn run(&self, streams: &mut [(&mut State, usize)], mut pieces: Vec<Tensor>) -> Result<Vec<Tensor>> {
        for (index, stage) in self.stages.iter().enumerate() {
            let (mut tails, mut rings, mut lengths) =
                (Vec::new(), Vec::new(), pieces.iter().map(|x| x.dims()[0]));
            for (State(places), count) in streams.iter_mut() {
                match &mut places[index] {
                    Place::Layers(own) => tails.push((own, *count)),
                    Place::Attention(own) => rings.push((own, lengths.by_ref().take(*count).sum())),
                }
            }
            pieces = match stage {
                Stage::Layers(chain) => chain.run(&mut tails, pieces)?,
                Stage::Attention(decoder) => {
                    let (x, mut end) = (decoder.forward(Tensor::cat(&pieces, 0)?, &mut rings)?, 0);
                    let part = |piece: &Tensor| {
                        end += piece.dim(0)?;
                        x.narrow(0, end - piece.dim(0)?, piece.dim(0)?)
                    };
                    pieces.iter().map(part).collect::<Result<_, _>>()?
                }
            };
        }
        Ok(pieces)
    }
}
