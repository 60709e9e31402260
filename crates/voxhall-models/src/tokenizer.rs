//! Byte-pair encoding. It knows no control tokens, so whatever a caller types stays text.

use anyhow::{Error, Result, bail};
use tokenizers::SplitDelimiterBehavior::Isolated;
use tokenizers::models::bpe::BPE;
use tokenizers::normalizers::NFC;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};

/// About what a real vocabulary gives for English.
const BYTES_PER_TOKEN: usize = 4;

pub(crate) enum Tokenizer {
    Learnt(Box<tokenizers::Tokenizer>),
    /// For random weights with no vocabulary at hand, where only the number of tokens matters.
    ByLength,
}

/// How text is divided before its bytes are merged.
#[derive(Clone, Copy)]
pub(crate) enum Words {
    Qwen2,
    Llama3,
}

impl Tokenizer {
    pub fn new(merges: BPE, words: Words) -> Result<Self> {
        let (digits, normaliser) = match words {
            Words::Qwen2 => ("", Some(NFC)),
            Words::Llama3 => ("{1,3}", None),
        };
        let pattern = format!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        );
        let split = Split::new(SplitPattern::Regex(pattern), Isolated, false).map_err(Error::from_boxed)?;
        let mut tokenizer = tokenizers::Tokenizer::new(merges);
        tokenizer.with_normalizer(normaliser).map_err(Error::from_boxed)?;
        tokenizer.with_pre_tokenizer(Some(Sequence::new(vec![
            split.into(),
            ByteLevel::new(false, false, false).into(),
        ])));
        tokenizer.with_decoder(Some(ByteLevel::default()));
        Ok(Self::Learnt(Box::new(tokenizer)))
    }

    /// Whether a model with this many embeddings has one for every token.
    pub fn fits(&self, embeddings: usize) -> bool {
        match self {
            Self::Learnt(tokenizer) => {
                tokenizer.get_vocab(false).values().all(|&id| (id as usize) < embeddings)
            }
            Self::ByLength => true,
        }
    }

    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        let Self::Learnt(tokenizer) = self else { bail!("there is no vocabulary") };
        tokenizer.decode(tokens, false).map_err(Error::from_boxed)
    }

    /// The text, and the byte at which each token starts. Tokens that share a character share its start.
    pub fn decode_with_offsets(&self, tokens: &[u32]) -> Result<(String, Vec<usize>)> {
        let (mut text, mut offsets, mut first) = (String::new(), Vec::new(), 0);
        for end in 1..=tokens.len() {
            let piece = self.decode(&tokens[first..end])?;
            let is_whole = !piece.ends_with(char::REPLACEMENT_CHARACTER) || end == tokens.len();
            let before = self.decode(&tokens[first..end - 1])?;
            offsets.push(text.len() + before.trim_end_matches(char::REPLACEMENT_CHARACTER).len());
            if is_whole {
                (text, first) = (text + &piece, end);
            }
        }
        Ok((text, offsets))
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(match self {
            Self::Learnt(tokenizer) => {
                tokenizer.encode_fast(text, false).map_err(Error::from_boxed)?.get_ids().to_vec()
            }
            Self::ByLength => text.bytes().step_by(BYTES_PER_TOKEN).map(u32::from).collect(),
        })
    }
}
