//! Runs speech models for many callers at once, serving each before their player runs dry.
//!
//! A model implements one of the traits in [`model`], and is [registered](Engine::register) with an [`Engine`].
//! [`Engine::validate`] resolves a [`Request`], and [`Engine::speak`] turns it into a stream of [`Event`]s.

mod api;
mod engine;
mod executor;
pub mod model;
mod registry;
mod scheduler;
#[cfg(test)]
mod simulation;
#[cfg(feature = "testing")]
mod stepped;
mod sync;
mod tasks;
mod tts;

pub use api::*;
pub use engine::Engine;
pub use registry::ModelHandle;
#[cfg(feature = "testing")]
pub use stepped::SteppedEngine;
pub use tasks::{AudioInput, CodecHandle, LiveEvent, LiveOptions, LiveTranscription};
pub use tts::{Dictation, LongFormJob, TextChunk, ValidatedRequest};
