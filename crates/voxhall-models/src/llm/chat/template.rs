//! A model's own chat template, which turns messages into tokens. What the messages say stays text.

use aho_corasick::{AhoCorasick, MatchKind};
use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value, context};
use voxhall_engine::model::Fault;
use voxhall_engine::{Error, Message};

use crate::llm::llama::{Dialogue, Vocabulary};
use crate::tokenizer::Tokenizer;

/// A character that Unicode reserves for such uses. It breaks up any control token in a message.
const GUARD: char = '\u{fdd0}';
const NAME: &str = "chat";

pub(super) struct Template {
    environment: Environment<'static>,
    pub tokenizer: Tokenizer,
    finder: AhoCorasick,
    /// In the finder's order.
    pub controls: Vec<u32>,
}

impl Template {
    pub fn new(dialogue: &Dialogue, Vocabulary { text, controls }: Vocabulary) -> Result<Self> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| {
            Err::<Value, _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.add_global("bos_token", dialogue.first_token.clone());
        environment.add_global("eos_token", dialogue.last_token.clone());
        environment
            .add_template_owned(NAME, dialogue.template.clone())
            .context("its chat template cannot be read")?;
        let (names, controls): (Vec<_>, _) =
            controls.into_iter().filter(|(name, _)| name.chars().count() > 1).unzip();
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(names)?;
        Ok(Self { environment, tokenizer: text, finder, controls })
    }

    pub fn prompt(&self, messages: &[Message]) -> Result<Vec<u32>, Fault> {
        let message = |message: &Message| context! { role => message.role.name(), content => self.guard(&message.text()) };
        let messages: Value = messages.iter().map(message).collect();
        let settings = context! { messages, add_generation_prompt => true, enable_thinking => false };
        let text = self.environment.get_template(NAME)?.render(settings).map_err(|error| {
            Error::invalid(
                "messages",
                format!("the model's chat template refuses them: {}", error.detail().unwrap_or("it failed")),
            )
        })?;
        let (mut tokens, mut start) = (Vec::new(), 0);
        let controls =
            self.finder.find_iter(&text).map(|found| (found.range(), Some(self.controls[found.pattern()])));
        for (place, control) in controls.chain([(text.len()..text.len(), None)]) {
            tokens.extend(self.tokenizer.encode(&text[start..place.start].replace(GUARD, ""))?);
            tokens.extend(control);
            start = place.end;
        }
        Ok(tokens)
    }

    fn guard(&self, text: &str) -> String {
        let mut guarded = String::new();
        self.finder.replace_all_with(text, &mut guarded, |_, control, guarded| {
            guarded.extend(control.chars().flat_map(|c| [c, GUARD]));
            true
        });
        guarded
    }
}
