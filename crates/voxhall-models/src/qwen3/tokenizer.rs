//! Qwen2's byte-pair encoding.
//!
//! It knows no control tokens, so whatever a caller types stays text.

use anyhow::{Context, Result, anyhow, ensure};
use tokenizers::SplitDelimiterBehavior::Isolated;
use tokenizers::models::bpe::BPE;
use tokenizers::normalizers::NFC;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};

use super::files::{MERGES, VOCABULARY};
use crate::files::Files;

/// What the model was trained with. `qwen-tts` swaps in Mistral's pattern when it loads from a folder.
const WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
/// About what the real vocabulary gives for English.
const BYTES_PER_TOKEN: usize = 4;

pub(super) enum Tokenizer {
    Learnt(Box<tokenizers::Tokenizer>),
    /// For random weights with no vocabulary at hand, where only the number of tokens matters.
    ByLength,
}

impl Tokenizer {
    /// `tokens` is how many the model has embeddings for.
    pub fn load(files: &Files, tokens: usize) -> Result<Self> {
        let (vocabulary, merges) = (files.get(VOCABULARY)?, files.get(MERGES)?);
        let bpe = BPE::from_file(&vocabulary.to_string_lossy(), &merges.to_string_lossy()).build();
        let context = || format!("cannot read {} with {}", vocabulary.display(), merges.display());
        let bpe = bpe.map_err(|error| anyhow!(error)).with_context(context)?;
        let fits = bpe.get_vocab().values().all(|&id| (id as usize) < tokens);
        ensure!(fits, "{} has more than the model's {tokens} tokens", vocabulary.display());

        let words =
            Split::new(SplitPattern::Regex(WORDS.into()), Isolated, false).map_err(|error| anyhow!(error))?;
        let mut tokenizer = tokenizers::Tokenizer::new(bpe);
        tokenizer.with_normalizer(Some(NFC)).map_err(|error| anyhow!(error))?;
        tokenizer.with_pre_tokenizer(Some(Sequence::new(vec![
            words.into(),
            ByteLevel::new(false, false, false).into(),
        ])));
        Ok(Self::Learnt(Box::new(tokenizer)))
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(match self {
            Self::Learnt(tokenizer) => {
                tokenizer.encode_fast(text, false).map_err(|error| anyhow!(error))?.get_ids().to_vec()
            }
            Self::ByLength => text.bytes().step_by(BYTES_PER_TOKEN).map(u32::from).collect(),
        })
    }
}
