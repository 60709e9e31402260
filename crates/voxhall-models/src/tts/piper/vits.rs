//! VITS (Kim et al., 2021) as a stream: phoneme ids in, a chunk of samples at a time out.

use std::ops::Range;

use anyhow::{Result, bail};
use candle_core::{Device, Tensor};
use rayon::prelude::*;
use voxhall_nn::{Noise, read_back};

use super::config::Inference;
use super::decoder::{Decoder, DecoderState};
use super::duration::DurationPredictor;
use super::encoder::Encoder;
use super::source::Source;

/// About six seconds. It bounds the audio that odd weights or a high temperature can ask for.
const MAX_FRAMES_PER_ID: f32 = 512.0;

pub(super) struct Vits {
    pub encoder: Encoder,
    pub durations: DurationPredictor,
    pub decoder: Decoder,
    speakers: Option<Tensor>,
}

/// What makes one reading of a text differ from another.
#[derive(Clone, Copy)]
pub(super) struct Take {
    pub speaker: usize,
    pub scales: Inference,
    pub speed: f32,
    pub noise: Noise,
}

pub(super) enum Utterance {
    Encoding { take: Take, hidden: Tensor, layers_done: usize },
    Decoding { prior: Prior, decoder: Box<DecoderState> },
}

/// The distribution that the latent frames are drawn from.
pub(super) struct Prior {
    /// For each phoneme: the means, then the spreads.
    moments: Vec<Vec<f32>>,
    /// For each phoneme: the frame at which it ends.
    ends: Vec<usize>,
    noise: Noise,
}

impl Vits {
    pub fn load(source: &Source) -> Result<Self> {
        Ok(Self {
            encoder: Encoder::load(source)?,
            durations: DurationPredictor::load(source)?,
            decoder: Decoder::load(source)?,
            speakers: source.onnx.embedding("sid"),
        })
    }

    pub fn speaker_count(&self) -> usize {
        self.speakers.as_ref().and_then(|table| table.dims().first().copied()).unwrap_or(1)
    }

    pub fn open(&self, ids: &[u32], take: Take) -> Result<Utterance> {
        Ok(Utterance::Encoding { take, hidden: self.encoder.embed(ids)?, layers_done: 0 })
    }

    /// The samples left to render, once they are known.
    pub fn remaining(&self, utterance: &Utterance) -> Option<usize> {
        match utterance {
            Utterance::Encoding { .. } => None,
            Utterance::Decoding { prior, decoder } => {
                Some(prior.frames() * self.decoder.hop() - decoder.position)
            }
        }
    }

    /// The sample at which an id starts, once that is known.
    pub fn start_of(&self, utterance: &Utterance, id: usize) -> Option<usize> {
        let Utterance::Decoding { prior, .. } = utterance else { return None };
        Some(prior.ends[..id].last().map_or(0, |frame| frame * self.decoder.hop()))
    }

    /// Runs one encoder layer or, after the last, fixes the durations.
    pub fn advance(&self, utterance: &mut Utterance) -> Result<()> {
        let Utterance::Encoding { take, hidden, layers_done } = utterance else { return Ok(()) };
        if let Some(layer) = self.encoder.layers.get(*layers_done) {
            (*hidden, *layers_done) = (layer.forward(hidden)?, *layers_done + 1);
            return Ok(());
        }
        let speaker = self.speakers.as_ref().map(|table| table.narrow(0, take.speaker, 1)).transpose()?;
        let moments = self.encoder.project.forward(hidden, None)?;
        let mut moments: Vec<_> = read_back(&moments)?.chunks(moments.dim(1)?).map(<[f32]>::to_vec).collect();
        for row in &mut moments {
            let half = row.len() / 2;
            row[half..].iter_mut().for_each(|spread| *spread = spread.exp() * take.scales.noise_scale);
        }
        let prior =
            Prior { moments, ends: self.align(hidden, speaker.as_ref(), take)?, noise: take.noise.fork(1) };
        let decoder = self.decoder.start(prior.frames(), speaker.as_ref())?;
        *utterance = Utterance::Decoding { prior, decoder: decoder.into() };
        Ok(())
    }

    pub fn render(&self, utterances: Vec<(&mut Utterance, usize)>) -> Result<Vec<Vec<f32>>> {
        let fed = utterances.into_par_iter().map(|(utterance, samples)| {
            let Utterance::Decoding { prior, decoder } = utterance else {
                bail!("the durations are not fixed yet")
            };
            self.decoder.feed(decoder, samples, |frames| prior.draw(frames))?;
            Ok((&mut **decoder, samples))
        });
        self.decoder.run(&mut fed.collect::<Result<Vec<_>>>()?)
    }

    /// Speaks a whole utterance in one go.
    pub fn speak(&self, ids: &[u32], take: Take) -> Result<Vec<f32>> {
        let mut utterance = self.open(ids, take)?;
        loop {
            match self.remaining(&utterance) {
                None => self.advance(&mut utterance)?,
                Some(samples) => return Ok(self.render(vec![(&mut utterance, samples)])?.concat()),
            }
        }
    }

    /// The frame at which each phoneme ends.
    fn align(&self, hidden: &Tensor, speaker: Option<&Tensor>, take: &Take) -> Result<Vec<usize>> {
        let noise = (0..hidden.dim(0)?)
            .map(|id| take.noise.fork(0).normal_pair(id).map(|z| z * take.scales.duration_noise));
        let log_lengths = self.durations.forward(hidden, speaker, noise.collect())?;
        // Lengths are rounded up before `speed` applies. The other way round, every phoneme would keep a
        // whole frame, and fast speech would come out too long.
        let mut total = 0.0;
        let ends = log_lengths.iter().map(|log_length| {
            total += (log_length.exp() * take.scales.length_scale).ceil().min(MAX_FRAMES_PER_ID);
            (total / take.speed).round() as usize
        });
        Ok(ends.collect())
    }
}

impl Prior {
    fn frames(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// Draws latent frames, as the two halves of their channels.
    fn draw(&self, frames: Range<usize>) -> Result<[Tensor; 2]> {
        let (rows, width) = (frames.len(), self.moments[0].len() / 2);
        let mut halves = [(); 2].map(|()| Vec::with_capacity(rows * width / 2));
        for frame in frames {
            let (means, spreads) =
                self.moments[self.ends.partition_point(|&end| end <= frame)].split_at(width);
            for channel in 0..width / 2 {
                let noise = self.noise.normal_pair(frame * width + channel);
                for (half, at) in [channel, width / 2 + channel].into_iter().enumerate() {
                    halves[half].push(means[at] + noise[half] * spreads[at]);
                }
            }
        }
        let [first, second] = halves.map(|half| Tensor::from_vec(half, (rows, width / 2), &Device::Cpu));
        Ok([first?, second?])
    }
}
