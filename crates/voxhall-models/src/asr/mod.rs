//! The models that transcribe.

pub(crate) mod whisper;
