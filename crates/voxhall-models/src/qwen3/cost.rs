//! Estimates how long steps take, at nominal rates that the engine scales to the hardware.

use voxhall_engine::model::Cost;

use super::cloning::FRAMES_PER_STEP;
use super::config::{BOOKS, TalkerConfig};
use crate::autoregressive::{codec_cost, pass_cost};
use crate::nn::{Backend, Network, Precision};

/// A listener's chunks soon grow to this many frames.
const FRAMES_PER_RENDER: f64 = 4.0;

pub(super) struct Costs {
    /// `own` is for each row.
    talker: Cost,
    predictor: Cost,
    /// `own` is for each frame.
    codec: Cost,
    /// A step of learning a voice or encoding a clip, which stays on the CPU.
    pub lesson: Cost,
}

impl Costs {
    pub fn new(backend: Backend, config: &TalkerConfig, codec: &Network, precision: Precision) -> Self {
        let lesson =
            codec_cost(backend.host(), codec.weight_count, FRAMES_PER_STEP * codec.multiply_adds, precision);
        Self {
            talker: pass_cost(backend, config.shape.weight_count(), precision),
            predictor: pass_cost(backend, (BOOKS - 1) * config.predictor.shape.weight_count(), precision),
            codec: codec_cost(backend, codec.weight_count, codec.multiply_adds, precision),
            lesson: Cost { shared: 0.0, own: lesson.shared + lesson.own },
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
