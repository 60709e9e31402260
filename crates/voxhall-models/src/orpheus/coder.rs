//! SNAC by itself, for callers who deal in codes. Each of a frame's seven slots counts as a book.

use std::sync::Arc;

use anyhow::Result;
use voxhall_engine::CodecInfo;
use voxhall_engine::model::Cost;

use super::Orpheus;
use crate::coder::{Coder, Frames};
use crate::noise::Noise;
use crate::snac::{self, Encoder, FRAME_CODES};

pub(super) struct Encoding {
    encoder: Arc<Encoder>,
    samples: Vec<f32>,
    codes: Vec<u32>,
}

pub(super) struct Decoding {
    stream: snac::Stream,
    codes: Vec<u32>,
}

impl Orpheus {
    fn frame_samples(&self) -> usize {
        (f64::from(self.info.sample_rate) / self.frames_per_second).round() as usize
    }
}

impl Coder for Orpheus {
    type Encoding = Encoding;
    type Decoding = Decoding;

    fn codec_info(&self) -> CodecInfo {
        let books = vec![self.framing.codes; FRAME_CODES];
        CodecInfo { sample_rate: self.info.sample_rate, frame: self.frame_samples(), codebooks: books }
    }

    fn prepare_encoding(&self, samples: Vec<f32>) -> Result<Encoding> {
        Ok(Encoding { encoder: self.encoder.get()?, samples, codes: Vec::new() })
    }

    fn encode_cost(&self, _: &Encoding) -> Cost {
        self.listening_cost
    }

    fn encode(&self, encodings: &mut [&mut Encoding]) -> Result<Vec<Option<Vec<u32>>>> {
        let step = |Encoding { encoder, samples, codes }: &mut Encoding| {
            codes.extend(encoder.step(samples, codes.len() / FRAME_CODES)?);
            Ok((codes.len() == FRAME_CODES * encoder.frames(samples)).then(|| std::mem::take(codes)))
        };
        encodings.iter_mut().map(|encoding| step(encoding)).collect()
    }

    /// The noise is that of greedy speech, so the same codes always give the same samples.
    fn open_decoding(&self) -> Result<Option<Decoding>> {
        let stream = self.codec.has_room().then(|| self.codec.open(Noise::new(0))).transpose()?;
        Ok(stream.map(|stream| Decoding { stream, codes: Vec::new() }))
    }

    fn decode_cost(&self) -> Cost {
        Cost { own: self.frame_samples() as f64 * self.sample_cost.own, ..self.sample_cost }
    }

    fn decode(&self, streams: &mut [(&mut Decoding, Frames)]) -> Result<Vec<Vec<f32>>> {
        let orders = streams.iter_mut().map(|(Decoding { stream, codes }, frames)| {
            codes.extend(frames.codes);
            self.codec.feed(stream, codes, frames.are_last)?;
            let samples = self.codec.ready(stream, codes.len() / FRAME_CODES, frames.are_last);
            Ok((stream, samples))
        });
        self.codec.decode(&mut orders.collect::<Result<Vec<_>>>()?)
    }
}
