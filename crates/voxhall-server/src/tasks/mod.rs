//! Work other than speech: transcription, codecs, chat and storing voices.

pub(crate) mod asr;
mod codec;
mod conversation;
mod voices;

pub(crate) use asr::Transcribing;
pub(crate) use codec::CodeRows;
pub use conversation::ChatServer;
pub(crate) use conversation::{
    HistoryLimit, LIVE_DEADLINE, Listener, Piece, Pieces, Question, Speaker, Timeline, TranscriptCache,
    TurnEvent, TurnTaking, call_json,
};
