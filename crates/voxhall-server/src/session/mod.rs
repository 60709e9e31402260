//! Speaks text that arrives in pieces over one connection, an utterance after another.
//!
//! An utterance is the text up to a flush. Only the one being spoken is in the engine.

pub(crate) mod socket;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout_at};
use voxhall_engine::{Delivery, Dictation, Request};

use crate::Server;
use crate::budget::memory::{Holding, size_of_voice, voices_of};
use crate::error::ApiError;
use crate::http::body::MAX_BYTES;
use crate::speech::order::Plan;
use crate::speech::pieces::{self, Filing, Piece, Pieces};

/// After this long, a sentence that looks finished is spoken without seeing how the next one starts.
const SETTLE: Duration = Duration::from_millis(300);
/// After this long, all the text so far is spoken, which frees its key's stream until more comes.
const SUSPEND: Duration = Duration::from_secs(20);
const MAX_WAITING: usize = 256;
const MAX_WAITING_BYTES: usize = MAX_BYTES;

pub(crate) struct Session {
    server: Server,
    speaking: Option<Pieces>,
    /// One of the key's, for as long as the engine is at work.
    stream: Option<OwnedSemaphorePermit>,
    /// For the utterance being spoken, until it is flushed.
    dictating: Option<Dictating>,
    /// Whether the first of `waiting` is the rest of the utterance being spoken.
    is_suspended: bool,
    waiting: VecDeque<Result<Utterance, ApiError>>,
    /// The bytes of text in the utterance being spoken.
    spoken_bytes: usize,
    /// Stands for that text, and for the utterances that wait.
    holding: Holding,
    /// The scripts of stray words that were left out, until they have been reported.
    pub unspoken: BTreeSet<&'static str>,
    last_text: Instant,
    is_settled: bool,
}

struct Utterance {
    plan: Plan,
    /// Holds the text so far.
    request: Request,
    filing: Filing,
    is_open: bool,
}

struct Dictating {
    dictation: Dictation,
    /// The same settings, with no text.
    rest: Utterance,
}

impl Session {
    pub fn new(server: Server) -> Self {
        let (speaking, dictating, is_suspended, waiting) = Default::default();
        Self {
            holding: server.holding(),
            spoken_bytes: 0,
            unspoken: BTreeSet::new(),
            server,
            speaking,
            stream: None,
            dictating,
            is_suspended,
            waiting,
            last_text: Instant::now(),
            is_settled: true,
        }
    }

    /// Whether there is an utterance that has not been flushed.
    pub fn is_open(&self) -> bool {
        self.dictating.is_some() || matches!(self.waiting.back(), Some(Ok(last)) if last.is_open)
    }

    pub fn is_idle(&self) -> bool {
        self.speaking.is_none() && self.waiting.is_empty()
    }

    /// Whether there is something to say without more text.
    pub fn is_speaking(&self) -> bool {
        let lacks_text = |next: &Utterance| next.is_open && next.request.text.is_empty();
        self.speaking.is_some()
            || self.waiting.front().is_some_and(|next| !next.as_ref().is_ok_and(lacks_text))
    }

    /// Adds text to the open utterance, or starts one with these settings. Text that is refused fails it.
    pub fn push(&mut self, text: &str, plan: &Plan, filing: &Filing) -> Result<(), ApiError> {
        if !text.is_empty() {
            (self.last_text, self.is_settled) = (Instant::now(), false);
        }
        let outcome = self.count(text.len()).and_then(|()| self.add(text, plan, filing));
        outcome.or_else(|error| self.fail(error))
    }

    fn add(&mut self, text: &str, plan: &Plan, filing: &Filing) -> Result<(), ApiError> {
        plan.refuse_zip()?;
        let too_much = || ApiError::invalid("text", "too much text is waiting to be spoken");
        if let Some(Dictating { dictation, .. }) = &mut self.dictating {
            self.spoken_bytes += text.len();
            return if self.spoken_bytes > MAX_WAITING_BYTES {
                Err(too_much())
            } else {
                Ok(dictation.push(text)?)
            };
        }
        if self.waiting_bytes() + text.len() > MAX_WAITING_BYTES
            || !self.is_open() && self.waiting.len() >= MAX_WAITING
        {
            return Err(too_much());
        }
        if !self.is_open() {
            // A client that always kept one waiting would be cut off in the middle of it.
            if self.server.is_closing() && !self.is_idle() {
                return Err(ApiError::unavailable("the server is stopping"));
            }
            self.waiting.push_back(Ok(Utterance {
                plan: plan.clone(),
                request: Request::clone(&plan.request),
                filing: filing.clone(),
                is_open: true,
            }));
        }
        self.waiting.back_mut().into_iter().flatten().for_each(|last| last.request.text.push_str(text));
        Ok(())
    }

