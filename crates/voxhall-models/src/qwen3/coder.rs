//! The codec by itself, for callers who deal in codes.

use std::sync::Arc;

use anyhow::Result;
use voxhall_engine::CodecInfo;
use voxhall_engine::model::Cost;

use super::Qwen3;
use super::config::BOOKS;
use super::encoder::{Encoder, Encoding};
use crate::coder::{Coder, Frames};
use crate::nn::FrameStream;

pub(super) struct Clip {
    encoder: Arc<Encoder>,
    samples: Vec<f32>,
    state: Encoding,
}

impl Coder for Qwen3 {
    type Encoding = Clip;
    type Decoding = FrameStream;

    fn codec_info(&self) -> CodecInfo {
        let books = vec![self.framing.config.talker.predictor.vocab_size; BOOKS];
        CodecInfo { sample_rate: self.info.sample_rate, frame: self.info.frame, codebooks: books }
    }

    fn prepare_encoding(&self, samples: Vec<f32>) -> Result<Clip> {
        let encoder = self.encoder.get()?;
        Ok(Clip { state: encoder.start(&samples)?, encoder, samples })
    }

    fn encode_cost(&self, _: &Clip) -> Cost {
        self.costs.lesson
    }

    fn encode(&self, clips: &mut [&mut Clip]) -> Result<Vec<Option<Vec<u32>>>> {
        let step = |Clip { encoder, samples, state }: &mut Clip| {
            Ok(encoder.step(samples, state)?.then(|| std::mem::take(&mut state.codes)))
        };
        clips.iter_mut().map(|clip| step(clip)).collect()
    }

    fn open_decoding(&self) -> Result<Option<FrameStream>> {
        self.codec.has_room().then(|| self.codec.open()).transpose()
    }

    fn decode_cost(&self) -> Cost {
        self.costs.render(1)
    }

    fn decode(&self, streams: &mut [(&mut FrameStream, Frames)]) -> Result<Vec<Vec<f32>>> {
        let orders = streams.iter_mut().map(|(stream, frames)| (&mut **stream, frames.codes));
        self.codec.decode(&mut orders.collect::<Vec<_>>())
    }
}
