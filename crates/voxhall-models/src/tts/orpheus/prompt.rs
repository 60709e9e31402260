//! Orpheus's tokens: a turn of text, and the codes that answer it.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use crate::autoregressive::NONE;
use crate::codec::snac::FRAME_CODES;
use crate::llm::llama::Vocabulary;
use crate::tokenizer::Tokenizer;

// Each is the number of a custom token.
const START_OF_SPEECH: u32 = 1;
const END_OF_SPEECH: u32 = 2;
const START_OF_HUMAN: u32 = 3;
const END_OF_HUMAN: u32 = 4;
const START_OF_AI: u32 = 5;
const END_OF_AI: u32 = 6;
const FIRST_CODE: u32 = 10;

pub(super) struct Framing {
    text: Tokenizer,
    begin_of_text: u32,
    end_of_turn: u32,
    first_custom: u32,
    /// In each slot of a frame.
    pub codes: usize,
}

impl Framing {
    /// `tokens` is how many the model has embeddings for.
    pub fn new(Vocabulary { text, controls }: Vocabulary, codes: usize, tokens: usize) -> Result<Self> {
        let id = |name: &str| {
            let id = controls.get(name).copied().filter(|&id| (id as usize) < tokens);
            id.with_context(|| {
                format!("it has no token {name}, so it is not an Orpheus model, or --codec is not its own")
            })
        };
        let last = FIRST_CODE as usize + FRAME_CODES * codes - 1;
        let (first_custom, last_custom) = (id("<custom_token_0>")?, id(&format!("<custom_token_{last}>"))?);
        ensure!(first_custom as usize + last == last_custom as usize, "its custom tokens are not in order");
        Ok(Self {
            begin_of_text: id("<|begin_of_text|>")?,
            end_of_turn: id("<|eot_id|>")?,
            text,
            first_custom,
            codes,
        })
    }

    /// The markers and every slot's codes.
    pub fn custom_tokens(&self) -> Range<u32> {
        self.first_custom..self.token(FRAME_CODES, 0)
    }

    /// A custom token is a code of the one codebook, whose embeddings are in memory.
    pub fn row(&self, token: u32) -> [u32; 2] {
        if self.custom_tokens().contains(&token) { [NONE, token - self.first_custom] } else { [token, NONE] }
    }

    pub fn token_of(&self, row: &[u32]) -> u32 {
        if row[1] == NONE { row[0] } else { self.first_custom + row[1] }
    }

    pub fn stop(&self) -> u32 {
        self.first_custom + END_OF_SPEECH
    }

    pub fn token(&self, slot: usize, code: u32) -> u32 {
        self.first_custom + FIRST_CODE + (slot * self.codes) as u32 + code
    }

    /// The slot in which a token can be drawn, and its index among that slot's codes and the stop token.
    pub fn choice(&self, token: u32) -> Option<(usize, usize)> {
        let index = token.checked_sub(self.token(0, 0)).filter(|_| self.custom_tokens().contains(&token));
        let code = index.map(|index| (index as usize / self.codes, index as usize % self.codes));
        code.or((token == self.stop()).then_some((0, self.codes)))
    }

    /// What the model answers with speech.
    pub fn turn(&self, text: &str) -> Result<Vec<u32>> {
        let start = [self.first_custom + START_OF_HUMAN, self.begin_of_text];
        let handover = [END_OF_HUMAN, START_OF_AI, START_OF_SPEECH].map(|marker| self.first_custom + marker);
        Ok([&start[..], &self.text.encode(text)?, &[self.end_of_turn], &handover].concat())
    }

    /// A turn with its answer, for the model to carry on from.
    pub fn example(&self, turn: &[u32], codes: &[u32]) -> Vec<u32> {
        let speech = codes.iter().enumerate().map(|(index, &code)| self.token(index % FRAME_CODES, code));
        turn.iter().copied().chain(speech).chain([self.stop(), self.first_custom + END_OF_AI]).collect()
    }
}
