//! The driver of every model that goes token by token.
//!
//! It owns batching, the paged KV cache, prefix reuse, length limits, the cache of encoded voices and the carry from
//! one segment to the next. A family gives its embedding, heads and accept rule as a [`Network`], and its prompt as a
//! [`SpeechFamily`] or a [`ChatFamily`].

mod backbone;
mod chat;
mod family;
mod network;
mod sequence;
mod speech;
mod text;
mod voice;

pub(crate) use backbone::{Backbone, BackboneParts, PREFILL_SLICE, kv_pages};
pub(crate) use chat::ChatDriver;
pub(crate) use family::{ChatFamily, SpeechFamily, Spoken};
pub(crate) use network::{Batch, Heads, Network, StepOps};
pub(crate) use sequence::{NONE, Prompt, Sequence, next_positions};
pub(crate) use speech::SpeechDriver;
#[cfg(test)]
pub(crate) use speech::{Carry, Stream};
pub(crate) use text::TextTable;
pub(crate) use voice::{Voice, VoiceDraft, resampled, transcripts};
