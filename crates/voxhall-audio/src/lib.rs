//! Incremental levelling, splicing, stretching, resampling and encoding of mono speech.
//!
//! Every stage gives the same output however its input is divided into chunks.

mod clip;
mod compare;
mod decode;
mod encode;
mod endpoint;
mod level;
mod pcm;
mod resample;
mod splice;
mod stretch;
mod vad;

pub use clip::{CONVERSION, Decoded, Decoder, decode_recording};
pub use compare::agreement;
pub use decode::{Arrival, decode_mp3};
pub use encode::{Cover, Encoder, Encoding, Format, Metadata};
pub use endpoint::Endpointer;
pub use level::{Leveller, Loudness};
pub use pcm::{from_a_law, from_mu_law, from_pcm, to_pcm};
pub use resample::{Resampler, SAMPLE_RATES, resample};
pub use splice::{AUDIBLE, ONSET, Splicer};
pub use stretch::stretch;
pub use vad::{Activity, VoiceDetector, power};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AudioError {
    #[error("the format {name:?} is not supported; use one of {known}")]
    UnknownFormat { name: String, known: String },
    #[error("the sample rate {0} is not supported; use one of {SAMPLE_RATES:?}")]
    UnsupportedRate(u32),
    #[error("{field} must be {allowed}")]
    Setting { field: &'static str, allowed: String },
    /// Why a recording cannot be used.
    #[error("{0}")]
    Clip(String),
    #[error("there is no memory to spare for decoding")]
    NoMemory,
    #[error("the audio codec failed: {0}")]
    Codec(String),
}

impl AudioError {
    fn codec(cause: impl std::fmt::Display) -> Self {
        Self::Codec(cause.to_string())
    }
}

#[cfg(test)]
fn tone(hertz: f32, rate: u32, samples: usize) -> Vec<f32> {
    let step = f64::from(hertz) * std::f64::consts::TAU / f64::from(rate);
    (0..samples).map(|at| 0.5 * (at as f64 * step).sin() as f32).collect()
}
