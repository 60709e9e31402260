//! Work other than speech: transcription, codecs, chat and storing voices.

pub(crate) mod asr;
mod codec;
mod conversation;
mod voices;

pub(crate) use codec::CodeRows;
pub(crate) use conversation::{Answers, Conversation, TranscriptCache};
