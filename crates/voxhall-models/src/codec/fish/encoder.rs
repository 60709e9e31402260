//! From samples to codes, for either codec.

use anyhow::Result;
use candle_core::{Device, Tensor};
use voxhall_nn::conv_stream::{ConvGraph, GraphState};
use voxhall_nn::layers::{AngleQuantiser, Conv};
use voxhall_nn::{Noise, read_back};

use super::{FRAME, STRIDES, firefly};

pub(crate) struct Encoder {
    pub(super) graph: ConvGraph,
    pub(super) quantiser: Quantiser,
    pub(super) step_frames: usize,
}

pub(super) enum Quantiser {
    /// Firefly's, which takes a spectrogram.
    Scalar(Conv),
    /// Each codebook encodes what those before it missed.
    Residual(Vec<AngleQuantiser>),
}

pub(crate) struct Encoding {
    /// What is still to be encoded, the last step's first.
    steps: Vec<Tensor>,
    state: Option<GraphState>,
    codes: Vec<u32>,
}

impl crate::codec::Encoder for Encoder {
    type State = Encoding;

    /// A last frame that is only partly filled counts too.
    fn start(&self, mut samples: Vec<f32>) -> Result<Encoding> {
        let (input, frame_rows) = match self.quantiser {
            Quantiser::Scalar(_) => (firefly::spectrogram(&samples)?, STRIDES.iter().product()),
            Quantiser::Residual(_) => {
                samples.resize(samples.len().next_multiple_of(FRAME), 0.0);
                (Tensor::from_vec(samples, ((), 1), &Device::Cpu)?, FRAME)
            }
        };
        let len = input.dim(0)?;
        let step = self.step_frames * frame_rows;
        let steps = (0..len).step_by(step).rev().map(|first| input.narrow(0, first, step.min(len - first)));
        Ok(Encoding { steps: steps.collect::<Result<_, _>>()?, state: None, codes: Vec::new() })
    }

    fn admit(&self, clip: &mut Encoding) -> Result<bool> {
        clip.state =
            (self.graph.vacancies() > 1).then(|| self.graph.start_open(Noise::new(0))).transpose()?;
        Ok(clip.state.is_some())
    }

    fn step(&self, clips: &mut [&mut Encoding]) -> Result<Vec<Option<Vec<u32>>>> {
        let mut states = Vec::new();
        for Encoding { steps, state, .. } in clips.iter_mut() {
            let mut opened = state.take().map_or_else(|| self.graph.start_open(Noise::new(0)), Ok)?;
            opened.feed(steps.pop());
            states.push(state.insert(opened));
        }
        let latents = self.graph.run_frames(&mut states)?.concat();
        let codes = self.quantiser.codes(&Tensor::cat(&latents, 0)?)?;
        let codebooks = codes.dim(1)?;
        let mut codes = read_back::<u32>(&codes)?.into_iter();
        let finish = |(clip, latent): (&mut &mut Encoding, Tensor)| {
            clip.codes.extend(codes.by_ref().take(latent.dims()[0] * codebooks));
            clip.steps.is_empty().then(|| std::mem::take(&mut clip.codes))
        };
        Ok(clips.iter_mut().zip(latents).map(finish).collect())
    }
}

impl Quantiser {
    /// `[frames, codebooks]`.
    fn codes(&self, latents: &Tensor) -> Result<Tensor> {
        let levels = match self {
            Self::Scalar(projection) => return firefly::round_to_codes(&projection.forward(latents, None)?),
            Self::Residual(levels) => levels,
        };
        let mut missed = latents.clone();
        let encode = |level: &AngleQuantiser| {
            let (codes, found) = level.quantise(&missed)?;
            missed = (&missed - found)?;
            Ok(codes)
        };
        Ok(Tensor::stack(&levels.iter().map(encode).collect::<Result<Vec<_>>>()?, 1)?)
    }
}
