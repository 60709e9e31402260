//! Estimates how long steps take, at nominal rates that the engine scales to the hardware.

use voxhall_engine::Cost;

use super::codec::Codec;
use super::config::{BOOKS, TalkerConfig};
use crate::nn::Precision;

const BYTES_PER_SECOND: f64 = 35e9;
const FLOAT_MULTIPLY_ADDS_PER_SECOND: f64 = 170e9;
const INTEGER_MULTIPLY_ADDS_PER_SECOND: f64 = 650e9;
/// Counted as written, though Winograd's method does fewer.
const CODEC_MULTIPLY_ADDS_PER_SECOND: f64 = 280e9;
/// A listener's chunks soon grow to this many frames.
const FRAMES_PER_RENDER: f64 = 4.0;

pub(super) struct Costs {
    /// `own` is for each row.
    talker: Cost,
    predictor: Cost,
    /// `own` is for each frame.
    codec: Cost,
}

impl Costs {
    pub fn new(config: &TalkerConfig, codec: &Codec, precision: Precision) -> Self {
        let rate = match precision {
            Precision::Int8 => INTEGER_MULTIPLY_ADDS_PER_SECOND,
            _ => FLOAT_MULTIPLY_ADDS_PER_SECOND,
        };
        let of = |weights: usize| Cost {
            shared: (weights * precision.bytes()) as f64 / BYTES_PER_SECOND,
            own: weights as f64 / rate,
        };
        let codec_bytes = codec.weight_count * precision.max(Precision::Bf16).bytes();
        Self {
            talker: of(config.shape.weight_count()),
            predictor: of((BOOKS - 1) * config.predictor.shape.weight_count()),
            codec: Cost {
                shared: codec_bytes as f64 / BYTES_PER_SECOND,
                own: codec.frame_cost as f64 / CODEC_MULTIPLY_ADDS_PER_SECOND,
            },
        }
    }

    pub fn advance(&self, rows: usize, speaks: bool) -> Cost {
        let predictor = if speaks { self.predictor } else { Cost::default() };
        Cost {
            shared: self.talker.shared + predictor.shared,
            own: rows as f64 * self.talker.own + predictor.own,
        }
    }

    pub fn render(&self, frames: usize) -> Cost {
        Cost { own: frames as f64 * self.codec.own, ..self.codec }
    }

    /// For a second of speech at this many frames a second.
    pub fn speech(&self, frames: f64) -> Cost {
        let advance = self.advance(1, true);
        Cost {
            shared: frames * (advance.shared + self.codec.shared / FRAMES_PER_RENDER),
            own: frames * (advance.own + self.codec.own),
        }
    }
}
