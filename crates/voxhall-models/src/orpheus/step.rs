//! One token for each stream of a batch: tensors in, and one read back.

use anyhow::Result;
use candle_core::Tensor;
use voxhall_engine::model::End;

use super::{Orpheus, Stream};
use crate::autoregressive::Sequence;
use crate::nn::decoder::PrefixKey;
use crate::nn::{Draw, Mark};
use crate::snac::FRAME_CODES;

impl Orpheus {
    /// `choose` turns logits into indices among each row's codes and the stop token.
    pub(super) fn advance_with(
        &self,
        streams: &mut [&mut Stream],
        mut choose: impl FnMut(&Draw, &Tensor) -> Result<Tensor>,
    ) -> Result<()> {
        let mut batch = Vec::new();
        for stream in streams {
            match (stream.unlearnt_voice(), &self.cloner) {
                (Some(voice), Some(cloner)) => cloner.study(voice, &self.framing)?,
                _ => batch.push(&mut **stream),
            }
        }
        batch.sort_by_key(|stream| stream.slot());
        batch.iter_mut().filter(|stream| stream.tokens.is_empty()).for_each(|stream| self.begin(stream));
        let steps = self.paging.steps(&mut batch, |stream| stream.sequence.next_positions().len());
        steps.into_iter().try_for_each(|batch| self.step(batch, &mut choose))
    }

    fn step(
        &self,
        batch: &mut [&mut Stream],
        choose: impl FnMut(&Draw, &Tensor) -> Result<Tensor>,
    ) -> Result<()> {
        let places = Sequence::places(batch.iter().map(|stream| &stream.sequence))?;

        let (mut tokens, mut rows, mut speakers) = (Vec::new(), Vec::new(), Vec::new());
        for stream in batch {
            tokens.extend(&stream.tokens[stream.sequence.feed()]);
            if stream.sequence.fed() == stream.tokens.len() {
                rows.push((tokens.len() as u32 - 1, stream.slot()));
                speakers.push(stream);
            }
        }
        let marks: Vec<_> = speakers.iter().map(|stream| &stream.marks[stream.slot()][..]).collect();
        let chances =
            speakers.iter().map(|stream| (stream.sampler, stream.noise.uniform(stream.codes.len())));
        let picks =
            self.talker.step((&tokens, &places), &rows, &Draw::new(chances, &marks.concat())?, choose)?;
        speakers.into_iter().zip(picks).for_each(|(stream, pick)| self.accept(stream, pick));
        Ok(())
    }

    /// Writes the prompt, and takes over any pages that are known for its examples.
    fn begin(&self, stream: &mut Stream) {
        let voice = stream.segment.voice.as_ref().and_then(|voice| voice.tokens.get());
        let examples = voice.unwrap_or(&stream.carry.opening);
        stream.sequence.keys = PrefixKey::of_tokens(examples);
        self.paging.reuse(&mut stream.sequence);
        stream.tokens = [&examples[..], &stream.segment.turn].concat();
        // The makers' repetition penalty counts the prompt too.
        for (slot, index) in stream.tokens.iter().filter_map(|&token| self.framing.choice(token)) {
            if let mark @ Mark::Free = &mut stream.marks[slot][index] {
                *mark = Mark::Repeated;
            }
        }
    }

    fn accept(&self, stream: &mut Stream, pick: u32) {
        self.paging.remember(&mut stream.sequence);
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
