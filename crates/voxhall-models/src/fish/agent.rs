//! fish-agent, which hears speech and answers in text and speech together.

use std::collections::VecDeque;

use anyhow::Result;
use candle_core::Tensor;
use voxhall_engine::model::{Due, Fault, Worker};
use voxhall_engine::{Answer, Chat, Codes};

use super::take::{Choice, Take};
use super::talker::Talker;
use crate::nn::decoder::PrefixKey;
use crate::nn::{Codebooks, Draw};
use crate::noise::Noise;
use crate::tokenizer::Speller;

pub(super) struct Agent {
    pub talker: Talker,
    pub context: usize,
}

pub(super) struct Task {
    /// It has no pages while it waits for room, and once it has ended.
    pub take: Take,
    /// The most rows in all.
    limit: usize,
    speller: Speller,
    outbox: VecDeque<Answer>,
    has_ended: bool,
}

impl Agent {
    pub fn step_with(
        &self,
        tasks: &mut [&mut Task],
        choose: impl FnMut(Choice, &Draw, &Tensor) -> Result<Tensor>,
    ) -> Result<()> {
        let draws: Vec<_> = tasks.iter().map(|task| task.take.sequence.draws_next()).collect();
        self.talker.advance(&mut tasks.iter_mut().map(|task| &mut task.take).collect::<Vec<_>>(), choose)?;
        tasks
            .iter_mut()
            .zip(draws)
            .filter(|(_, has_drawn)| *has_drawn)
            .try_for_each(|(task, _)| self.report(task))
    }

    fn report(&self, Task { take, limit, speller, outbox, has_ended }: &mut Task) -> Result<()> {
        let (framing, row) = (&self.talker.framing, take.drawn().next_back().filter(|_| !take.has_stopped));
        let frame = row.filter(|row| row[1] != Codebooks::NONE);
        let token = row.map(|row| row[0]).filter(|token| !framing.controls.contains(token));
        *has_ended = take.has_stopped || take.len() == *limit;
        outbox.extend(
            speller.push(&framing.tokenizer, token, *has_ended || frame.is_some())?.map(Answer::Text),
        );
        let codes = |row: &[u32]| Codes {
            codebooks: framing.books,
            values: row[1..].iter().map(|code| code - framing.shift()).collect(),
        };
        outbox.extend(frame.map(codes).map(Answer::Codes));
        if *has_ended {
            let (prompt_tokens, tokens) = (take.sequence.prompt_len, take.drawn().len());
            outbox.push_back(Answer::End { prompt_tokens, tokens, is_truncated: !take.has_stopped });
            take.sequence.pages.clear();
        }
        Ok(())
    }
}

impl Worker for Agent {
    type Input = Chat;
    type Output = Answer;
    type Task = Task;

    fn prepare(&self, chat: Chat) -> Result<Task, Fault> {
        let mut take = Take::new(&self.talker, &chat.sampling, Noise::new(chat.seed));
        take.rows = self.talker.framing.conversation(&chat.messages)?;
        take.sequence.prompt_len = take.len();
        let limit = self.talker.paging.chat_limit(self.context, take.len(), chat.sampling.max_tokens)?;
        // The last row must be fed, to get logits.
        take.sequence.keys = PrefixKey::of_rows(&take.rows[..take.rows.len() - take.width], take.width);
        Ok(Task { take, limit, speller: Speller::default(), outbox: VecDeque::new(), has_ended: false })
    }

    fn poll(&self, Task { take, limit, outbox, has_ended, .. }: &mut Task) -> Result<Due<Answer>, Fault> {
        if let Some(answer) = outbox.pop_front() {
            return Ok(Due::Output(answer));
        }
        if *has_ended {
            return Ok(Due::Done);
        }
        let sequence = &mut take.sequence;
        if !self.talker.paging.admit(sequence, &self.talker.pool, *limit) {
            return Ok(Due::Crowded);
        }
        let cost = self.talker.cost(sequence.next_positions().len(), sequence.draws_next());
        Ok(Due::Step { kind: 0, cost })
    }

    fn step(&self, _: u8, tasks: &mut [&mut Task]) -> Result<(), Fault> {
        Ok(self.step_with(tasks, |_, draw, logits| draw.sample(self.talker.backend, logits))?)
    }
}
