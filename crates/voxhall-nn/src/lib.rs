//! What every model is built from. It knows neither the engine nor any model.
//!
//! Signals are `[time, channels]` matrices of `f32`. A model's step is written once against [`ops::Ops`], which the
//! CPU and reference backends run at once and the CUDA backend records as a graph. Each module imports only from
//! those above it here.

mod noise;

pub mod backend;

pub mod weights;

pub mod kv;

pub mod sampling;

pub mod layers;

pub mod ops;

pub mod transformer;

pub mod conv_stream;

mod device;

pub mod mel;
#[cfg(feature = "testing")]
pub mod testing;

pub use backend::{Backend, Precision, read_back};
pub use noise::Noise;
