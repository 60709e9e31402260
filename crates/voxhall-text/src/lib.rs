//! Turns a caller's text into what a model reads: segments, words and phonemes.

mod compare;
mod duration;
mod phonemes;
mod segment;
mod subtitles;
mod words;

pub use compare::{common_items, is_faithful, word_errors};
pub use duration::SpeakingTime;
pub use phonemes::{PhonemeError, Phonemizer, isolate_espeak};
pub use segment::{Boundary, Segment, Segmenter};
pub use subtitles::{Cue, Subtitles, cues};
pub use words::{Word, word_ranges, words};
