//! The flow and the HiFi-GAN vocoder, as two streaming graphs from latents to samples.
//!
//! The first graph has most of the weights and few rows, so it is batched across streams and the weights
//! are read once. The second has few weights and many rows, so each stream runs it alone, in slices that
//! stay in cache.

use anyhow::{Context, Result, ensure};
use candle_core::Tensor;
use rayon::prelude::*;
use voxhall_nn::conv_stream::{ConvGraph, GraphState, Signal};
use voxhall_nn::layers::{Activation, Fused};
use voxhall_nn::read_back;

use super::source::Source;

/// Each coupling layer is followed by a flip of the channels, and inference undoes them last to first.
const COUPLINGS: [usize; 4] = [6, 4, 2, 0];
const LEAKY: Activation = Activation::LeakyRelu(0.1);
const SLICE_SAMPLES: usize = 4096;
/// With this many frames to itself, a thread does better to read all the weights than to meet the other
/// threads at every layer.
const FRAMES_PER_THREAD: usize = 24;

pub(super) struct Decoder {
    front: ConvGraph,
    back: ConvGraph,
}

pub(super) struct DecoderState {
    front: GraphState,
    back: GraphState,
    /// Samples given so far.
    pub position: usize,
}

impl Decoder {
    pub fn load(source: &Source) -> Result<Self> {
        let stages = source.count("dec.ups", "");
        let blocks =
            source.count("dec.resblocks", ".convs.0").max(source.count("dec.resblocks", ".convs1.0"));
        ensure!(stages > 0 && blocks > 0 && blocks.is_multiple_of(stages), "its vocoder is not HiFi-GAN");
        let blocks_per_stage = blocks / stages;

        let (mut front, mut halves) = ConvGraph::centred::<2>(source.backend, source.precision);
        for (order, index) in COUPLINGS.into_iter().enumerate() {
            uncouple(&mut front, source, index, &mut halves, order % 2 == 0)?;
        }
        join_halves(&mut front, source, halves)?;
        upsampling_stage(&mut front, source, 0, blocks_per_stage)?;

        let (mut back, [mut x]) = ConvGraph::centred(source.backend, source.precision);
        for stage in 1..stages {
            x = upsampling_stage(&mut back, source, stage, blocks_per_stage)?;
        }
        let last = source.weights("dec.conv_post")?.scale_input(1.0 / blocks_per_stage as f64)?;
        ensure!(last.outputs()? == 1, "its vocoder does not give one channel");
        back.conv(
            x,
            last,
            Fused { before: Activation::LeakyRelu(0.01), after: Activation::Tanh, gated: false },
            &[],
        )?;
        Ok(Self { front, back })
    }

    /// Samples for each latent frame.
    pub fn hop(&self) -> usize {
        self.front.rate() * self.back.rate()
    }

    /// The weights that a batch reads once.
    pub fn shared_weights(&self) -> usize {
        self.front.weight_count()
    }

    /// The multiply-adds behind a stream's first `frames`, lookahead included.
    pub fn cost_of_first(&self, frames: usize) -> usize {
        let (back_cost, rows) = self.back.cost_of_first(frames * self.hop());
        back_cost + self.front.cost_of_first(rows).0
    }

    pub fn start(&self, frames: usize, speaker: Option<&Tensor>) -> Result<DecoderState> {
        let back = self.back.start(frames * self.front.rate(), None)?;
        Ok(DecoderState { front: self.front.start(frames, speaker)?, back, position: 0 })
    }

    /// Gives the stream the latent frames that its next `samples` depend on.
    pub fn feed(
        &self,
        state: &mut DecoderState,
        samples: usize,
        latents: impl FnOnce(std::ops::Range<usize>) -> Result<[Tensor; 2]>,
    ) -> Result<()> {
        let frames = state.front.fed()..self.front.input_needed(&state.front, self.front_end(state, samples));
        if !frames.is_empty() {
            state.front.feed(latents(frames)?);
        }
        Ok(())
    }

