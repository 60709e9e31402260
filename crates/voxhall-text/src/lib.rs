//! Turns a caller's text into what a model reads: segments and phonemes.

mod duration;
mod phonemes;
mod segment;

pub use duration::SpeakingTime;
pub use phonemes::{PhonemeError, Phonemizer, isolate_espeak};
pub use segment::{Boundary, Segment, Segmenter};
