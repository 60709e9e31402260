//! Work other than speech. It shares a device with speech, and yields to listeners.

mod asr;
mod chat;
mod codec;

pub use asr::AudioInput;
pub use codec::CodecHandle;