    pub fn run(&self, streams: &mut [(&mut DecoderState, usize)]) -> Result<Vec<Vec<f32>>> {
        let frames = streams.iter().map(|(_, samples)| samples / self.hop()).sum::<usize>();
        let groups = (frames / FRAMES_PER_THREAD).clamp(1, rayon::current_num_threads());
        let audio =
            streams.par_chunks_mut(streams.len().div_ceil(groups).max(1)).map(|group| self.run_group(group));
        Ok(audio.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    fn run_group(&self, streams: &mut [(&mut DecoderState, usize)]) -> Result<Vec<Vec<f32>>> {
        let fronts = streams.iter_mut().map(|(state, samples)| {
            let end = self.front_end(state, *samples);
            (&mut state.front, end)
        });
        let features = self.front.run(&mut fronts.collect::<Vec<_>>())?;
        let finish = |((state, samples), features): (&mut (&mut DecoderState, usize), Option<Tensor>)| {
            state.back.feed(features);
            let mut audio = Vec::with_capacity(*samples);
            while audio.len() < *samples {
                let end = state.position + SLICE_SAMPLES.min(*samples - audio.len());
                let slice = self.back.run(&mut [(&mut state.back, end)])?.pop().flatten();
                audio.extend(read_back::<f32>(&slice.context("asked for audio past the end")?)?);
                state.position = end;
            }
            Ok(audio)
        };
        streams.par_iter_mut().zip(features).map(finish).collect()
    }

    fn front_end(&self, state: &DecoderState, samples: usize) -> usize {
        self.back.input_needed(&state.back, state.position + samples)
    }
}

/// Adds the inverse of one coupling layer, which shifts one half of the channels by a WaveNet of the
/// other. No data is ever flipped: when `is_flipped`, the halves swap roles and the weights are reversed.
fn uncouple(
    graph: &mut ConvGraph,
    source: &Source,
    index: usize,
    halves: &mut [Signal; 2],
    is_flipped: bool,
) -> Result<()> {
    let name = format!("flow.flows.{index}");
    let (mut pre, mut post) =
        (source.weights(&format!("{name}.pre"))?, source.weights(&format!("{name}.post"))?);
    if is_flipped {
        (pre, post) = (pre.flip_inputs()?, post.flip_outputs()?);
    }
    let (kept, shifted) = (usize::from(is_flipped), usize::from(!is_flipped));
    let (width, layers) = (pre.outputs()?, source.count(&format!("{name}.enc.in_layers"), ""));
    let speaker = source.optional_weights(&format!("{name}.enc.cond_layer"))?;
    let gate = Fused { after: Activation::Tanh, gated: true, ..Fused::default() };

    post = post.scale_output(-1.0)?;
    let mut hidden = graph.conv(halves[kept], pre, Fused::default(), &[])?;
    for layer in 0..layers {
        let gated =
            graph.conv(hidden, source.weights(&format!("{name}.enc.in_layers.{layer}"))?, gate, &[])?;
        if let Some(speaker) = &speaker {
            graph.condition(gated, speaker.narrow_outputs(2 * width * layer, 2 * width)?)?;
        }
        let mut skip = source.weights(&format!("{name}.enc.res_skip_layers.{layer}"))?;
        if layer + 1 < layers {
            hidden = graph.conv(gated, skip.narrow_outputs(0, width)?, Fused::default(), &[hidden])?;
            skip = skip.narrow_outputs(width, width)?;
        }
        // `post` is linear, so each skip goes through it straight to the result, at half the width.
        halves[shifted] = graph.conv(gated, skip.then(&post)?, Fused::default(), &[halves[shifted]])?;
        post = post.without_bias();
    }
    Ok(())
}

/// Adds the vocoder's first layer, as a sum over the two halves of its input.
fn join_halves(graph: &mut ConvGraph, source: &Source, halves: [Signal; 2]) -> Result<Signal> {
    let weights = source.weights("dec.conv_pre")?;
    let half = weights.weight.dim(1)? / 2;
    let first =
        graph.conv(halves[0], weights.narrow_inputs(0, half)?.without_bias(), Fused::default(), &[])?;
    let sum = graph.conv(halves[1], weights.narrow_inputs(half, half)?, Fused::default(), &[first])?;
    if let Some(speaker) = source.optional_weights("dec.cond")? {
        graph.condition(sum, speaker)?;
    }
    Ok(sum)
}

/// Adds an upsampling and its parallel residual blocks. The result is their sum: the division that makes
/// it a mean passes through the leaky ReLU, and is folded into the next layer's weights.
fn upsampling_stage(graph: &mut ConvGraph, source: &Source, stage: usize, blocks: usize) -> Result<Signal> {
    let (up, leaky) = (source.onnx.conv(&format!("dec.ups.{stage}"))?, Fused::before(LEAKY));
    let weights = if stage == 0 { up.weights } else { up.weights.scale_input(1.0 / blocks as f64)? };
    let upsampled =
        graph.push_upsample(graph.pack(weights.unfold_transposed(up.stride)?, leaky)?, up.stride, up.padding);

    let mut sum = None;
    for block in stage * blocks..(stage + 1) * blocks {
        let list = |list: &str| format!("dec.resblocks.{block}.{list}");
        // High-quality voices have two convolutions in each residual step, and the others one.
        let pairs = source.count(&list("convs1"), "");
        let steps = pairs.max(source.count(&list("convs"), ""));
        let mut x = upsampled;
        for step in 0..steps {
            let weights = |name| source.weights(&format!("{}.{step}", list(name)));
            let (input, last) = match pairs {
                0 => (x, weights("convs")?),
                _ => (graph.conv(x, weights("convs1")?, leaky, &[])?, weights("convs2")?),
            };
            let residuals: Vec<_> = [x].into_iter().chain(sum.filter(|_| step + 1 == steps)).collect();
            x = graph.conv(input, last, leaky, &residuals)?;
        }
        sum = Some(x);
    }
    sum.context("its vocoder has no residual blocks")
}
