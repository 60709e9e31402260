//! Lays out a prompt. Each position is a text token and a sound, whose embeddings are added.

use std::iter::repeat_n;

use anyhow::Result;

use super::config::ModelConfig;
use crate::tokenizer::Tokenizer;

#[derive(Clone, Copy)]
pub(super) enum Sound {
    None,
    Token(u32),
    /// A cloned speaker's embedding.
    Speaker,
    /// One of the example's frames.
    Frame(usize),
}

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub text: u32,
    pub sound: Sound,
}

pub(super) struct Prompt {
    pub rows: Vec<Row>,
    /// How many of the rows would be the same whatever the text.
    pub common: usize,
    /// Text tokens that go in one with each frame.
    pub pending: Vec<u32>,
}

/// What to say, and how.
#[derive(Clone)]
pub(super) struct Cue {
    pub text: Vec<u32>,
    /// A whole turn, or nothing.
    pub instruction: Vec<u32>,
    pub language: Option<u32>,
    pub speaker: Option<Sound>,
    /// Whether all the text comes before the first frame.
    pub is_text_first: bool,
}

/// The tokens that frame a prompt.
pub(super) struct Framing {
    pub tokenizer: Tokenizer,
    pub config: ModelConfig,
    role: Vec<u32>,
}

impl Framing {
    pub fn new(tokenizer: Tokenizer, config: ModelConfig) -> Result<Self> {
        let role = [vec![config.im_start_token_id], tokenizer.encode("assistant\n")?].concat();
        Ok(Self { tokenizer, config, role })
    }

    pub fn instruction(&self, text: &str) -> Result<Vec<u32>> {
        let (turn, line_end) =
            (self.tokenizer.encode(&format!("user\n{text}"))?, self.tokenizer.encode("\n")?);
        Ok([vec![self.config.im_start_token_id], turn, vec![self.config.im_end_token_id], line_end].concat())
    }

    /// `example` is speech to carry on from: its text, and how many frames it has.
    pub fn prompt(&self, cue: &Cue, example: Option<(&[u32], usize)>) -> Prompt {
        let (ids, text_pad) = (&self.config.talker, self.config.tts_pad_token_id);
        let (example_text, example_frames) = example.unwrap_or_default();
        let (pad, start) = (Sound::Token(ids.codec_pad_id), Sound::Token(ids.codec_bos_id));
        let thought = match cue.language {
            Some(language) => {
                vec![ids.codec_think_id, ids.codec_think_bos_id, language, ids.codec_think_eos_id]
            }
            None => vec![ids.codec_nothink_id, ids.codec_think_bos_id, ids.codec_think_eos_id],
        };
        let mut rows: Vec<_> =
            cue.instruction.iter().chain(&self.role).map(|&text| Row { text, sound: Sound::None }).collect();
        rows.extend(
            thought
                .into_iter()
                .map(Sound::Token)
                .chain(cue.speaker)
                .map(|sound| Row { text: text_pad, sound }),
        );
        rows.push(Row { text: self.config.tts_bos_token_id, sound: pad });
        let header = rows.len();

        let mut texts = [example_text, &cue.text, &[self.config.tts_eos_token_id]].concat().into_iter();
        let waiting = repeat_n(pad, if cue.is_text_first { texts.len() } else { 0 });
        let sounds = waiting.chain([start]).chain((0..example_frames).map(Sound::Frame));
        rows.extend(sounds.map(|sound| Row { text: texts.next().unwrap_or(text_pad), sound }));
        // The last row is always run, since the first frame is drawn from it.
        let common = (header + example_text.len()).min(rows.len() - 1);
        Prompt { rows, common, pending: texts.collect() }
    }
}
