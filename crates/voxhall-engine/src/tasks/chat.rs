//! Answers a conversation.

use crate::api::request::check_text_length;
use crate::api::{Answer, Chat, Error, Message, Reply};
use crate::engine::Engine;
use crate::executor::Terms;

impl Engine {
    pub fn chat(&self, chat: Chat) -> Result<Reply<Answer>, Error> {
        self.check_chat(&chat)?;
        for codes in chat.messages.iter().flat_map(Message::codes) {
            let codec =
                self.registry.chat_codec().ok_or(Error::Unsupported("no loaded model takes vq parts"))?;
            codec.info.check("messages", codes)?;
        }
        self.ensure_running()?;
        let terms = Terms { owner: chat.owner, deadline: chat.deadline, ..Terms::default() };
        self.registry.chat()?.submit(chat, terms)
    }

    /// Finds any mistake in a chat's settings and text, without answering it.
    pub fn check_chat(&self, chat: &Chat) -> Result<(), Error> {
        self.registry.chat()?;
        chat.sampling.check()?;
        let length = chat.messages.iter().map(|message| message.text().chars().count()).sum();
        check_text_length(length, self.limits().max_text_length)
    }
}
