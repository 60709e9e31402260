//! The codec by itself, for callers who deal in codes.

use std::sync::Arc;

use anyhow::Result;
use voxhall_engine::{CodecInfo, Cost};

use super::Qwen3;
use super::cloning::FRAMES_PER_STEP;
use super::codec::CodecStream;
use super::config::BOOKS;
use super::encoder::{Encoder, Encoding};
use crate::coder::{Coder, Frames};

pub(super) struct Clip {
    encoder: Arc<Encoder>,
    samples: Vec<f32>,
    state: Encoding,
}

impl Coder for Qwen3 {
    type Encoding = Clip;
    type Decoding = CodecStream;

    fn codec_info(&self) -> CodecInfo {
        let books = vec![self.framing.config.talker.predictor.vocab_size; BOOKS];
        CodecInfo { sample_rate: self.info.sample_rate, frame: self.info.frame, books }
    }

    fn prepare_encoding(&self, samples: Vec<f32>) -> Result<Clip> {
        let encoder = self.encoder.get()?;
        Ok(Clip { state: encoder.start(&samples)?, encoder, samples })
    }

    fn encode_cost(&self, _: &Clip) -> Cost {
        let Cost { shared, own } = self.costs.render(FRAMES_PER_STEP);
        Cost { shared: 0.0, own: shared + own }
    }

    fn encode(&self, clips: &mut [&mut Clip]) -> Result<Vec<Option<Vec<u32>>>> {
        let step = |Clip { encoder, samples, state }: &mut Clip| {
            Ok(encoder.step(samples, state)?.then(|| std::mem::take(&mut state.codes)))
        };
        clips.iter_mut().map(|clip| step(clip)).collect()
    }

    fn open_decoding(&self) -> Result<Option<CodecStream>> {
        self.codec.has_room().then(|| self.codec.open()).transpose()
    }

    fn decode_cost(&self) -> Cost {
        self.costs.render(1)
    }

    fn decode(&self, streams: &mut [(&mut CodecStream, Frames)]) -> Result<Vec<Vec<f32>>> {
        let orders = streams.iter_mut().map(|(stream, frames)| (&mut **stream, frames.codes));
        self.codec.decode(&mut orders.collect::<Vec<_>>())
    }
}
