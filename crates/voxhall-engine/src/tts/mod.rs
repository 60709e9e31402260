//! From a request to speech: validated, read out a segment at a time, and spoken take by take.

mod blend;
mod cast;
mod choice;
mod dictation;
mod ending;
pub(crate) mod job;
mod long_form;
mod playback;
pub(crate) mod reader;
mod review;
mod script;
mod speak;
pub(crate) mod spec;
mod stock_voices;
mod take;
mod tickets;
mod validated;

pub use dictation::Dictation;
pub use long_form::{LongFormJob, TextChunk};
pub use validated::ValidatedRequest;
