//! From a conversation to its next message.

use crate::{Sampling, Service};

pub type ChatModel = Service<Chat, Answer>;

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Chat {
    pub messages: Vec<Message>,
    /// Its `max_tokens` counts the answer's tokens.
    pub sampling: Sampling,
    pub seed: u64,
}

#[derive(Clone, Debug)]
pub struct Message {
    pub role: Role,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    System,
    User,
    Assistant,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// The next part of it.
    Text(String),
    /// Always the last.
    End { prompt_tokens: usize, tokens: usize, is_truncated: bool },
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant => "assistant",
        }
    }
}
