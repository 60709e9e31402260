//! Speaks text that arrives in pieces over one connection, an utterance after another.
//!
//! An utterance is the text up to a flush. Only the one being spoken holds a place in the engine, so an
//! idle connection holds none.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::{Instant, timeout_at};
use voxhall_engine::{Delivery, Dictation};

use crate::Server;
use crate::body::MAX_BYTES;
use crate::error::ApiError;
use crate::order::Plan;
use crate::pieces::{self, Filing, Piece, Pieces};

/// After this long, a sentence that looks finished is spoken without seeing how the next one starts.
const SETTLE: Duration = Duration::from_millis(300);
/// After this long, text that was never flushed is taken as flushed, which frees its place in the engine.
const ABANDON: Duration = Duration::from_secs(20);
const MAX_WAITING: usize = 256;

pub(crate) struct Session {
    server: Server,
    speaking: Option<Pieces>,
    /// For the utterance being spoken, until it is flushed.
    dictation: Option<Dictation>,
    waiting: VecDeque<Utterance>,
    last_text: Instant,
    is_settled: bool,
}

struct Utterance {
    /// Holds the text so far.
    plan: Plan,
    filing: Filing,
    is_open: bool,
}

impl Session {
    pub fn new(server: Server) -> Self {
        Self {
            server,
            speaking: None,
            dictation: None,
            waiting: VecDeque::new(),
            last_text: Instant::now(),
            is_settled: true,
        }
    }

    /// Whether there is an utterance that has not been flushed.
    pub fn is_open(&self) -> bool {
        self.dictation.is_some() || self.waiting.back().is_some_and(|last| last.is_open)
    }

    pub fn is_idle(&self) -> bool {
        self.speaking.is_none() && self.waiting.is_empty()
    }

    /// Adds text to the open utterance, or starts one with these settings.
    pub fn push(&mut self, text: &str, plan: &Plan, filing: &Filing) -> Result<(), ApiError> {
        (self.last_text, self.is_settled) = (Instant::now(), false);
        if let Some(dictation) = &mut self.dictation {
            return Ok(dictation.push(text)?);
        }
        let held: usize = self.waiting.iter().map(|utterance| utterance.plan.request.text.len()).sum();
        if held + text.len() > MAX_BYTES || !self.is_open() && self.waiting.len() >= MAX_WAITING {
            return Err(ApiError::invalid("text", "too much text is waiting to be spoken"));
        }
        if !self.is_open() {
            self.waiting.push_back(Utterance { plan: plan.clone(), filing: filing.clone(), is_open: true });
        }
        self.waiting.back_mut().into_iter().for_each(|last| last.plan.request.text.push_str(text));
        Ok(())
    }

    pub fn flush(&mut self) {
        self.dictation = None;
        self.waiting.back_mut().into_iter().for_each(|last| last.is_open = false);
    }

    /// Drops all text and audio that has not been given out.
    pub fn cancel(&mut self) {
        (self.speaking, self.dictation) = (None, None);
        self.waiting.clear();
    }

    /// Each utterance ends with [`Piece::End`] or an error. This waits for ever if there is none, and may
    /// be given up without losing anything.
    pub async fn next(&mut self) -> Result<Piece, ApiError> {
        loop {
            let Some(pieces) = &mut self.speaking else {
                match self.waiting.pop_front() {
                    Some(next) if next.plan.request.text.is_empty() && !next.is_open => {
                        return Ok(Piece::End { is_truncated: false });
                    }
                    Some(next) => self.start(next)?,
                    None => std::future::pending().await,
                }
                continue;
            };
            let piece = match &self.dictation {
                None => pieces.next().await,
                Some(dictation) => {
                    let patience = if self.is_settled { ABANDON } else { SETTLE };
                    let Ok(piece) = timeout_at(self.last_text + patience, pieces.next()).await else {
                        dictation.settle();
                        if std::mem::replace(&mut self.is_settled, true) {
                            self.flush();
                        }
                        continue;
                    };
                    piece
                }
            };
            if !matches!(piece, Some(Ok(Piece::Sentence(_) | Piece::Audio(_) | Piece::File(_)))) {
                (self.speaking, self.dictation) = (None, None);
            }
            if let Some(piece) = piece {
                return piece;
            }
        }
    }

    fn start(&mut self, Utterance { mut plan, filing, is_open }: Utterance) -> Result<(), ApiError> {
        plan.request.delivery = Delivery::Live;
        let (speech, dictation) = self.server.engine()?.dictate(plan.request)?;
        self.speaking = Some(pieces::encode(self.server.clone(), speech, plan.encoding, filing));
        self.dictation = is_open.then_some(dictation);
        Ok(())
    }
}
