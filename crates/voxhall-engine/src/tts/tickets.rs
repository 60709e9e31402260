//! Decides which steps a take offers the scheduler, and how urgent they are.

use super::job::{ADVANCE, ENCODE, RENDER, SpeechJob};
use super::script::Passage;
use super::take::Take;
use crate::model::{Cost, Progress, Step};
use crate::scheduler::policy::{self, Chunk};
use crate::scheduler::{Conditions, Sequel, Ticket};

impl SpeechJob {
    /// A stream with audio ready may still advance. If it sat out until its render was due, the others
    /// would run in smaller batches and everyone would fall behind.
    pub(super) fn tickets(
        &mut self,
        take: &Take,
        progress: Progress,
        conditions: &Conditions,
    ) -> Vec<Ticket> {
        let stream = &take.stream;
        let timing = conditions.timing;
        let frame = self.member.model.info.frame;
        let together = frame.max(self.member.model.info.ready_together);
        let lacking = self.playback.plan_first_chunk(conditions, together);
        let is_starting = lacking.is_some() && !take.is_withheld && self.playback.keeps_time(conditions);
        // A take that is held back cannot meet a deadline, and must not stall others by trying.
        let firm_deadline =
            self.playback.firm_deadline(conditions).filter(|_| self.member.reviewer.is_none());
        let lead = firm_deadline.map_or(f64::INFINITY, |deadline| deadline - conditions.now);
        let cost = |step| self.member.model.family.cost(stream, step).scaled(conditions.pace);
        let wait_for = |samples: usize| match progress.end {
            None => self.playback.seconds(samples.saturating_sub(progress.ready)) * conditions.load,
            Some(_) => 0.0,
        };

        let frames = match lacking.filter(|_| !take.is_withheld) {
            Some(seconds) => ((seconds / self.playback.seconds(frame)).ceil() as usize).max(1),
            None => {
                policy::next_chunk(timing, (self.chunk / frame).max(1), lead, conditions.jobs, |frames| {
                    Chunk {
                        seconds: self.playback.seconds(frames * frame),
                        wait: wait_for(frames * frame),
                        render: cost(Step::Render { samples: frames * frame }),
                    }
                })
            }
        };
        let chunk = frames * frame;
        // A token-by-token model needs all its streams in every step, or it reads its weights for a few.
        let text_chunk = self.spec.text_chunk.filter(|_| !self.member.model.info.samples_tokens);
        let in_order = text_chunk.map(|number| policy::text_chunk_deadline(conditions.now, timing, number));
        let deadline = firm_deadline.or(in_order).unwrap_or_else(|| self.playback.soft_deadline(conditions));
        let ticket = |verb, step, deadline, leads| Ticket {
            is_firm: firm_deadline.is_some(),
            leads,
            is_starting,
            goes_alone: is_starting && verb == RENDER,
            ..Ticket::new(self.target.number, verb, deadline, cost(step))
        };

        let mut tickets = Vec::new();
        let samples = chunk.min(progress.ready);
        let is_complete = samples == chunk || progress.end.is_some();
        let backlog = self.member.model.family.backlog(stream).scaled(conditions.pace).alone();
        let after_drafts = self.member.model.family.after_drafts(stream).map(|(samples, cost)| Sequel {
            after: self.playback.seconds(samples),
            cost: cost.scaled(conditions.pace).alone(),
        });
        // A draft is held back until both the next audio and the rest can follow it in time.
        let next = (self.member.model.info.speaks_whole_segments
            && progress.end.is_none()
            && (is_starting || !take.is_audible))
            .then(|| Sequel {
                after: self.playback.lead(conditions.now) + self.playback.seconds(progress.ready),
                cost: cost(Step::Advance).alone() + backlog,
            });
        let rest = next.map(|next| after_drafts.map_or(next, |later| next.then(later)));
        let is_held = next.into_iter().chain(rest).any(|sequel| !policy::can_follow(timing, sequel));
        let can_render = !is_held && (is_complete || samples > 0 && firm_deadline.is_some());
        if can_render {
            let leads =
                is_complete || policy::is_urgent(timing, lead - cost(Step::Render { samples }).alone());
            let sequel = rest.filter(|_| is_starting).or_else(|| self.sequel(progress, conditions));
            let is_ending = progress.end.is_some() && self.member.model.info.samples_tokens && !is_starting;
            let render =
                Ticket { sequel, is_ending, ..ticket(RENDER, Step::Render { samples }, deadline, leads) };
            // A part of a chunk is worth sending early only to share the cost of another's render.
            tickets.extend((leads || render.cost.shared > 0.0).then_some(render));
        }
        if progress.end.is_none() {
            // The next frame falls due after those that are ready, less the time to make and render it.
            let spent = take.steps_into_frame(progress.ready) as f64 * cost(Step::Advance).alone();
            let making = (wait_for(progress.ready + together) - spent).max(0.0)
                + cost(Step::Render { samples: frame }).alone();
            let banked = if can_render { self.playback.seconds(progress.ready) } else { 0.0 };
            // For throughput, streams that can finish go first, and make way for others to fill the batch.
            let shift = if self.playback.keeps_time(conditions) { banked - making } else { timing.turn };
            let mut advance = ticket(ADVANCE, Step::Advance, deadline + shift, true);
            (advance.backlog, advance.sequel) = (backlog, after_drafts.filter(|_| advance.is_firm));
            let is_safe = !policy::is_urgent(timing, lead + shift - advance.cost.alone() - advance.backlog)
                && self.playback.keeps_time(conditions);
            if let Some(left) = self.priority_steps.filter(|&left| is_safe && (left > 0 || !advance.is_firm))
            {
                (advance.deadline, advance.is_firm) =
                    (self.playback.favoured_deadline(left > 0, conditions), false);
            }
            tickets.push(advance);
        }
        self.next_render = (samples, if is_complete { chunk } else { self.chunk });
        tickets
    }

    /// Each job takes such a step for itself, so a batch shares none of its cost.
    pub(super) fn encoding_ticket(&self, next: &Passage, cost: Cost, conditions: &Conditions) -> Ticket {
        let model = &next.member.model;
        // The model's own steps come between the last of these and any audio.
        let making =
            model.family.cost_of_segment(&next.segment).unwrap_or_default().alone() * model.target.pace();
        let firm_deadline = self
            .playback
            .firm_deadline(conditions)
            .map(|deadline| deadline - making * policy::SENTENCE_ALLOWANCE);
        let deadline = firm_deadline.unwrap_or_else(|| self.playback.soft_deadline(conditions));
        let cost = Cost { shared: 0.0, own: cost.alone() * conditions.pace };
        Ticket {
            is_firm: firm_deadline.is_some(),
            backlog: model.family.encoding_backlog(&next.segment).alone() * conditions.pace,
            ..Ticket::new(self.target.number, ENCODE, deadline, cost)
        }
    }

    /// The next passage, if this one is all made and that one, on the same device, gives no audio until it is too.
    fn sequel(&self, progress: Progress, conditions: &Conditions) -> Option<Sequel> {
        let is_owed = progress.end.is_some() && self.playback.keeps_time(conditions);
        let next = self.script.passages.front().filter(|next| is_owed && next.member.reviewer.is_none())?;
        let model = Some(&next.member.model).filter(|model| model.target.device == self.target.device)?;
        let cost = model.family.cost_of_segment(&next.segment)?.scaled(model.target.pace()).alone();
        Some(Sequel { after: self.playback.seconds(progress.ready) + next.silence, cost })
    }
}
