//! Prepares a request's text on the text thread, one segment ahead of the model.

use std::collections::VecDeque;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex};

use voxhall_text::{Boundary, Segmenter, SpeakingTime};

use crate::error::contain;
use crate::sync::lock;
use crate::{Error, Family, Options};

const SENTENCE_PAUSE: f64 = 0.15;
const PARAGRAPH_PAUSE: f64 = 0.35;

/// Work for the text thread, which rings the bell after each task.
pub(crate) type TextTask = Box<dyn FnOnce() + Send>;

pub(super) struct Passage<F: Family> {
    pub segment: F::Segment,
    /// The seconds of silence that follow it.
    pub pause: f64,
    /// In fewer seconds than this, the model cannot have said it.
    pub shortest: f64,
    /// How many takes of it have been thrown away.
    pub retakes: u64,
}

/// What the text thread hands back: the unread text and the next passages, or `None` at the end.
type Reply<F> = Result<Option<(Segmenter, Vec<Passage<F>>)>, Error>;

pub(super) struct Script<F: Family> {
    family: Arc<F>,
    options: Arc<Options>,
    text_thread: SyncSender<TextTask>,
    reply: Arc<Mutex<Option<Reply<F>>>>,
    /// `None` while the text thread has it, and after the end.
    unread: Option<Segmenter>,
    is_read: bool,
    pub passages: VecDeque<Passage<F>>,
}

impl<F: Family> Script<F> {
    pub fn new(
        family: Arc<F>,
        options: Arc<Options>,
        text: String,
        text_thread: SyncSender<TextTask>,
    ) -> Self {
        let (reply, passages) = Default::default();
        Self {
            family,
            options,
            text_thread,
            reply,
            unread: Some(Segmenter::new(text)),
            is_read: false,
            passages,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.is_read && self.passages.is_empty()
    }

    /// Collects what the text thread has prepared, and asks for more if nothing is in hand.
    pub fn refill(&mut self) -> Result<(), Error> {
        if let Some(reply) = lock(&self.reply).take() {
            match reply? {
                Some((unread, passages)) => {
                    self.unread = Some(unread);
                    self.passages.extend(passages);
                }
                None => self.is_read = true,
            }
        }
        let Some(unread) = self.unread.take_if(|_| self.passages.is_empty()) else { return Ok(()) };
        let (family, options, reply) =
            (self.family.clone(), self.options.clone(), Arc::downgrade(&self.reply));
        let task = move || {
            if let Some(reply) = reply.upgrade() {
                let prepared = contain(|| prepare(family.as_ref(), &options, unread));
                *lock(&reply) = Some(prepared);
            }
        };
        // Each job has at most one task there, so the channel fills only if that thread is stuck.
        self.text_thread.try_send(Box::new(task)).map_err(|_| Error::Unavailable)
    }
}

fn prepare<F: Family>(family: &F, options: &Options, mut unread: Segmenter) -> Reply<F> {
    let Some(text) = unread.find(|segment| segment.has_words()) else { return Ok(None) };
    let segments = family.prepare(&text.text, options)?;
    let is_checked = family.info().may_stop_early && segments.len() == 1;
    let shortest = if is_checked { SpeakingTime::of(&text.text).shortest } else { 0.0 };
    let passage = |segment| Passage { segment, pause: 0.0, shortest, retakes: 0 };
    let mut passages: Vec<_> = segments.into_iter().map(passage).collect();
    if let Some(last) = passages.last_mut() {
        let pause = match text.boundary {
            Boundary::Sentence => SENTENCE_PAUSE,
            Boundary::Paragraph => PARAGRAPH_PAUSE,
            Boundary::Continuation | Boundary::End => 0.0,
        };
        last.pause = pause / f64::from(options.speed);
    }
    Ok(Some((unread, passages)))
}
