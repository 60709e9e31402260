//! Language models: their files, and chat.

pub(crate) mod chat;
pub(crate) mod llama;
#[cfg(test)]
mod tests;