    fn waiting_bytes(&self) -> usize {
        let requests = self.waiting.iter().flatten().map(|utterance| &utterance.request);
        let mut voices: Vec<_> = requests.clone().flat_map(voices_of).collect();
        voices.sort_by_key(|voice| voice.id());
        voices.dedup_by_key(|voice| voice.id());
        let mut lists: Vec<_> = requests.clone().flat_map(|request| &request.pronunciations).collect();
        lists.sort_by_key(|list| Arc::as_ptr(list));
        lists.dedup_by_key(|list| Arc::as_ptr(list));
        let others = voices.into_iter().map(size_of_voice).chain(lists.iter().map(|list| list.bytes()));
        requests.map(|request| request.text.len()).chain(others).sum()
    }

    /// Fits the holding to the utterances, and to `more` bytes. Their plans hold their voices.
    fn count(&mut self, more: usize) -> Result<(), ApiError> {
        let waiting = self.waiting.iter().flatten().map(|utterance| size_of_request(&utterance.request));
        let spoken = if self.speaking.is_some() { self.spoken_bytes } else { 0 };
        self.holding.resize(waiting.sum::<usize>() + spoken + more)
    }

    pub fn flush(&mut self) {
        self.dictating = None;
        self.waiting.back_mut().into_iter().flatten().for_each(|last| last.is_open = false);
    }

    /// Puts an error in the place of the open utterance, or else after the last. It comes back if too many wait.
    pub fn fail(&mut self, error: ApiError) -> Result<(), ApiError> {
        if self.dictating.is_some() {
            self.cancel();
        }
        self.waiting.pop_back_if(|last| last.as_ref().is_ok_and(|last| last.is_open));
        if self.waiting.len() >= MAX_WAITING {
            return Err(error);
        }
        self.waiting.push_back(Err(error));
        Ok(())
    }

    /// Drops all text and audio that has not been given out.
    pub fn cancel(&mut self) {
        (self.speaking, self.stream, self.dictating, self.is_suspended) = (None, None, None, false);
        self.waiting.clear();
    }

    /// Each utterance ends with [`Piece::End`] or an error. This waits for ever if there is none, and may
    /// be given up without losing anything.
    pub async fn next(&mut self) -> Result<Piece, ApiError> {
        loop {
            let Some(pieces) = &mut self.speaking else {
                // What has been spoken, refused or cancelled is given back.
                drop(self.count(0));
                let is_blank = |next: &Utterance| next.request.text.is_empty();
                let next = self
                    .waiting
                    .pop_front_if(|next| !next.as_ref().is_ok_and(|next| next.is_open && is_blank(next)));
                match next.transpose()? {
                    Some(next) if is_blank(&next) => return Ok(Piece::End { is_truncated: false }),
                    Some(next) => self.start(next)?,
                    None => std::future::pending().await,
                }
                continue;
            };
            let piece = match &self.dictating {
                None => pieces.next().await,
                Some(Dictating { dictation, .. }) => {
                    let patience = if self.is_settled { SUSPEND } else { SETTLE };
                    let Ok(piece) = timeout_at(self.last_text + patience, pieces.next()).await else {
                        dictation.settle();
                        if std::mem::replace(&mut self.is_settled, true) {
                            self.waiting.extend(self.dictating.take().map(|dictating| Ok(dictating.rest)));
                            self.is_suspended = true;
                        }
                        continue;
                    };
                    piece
                }
            };
            if let Some(Ok(Piece::Unspoken(scripts))) = piece {
                self.unspoken.extend(scripts);
                continue;
            }
            if let Some(Ok(
                piece @ (Piece::Sentence(_) | Piece::Audio(_) | Piece::Note(_) | Piece::File(_)),
            )) = piece
            {
                return Ok(piece);
            }
            (self.speaking, self.stream, self.dictating) = (None, None, None);
            match (piece, std::mem::take(&mut self.is_suspended)) {
                (None, _) | (Some(Ok(Piece::End { is_truncated: false })), true) => {}
                (Some(end), _) => return end,
            }
        }
    }

    fn start(&mut self, mut rest: Utterance) -> Result<(), ApiError> {
        let text = std::mem::take(&mut rest.request.text);
        self.spoken_bytes = text.len();
        let mut request = rest.request.clone();
        (request.text, request.delivery) = (text, Delivery::Live);
        let stream = self.server.take_stream()?;
        let (speech, dictation) = self.server.engine()?.dictate(request)?;
        self.stream = stream;
        self.speaking = Some(pieces::encode(self.server.clone(), speech, &rest.plan, rest.filing.clone()));
        self.dictating = rest.is_open.then_some(Dictating { dictation, rest });
        Ok(())
    }
}

fn size_of_request(request: &Request) -> usize {
    let names = [&request.voice, &request.language, &request.instructions].into_iter().flatten();
    let cast = request.cast.iter().map(|(name, part)| name.len() + size_of_request(part));
    size_of::<Request>() + request.text.capacity() + names.map(String::len).chain(cast).sum::<usize>()
}
