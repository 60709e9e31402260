//! One token for each stream of a batch: tensors in, and one read back.

use std::ops::Range;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use voxhall_engine::End;

use super::prompt::Framing;
use super::{Orpheus, Stream};
use crate::checkpoint::{Entry, Weights};
use crate::llama::{self, Config, EMBEDDINGS};
use crate::nn::decoder::{Decoder, KvPool, Places, PrefixKey};
use crate::nn::{Codebooks, ConvWeights, Draw, Linear, Mark, Precision, read_back};
use crate::snac::FRAME_CODES;

pub(super) struct Talker {
    /// Text needs a few rows for each sentence, so the table stays on disk.
    table: Entry,
    /// The part of it that every step needs.
    custom_tokens: Range<u32>,
    custom_rows: Codebooks,
    decoder: Decoder,
    pub pool: KvPool,
    /// For each slot: a row for each of its codes, then one for the stop token. No other is ever sampled.
    heads: Vec<Linear>,
}

impl Talker {
    pub fn load(weights: &Weights, config: &Config, framing: &Framing, pages: usize) -> Result<Self> {
        let (table, precision) = (weights.entry(EMBEDDINGS)?.clone(), weights.precision);
        let head = |slot| {
            let tokens: Vec<_> =
                (framing.token(slot, 0)..framing.token(slot + 1, 0)).chain([framing.stop()]).collect();
            let weight = llama::head(weights)?.trained_rows(&tokens)?.unsqueeze(2)?;
            Linear::new(weights.backend, precision, ConvWeights { weight, bias: None, dilation: 1 })
        };
        let (custom_tokens, kept) =
            (framing.custom_tokens(), if precision == Precision::F32 { DType::F32 } else { DType::BF16 });
        let rows = |tokens: &[u32]| anyhow::Ok(table.rows(tokens)?.to_dtype(kept)?);
        let parts = custom_tokens
            .clone()
            .collect::<Vec<_>>()
            .chunks(framing.codes)
            .map(rows)
            .collect::<Result<Vec<_>>>()?;
        let custom_rows = Codebooks::new([Ok(Tensor::cat(&{ parts }, 0)?)])?;
        Ok(Self {
            custom_rows,
            heads: (0..FRAME_CODES).map(head).collect::<Result<_>>()?,
            decoder: Decoder::load(&weights.at("model"), &config.shape)?,
            pool: KvPool::new(&config.shape, precision, pages)?,
            table,
            custom_tokens,
        })
    }

    /// `[tokens, width]`, with zeros for the custom ones.
    pub fn text_rows(&self, tokens: &[u32]) -> Result<Tensor> {
        self.table
            .sparse_rows(tokens.iter().map(|token| (!self.custom_tokens.contains(token)).then_some(*token)))
    }

    fn hidden(&self, tokens: &[u32], places: &Places) -> Result<Tensor> {
        let index = |token: &u32| match self.custom_tokens.contains(token) {
            true => token - self.custom_tokens.start,
            false => Codebooks::NONE,
        };
        let custom =
            self.custom_rows.lookup(0, &Tensor::from_iter(tokens.iter().map(index), &Device::Cpu)?)?;
        self.decoder.forward((custom + self.text_rows(tokens)?)?, places, &self.pool)
    }

    /// `speakers` are rows of `hidden` with their slots, in order of slot.
    fn logits(&self, hidden: &Tensor, speakers: &[(u32, usize)]) -> Result<Tensor> {
        let of_slot = |group: &[(u32, usize)]| {
            let rows = Tensor::from_iter(group.iter().map(|(row, _)| *row), &Device::Cpu)?;
            self.heads[group[0].1].forward(&hidden.index_select(&rows, 0)?, None)
        };
        Ok(Tensor::cat(&speakers.chunk_by(|a, b| a.1 == b.1).map(of_slot).collect::<Result<Vec<_>>>()?, 0)?)
    }
}

impl Orpheus {
    /// `choose` turns logits into indices among each row's codes and the stop token.
    pub(super) fn advance_with(
        &self,
        streams: &mut [&mut Stream],
        choose: impl FnOnce(&Draw, &Tensor) -> Result<Tensor>,
    ) -> Result<()> {
        let mut batch = Vec::new();
        for stream in streams {
            match (stream.unlearnt_voice(), &self.cloner) {
                (Some(voice), Some(cloner)) => cloner.study(voice, &self.framing)?,
                _ => batch.push(&mut **stream),
            }
        }
        if batch.is_empty() {
            return Ok(());
        }
        batch.sort_by_key(|stream| stream.slot());
        batch.iter_mut().filter(|stream| stream.tokens.is_empty()).for_each(|stream| self.begin(stream));
        let places = Places::new(batch.iter().map(|stream| (&stream.pages[..], stream.next_positions())))?;

        let (mut tokens, mut rows, mut speakers) = (Vec::new(), Vec::new(), Vec::new());
        for stream in batch {
            tokens.extend(&stream.tokens[stream.next_positions()]);
            stream.fed = stream.next_positions().end;
            if stream.fed == stream.tokens.len() {
                rows.push((tokens.len() as u32 - 1, stream.slot()));
                speakers.push(stream);
            }
        }
        let hidden = self.talker.hidden(&tokens, &places)?;
        if speakers.is_empty() {
            return Ok(());
        }
        let marks: Vec<_> = speakers.iter().map(|stream| &stream.marks[stream.slot()][..]).collect();
        let chances =
            speakers.iter().map(|stream| (stream.sampler, stream.noise.uniform(stream.codes.len())));
        let picks = choose(&Draw::new(chances, &marks.concat())?, &self.talker.logits(&hidden, &rows)?)?;
        speakers.into_iter().zip(read_back(&picks)?).for_each(|(stream, pick)| self.accept(stream, pick));
        Ok(())
    }

    /// Writes the prompt, and takes over any pages that are known for its examples.
    fn begin(&self, stream: &mut Stream) {
        let voice = stream.segment.voice.as_ref().and_then(|voice| voice.tokens.get());
        let examples = voice.unwrap_or(&stream.carry.opening);
        stream.keys = PrefixKey::of_tokens(examples);
        stream.fed = self.paging.reuse(&stream.keys, &mut stream.pages);
        stream.tokens = [&examples[..], &stream.segment.turn].concat();
        // The makers' repetition penalty counts the prompt too.
        for (slot, index) in stream.tokens.iter().filter_map(|&token| self.framing.choice(token)) {
            if let mark @ Mark::Free = &mut stream.marks[slot][index] {
                *mark = Mark::Repeated;
            }
        }
    }

    fn accept(&self, stream: &mut Stream, pick: u32) {
        self.paging.remember(&std::mem::take(&mut stream.keys), &stream.pages);
        let (slot, budget) = (stream.slot(), stream.segment.budget);
        if pick as usize == self.framing.codes {
            stream.end = Some(End::Stop);
        } else {
            stream.marks[slot][pick as usize] = Mark::Repeated;
            stream.tokens.push(self.framing.token(slot, pick));
            stream.codes.push(pick);
            stream.end = (stream.codes.len() >= budget.frames * FRAME_CODES).then_some(budget.end);
        }
    }
}

impl Stream {
    /// The place of the next token in its frame.
    fn slot(&self) -> usize {
        self.codes.len() % FRAME_CODES
    }
}
