//! Prepares a request's text on the text thread, one segment ahead of the model.

use std::collections::VecDeque;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex};

use voxhall_text::{Boundary, Segment, SpeakingTime, Word, word_ranges};

use super::cast::CastMember;
use super::reader::{ScriptItem, ScriptReader};
use crate::api::Error;
use crate::api::error::contain;
use crate::executor::Preparation;
use crate::model::Options;
use crate::model::erased::Opaque;
use crate::sync::lock;

/// In seconds, from the last sound of one segment to the first of the next.
const SENTENCE_PAUSE: f64 = 0.3;
const LINE_PAUSE: f64 = 0.4;
const PARAGRAPH_PAUSE: f64 = 0.65;

pub(super) struct Passage {
    pub member: Arc<CastMember>,
    pub segment: Opaque,
    /// The text that it starts, as written, if it starts any.
    pub sentence: Option<String>,
    /// What it says, and the written word behind each word of that. Both are empty unless they were asked for.
    pub text: String,
    pub words: Vec<Word>,
    /// The seconds of silence that the caller wants before it.
    pub silence: f64,
    /// The seconds of pause that its punctuation calls for.
    pub pause: f64,
    /// In fewer seconds than this, the model cannot have said it.
    pub shortest: f64,
    /// A take that goes quiet after fewer seconds of speech than this has not said it all.
    pub brisk: f64,
    /// Whether a tag or an instruction tells the model how to say it.
    pub is_directed: bool,
    /// Whether it should be as loud as the rest. A whisper should not.
    pub is_levelled: bool,
    /// How many takes of it have been thrown away.
    pub retakes: u64,
}

/// What the text thread hands back: seconds of silence, and then passages.
type Prepared = Result<(f64, Vec<Passage>), Error>;

pub(super) struct Script {
    text_thread: SyncSender<Preparation>,
    /// A caller who dictates adds to it.
    unread: Arc<Mutex<ScriptReader>>,
    /// Set while the text thread has been asked for more.
    reply: Option<Arc<Mutex<Option<Prepared>>>>,
    pub passages: VecDeque<Passage>,
    /// In seconds, after the last passage so far.
    pub silence: f64,
}

impl Script {
    pub fn new(unread: Arc<Mutex<ScriptReader>>, lead_in: f64, text_thread: SyncSender<Preparation>) -> Self {
        Self { text_thread, unread, reply: None, passages: VecDeque::new(), silence: lead_in }
    }

    pub fn is_finished(&self) -> bool {
        self.passages.is_empty() && self.reply.is_none() && lock(&self.unread).is_finished()
    }

    /// Whether there is nothing to say or to prepare until the caller sends more text.
    pub fn lacks_text(&self) -> bool {
        self.passages.is_empty() && self.reply.is_none() && !self.is_finished()
    }

    /// Collects what the text thread has prepared, and asks for more if nothing is in hand.
    pub fn refill(&mut self) -> Result<(), Error> {
        if let Some(reply) = self.reply.as_ref().and_then(|reply| lock(reply).take()) {
            let (silence, mut passages) = reply?;
            (self.reply, self.silence) = (None, self.silence + silence);
            if let Some(first) = passages.first_mut() {
                first.silence = std::mem::take(&mut self.silence);
            }
            self.passages.extend(passages);
        }
        if self.reply.is_some() || !self.passages.is_empty() || !lock(&self.unread).may_be_ready() {
            return Ok(());
        }
        let unread = self.unread.clone();
        let reply = Arc::downgrade(self.reply.insert(Arc::default()));
        let task = move || {
            if let Some(reply) = reply.upgrade() {
                let prepared = contain(|| prepare(&unread));
                *lock(&reply) = Some(prepared);
            }
        };
        // Each job has at most one task there, so the channel fills only if that thread is stuck.
        self.text_thread.try_send(Box::new(task)).map_err(|_| Error::Unavailable)
    }
}

fn prepare(unread: &Mutex<ScriptReader>) -> Prepared {
    let mut silence = 0.0;
    loop {
        let item = lock(unread).next().transpose()?;
        match item {
            None => return Ok((silence, Vec::new())),
            Some(ScriptItem::Silence(length)) => silence += length.as_secs_f64(),
            Some(ScriptItem::Say { member, segment, turn }) => {
                return Ok((silence, passages(&member, &segment, turn)?));
            }
        }
    }
}

/// A member's options as its model is given them.
pub(super) fn options_of(CastMember { model, options, .. }: &CastMember) -> Options {
    let longest = model.info.longest_reference;
    let reference = options.reference.as_ref().map(|reference| reference.ending_in_silence(longest));
    Options { reference, ..options.clone() }
}

fn passages(member: &Arc<CastMember>, source: &Segment, turn: String) -> Result<Vec<Passage>, Error> {
    let CastMember { model, options, .. } = member.as_ref();
    let said = &source.text;
    // A model that is told whose turn it is reads no phonemes.
    let phonetics = if turn.is_empty() { source.phonetics.clone() } else { Vec::new() };
    let segments = model.family.prepare(&(turn + said), &Options { phonetics, ..options_of(member) })?;
    let is_checked = model.info.may_stop_early && segments.len() == 1;
    let SpeakingTime { shortest, brisk, .. } = SpeakingTime::of(if is_checked { said } else { "" });
    let is_directed = source.has_tags || options.instructions.is_some() && model.info.follows_instructions;
    let is_levelled = model.info.samples_tokens && !source.has_tags;
    let (all_words, ranges) =
        if options.wants_words { (source.words(), word_ranges(said)) } else { Default::default() };
    let passage = |segment| {
        let (text, words) =
            match model.family.words_of(&segment).filter(|part| ranges.get(part.clone()).is_some()) {
                _ if !options.wants_words => Default::default(),
                Some(part) if part.len() < ranges.len() => {
                    let words = ranges[part.clone()].iter().map(|word| &said[word.clone()]);
                    (words.collect::<Vec<_>>().join(" "), all_words[part].to_vec())
                }
                _ => (said.clone(), all_words.clone()),
            };
        Passage {
            member: member.clone(),
            segment,
            sentence: None,
            text,
            words,
            silence: 0.0,
            pause: 0.0,
            shortest,
            brisk,
            is_directed,
            is_levelled,
            retakes: 0,
        }
    };
    let mut passages: Vec<_> = segments.into_iter().map(passage).collect();
    if let Some(last) = passages.last_mut() {
        let pause = match source.boundary {
            Boundary::Sentence => SENTENCE_PAUSE,
            Boundary::Line => LINE_PAUSE,
            Boundary::Paragraph => PARAGRAPH_PAUSE,
            _ => 0.0,
        };
        last.pause = pause / f64::from(options.speed);
    }
    if let Some(first) = passages.first_mut() {
        first.sentence = Some(source.written());
    }
    Ok(passages)
}
