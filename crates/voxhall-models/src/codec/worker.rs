//! Offers a model's codec to callers, in steps short enough that listeners do not stall.

use std::sync::Arc;

use anyhow::Result;
use voxhall_engine::Codes;
use voxhall_engine::model::{self, Coded, Coding, Due, Fault, Worker};
use voxhall_nn::Noise;
use voxhall_nn::conv_stream::CodecStream;

use super::{Codec, Encoder};
use crate::cost::times;

const ENCODE: u8 = 0;
const DECODE: u8 = 1;
/// What one stream's part of a step should cost.
const STEP_SECONDS: f64 = 0.025;
/// However cheap frames are, this bounds a step's activations.
const MOST_STEP_FRAMES: usize = 32;

struct CodecWorker<E> {
    codec: Arc<Codec<E>>,
    /// The most that a step decodes of one stream.
    step_codes: usize,
}

enum Task<E: Encoder> {
    Encode { encoder: Arc<E>, state: E::State, is_admitted: bool },
    Decode { stream: Option<Box<CodecStream>>, codes: Vec<u32>, fed: usize, samples: Vec<f32> },
    Finished(Option<Coded>),
}

impl<E: Encoder> Codec<E> {
    pub fn into_worker(self: Arc<Self>) -> model::Codec {
        let frames = ((STEP_SECONDS / self.decode_cost.own).round() as usize).clamp(1, MOST_STEP_FRAMES);
        model::Codec::new(
            self.info.clone(),
            CodecWorker { step_codes: frames * self.info.codebooks.len(), codec: self },
        )
    }
}

impl<E: Encoder> CodecWorker<E> {
    fn encode(&self, tasks: &mut [&mut Task<E>]) -> Result<()> {
        let states = tasks.iter_mut().filter_map(|task| match task {
            Task::Encode { state, .. } => Some(state),
            _ => None,
        });
        let results = self.codec.encoder.get()?.step(&mut states.collect::<Vec<_>>())?;
        for (task, values) in tasks.iter_mut().zip(results) {
            if let Some(values) = values {
                let codebooks = self.codec.info.codebooks.len();
                **task = Task::Finished(Some(Coded::Codes(Codes { codebooks, values })));
            }
        }
        Ok(())
    }

    fn decode(&self, tasks: &mut [&mut Task<E>]) -> Result<()> {
        let decoder = &self.codec.decoder;
        let streams = tasks.iter_mut().filter_map(|task| {
            let Task::Decode { stream: Some(stream), codes, fed, .. } = task else { return None };
            let end = codes.len().min(*fed + self.step_codes);
            decoder.feed(stream, &codes[*fed..end], end == codes.len());
            *fed = end;
            let samples = decoder.ready(stream);
            Some((&mut **stream, samples))
        });
        let chunks = decoder.decode(&mut streams.collect::<Vec<_>>())?;
        for (task, chunk) in tasks.iter_mut().zip(chunks) {
            let Task::Decode { codes, fed, samples, .. } = task else { continue };
            samples.extend(chunk);
            if *fed == codes.len() {
                **task = Task::Finished(Some(Coded::Samples(std::mem::take(samples))));
            }
        }
        Ok(())
    }
}

impl<E: Encoder> Worker for CodecWorker<E> {
    type Input = Coding;
    type Output = Coded;
    type Task = Task<E>;

    fn prepare(&self, coding: Coding) -> Result<Task<E>, Fault> {
        Ok(match coding {
            Coding::Encode(samples) => {
                let encoder = self.codec.encoder.get()?;
                Task::Encode { state: encoder.start(samples)?, encoder, is_admitted: false }
            }
            Coding::Decode(codes) => {
                Task::Decode { stream: None, codes: codes.values, fed: 0, samples: Vec::new() }
            }
        })
    }

    fn poll(&self, task: &mut Task<E>) -> Result<Due<Coded>, Fault> {
        let Codec { info, decoder, decode_cost, encode_cost, .. } = &*self.codec;
        Ok(match task {
            Task::Encode { encoder, state, is_admitted } => {
                *is_admitted = *is_admitted || encoder.admit(state)?;
                if *is_admitted { Due::Step { kind: ENCODE, cost: *encode_cost } } else { Due::Crowded }
            }
            Task::Decode { stream: None, .. } if !decoder.has_room() => Due::Crowded,
            Task::Decode { stream, codes, fed, .. } => {
                if stream.is_none() {
                    // The noise is that of greedy speech, so the same codes always give the same samples.
                    *stream = Some(decoder.open(Noise::new(0))?.into());
                }
                let frames = self.step_codes.min(codes.len() - *fed) / info.codebooks.len();
                Due::Step { kind: DECODE, cost: times(*decode_cost, frames as f64) }
            }
            Task::Finished(output) => output.take().map_or(Due::Done, Due::Output),
        })
    }

    fn step(&self, kind: u8, tasks: &mut [&mut Task<E>]) -> Result<(), Fault> {
        Ok(if kind == ENCODE { self.encode(tasks) } else { self.decode(tasks) }?)
    }
}
