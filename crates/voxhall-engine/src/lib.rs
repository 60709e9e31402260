//! Runs speech models for many callers at once, serving each before their player runs dry.
//!
//! A model implements [`Family`]. [`Engine::start`] takes the loaded models, and [`Engine::speak`] turns
//! a [`Request`] into a stream of [`Event`]s. Transcription, chat and codecs are [`Worker`]s on the same device.

mod asr;
mod blend;
mod cast;
mod catalog;
mod chat;
mod cloning;
mod codec;
mod dictation;
mod engine;
mod erased;
mod error;
mod family;
mod fit;
mod limits;
mod long_form;
pub mod model;
mod pipeline;
mod reference;
mod request;
mod scheduler;
mod service;
#[cfg(test)]
mod simulation;
mod speech;
mod stats;
mod stock_voices;
mod sync;

pub use asr::{Token, Transcript, TranscriptionEvent, TranscriptionRequest};
pub use chat::{Answer, Chat, Message, Part, Role};
pub use codec::{CodecHandle, CodecInfo, Codes};
pub use dictation::Dictation;
pub use engine::Engine;
pub use error::Error;
pub use family::{Language, ModelInfo};
pub use limits::{Limits, Owner};
pub use long_form::{LongFormJob, TextChunk};
use model::{
    ChatModel, Codec, Cost, End, Family, Fault, Model, Options, Progress, Recogniser, Service, Step, Worker,
};
pub use reference::{Clip, Reference, Source};
pub use request::{Delivery, Request, Sampling};
pub use service::Reply;
pub use speech::{Event, Remarks, Speech};
pub use stats::{Histogram, PoolUse, Stats};
pub use stock_voices::is_stock_voice;
pub use voxhall_text::{Pronunciations, Tags, Verdict, Word};
