//! The models that speak.

pub(crate) mod fish;
pub(crate) mod kokoro;
mod lines;
pub(crate) mod orpheus;
pub(crate) mod piper;
pub(crate) mod qwen3;
mod words;
