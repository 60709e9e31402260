//! Prepares a request's text on the text thread, one segment ahead of the model.

use std::collections::VecDeque;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex};

use voxhall_text::{Boundary, Segment, Segmenter, SpeakingTime, Word};

use crate::error::contain;
use crate::sync::lock;
use crate::{Error, Family, Options};

const SENTENCE_PAUSE: f64 = 0.15;
const PARAGRAPH_PAUSE: f64 = 0.35;

/// Work for the text thread, which rings the bell after each task.
pub(crate) type TextTask = Box<dyn FnOnce() + Send>;

pub(super) struct Passage<F: Family> {
    pub segment: F::Segment,
    /// The text that it starts, if it starts any.
    pub sentence: Option<String>,
    /// What it says, and each word of that. Both are empty unless the words were asked for.
    pub text: String,
    pub words: Vec<Word>,
    /// The seconds of silence that follow it.
    pub pause: f64,
    /// In fewer seconds than this, the model cannot have said it.
    pub shortest: f64,
    /// How many takes of it have been thrown away.
    pub retakes: u64,
}

/// What the text thread hands back.
type Reply<F> = Result<Vec<Passage<F>>, Error>;

pub(super) struct Script<F: Family> {
    family: Arc<F>,
    options: Arc<Options>,
    text_thread: SyncSender<TextTask>,
    /// A caller who dictates adds to it.
    unread: Arc<Mutex<Segmenter>>,
    /// Set while the text thread has been asked for more.
    reply: Option<Arc<Mutex<Option<Reply<F>>>>>,
    pub passages: VecDeque<Passage<F>>,
}

impl<F: Family> Script<F> {
    pub fn new(
        family: Arc<F>,
        options: Arc<Options>,
        unread: Arc<Mutex<Segmenter>>,
        text_thread: SyncSender<TextTask>,
    ) -> Self {
        Self { family, options, text_thread, unread, reply: None, passages: VecDeque::new() }
    }

    pub fn is_finished(&self) -> bool {
        self.passages.is_empty() && self.reply.is_none() && lock(&self.unread).is_finished()
    }

    /// Collects what the text thread has prepared, and asks for more if nothing is in hand.
    pub fn refill(&mut self) -> Result<(), Error> {
        if let Some(passages) = self.reply.as_ref().and_then(|reply| lock(reply).take()) {
            self.reply = None;
            self.passages.extend(passages?);
        }
        if self.reply.is_some() || !self.passages.is_empty() || !lock(&self.unread).is_ready() {
            return Ok(());
        }
        let (family, options, unread) = (self.family.clone(), self.options.clone(), self.unread.clone());
        let reply = Arc::downgrade(self.reply.insert(Arc::default()));
        let task = move || {
            if let Some(reply) = reply.upgrade() {
                let prepared = contain(|| prepare(family.as_ref(), &options, &unread));
                *lock(&reply) = Some(prepared);
            }
        };
        // Each job has at most one task there, so the channel fills only if that thread is stuck.
        self.text_thread.try_send(Box::new(task)).map_err(|_| Error::Unavailable)
    }
}

fn prepare<F: Family>(family: &F, options: &Options, unread: &Mutex<Segmenter>) -> Reply<F> {
    let Some(text) = std::iter::from_fn(|| lock(unread).next()).find(Segment::has_words) else {
        return Ok(Vec::new());
    };
    let segments = family.prepare(&text.text, options)?;
    let is_checked = family.info().may_stop_early && segments.len() == 1;
    let shortest = if is_checked { SpeakingTime::of(&text.text).shortest } else { 0.0 };
    let all_words = if options.wants_words { text.words() } else { Vec::new() };
    let passage = |segment| {
        let (text, words) = match family.words_of(&segment).and_then(|part| all_words.get(part)) {
            _ if !options.wants_words => Default::default(),
            Some(part) if part.len() < all_words.len() => {
                (part.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" "), part.to_vec())
            }
            _ => (text.text.clone(), all_words.clone()),
        };
        Passage { segment, sentence: None, text, words, pause: 0.0, shortest, retakes: 0 }
    };
    let mut passages: Vec<_> = segments.into_iter().map(passage).collect();
    if let Some(last) = passages.last_mut() {
        let pause = match text.boundary {
            Boundary::Sentence => SENTENCE_PAUSE,
            Boundary::Paragraph => PARAGRAPH_PAUSE,
            Boundary::Continuation | Boundary::End => 0.0,
        };
        last.pause = pause / f64::from(options.speed);
    }
    if let Some(first) = passages.first_mut() {
        first.sentence = Some(text.text);
    }
    Ok(passages)
}
