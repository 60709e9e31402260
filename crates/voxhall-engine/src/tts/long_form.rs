//! Speaks a long text as many requests at once, and gives their audio back in order.
//!
//! A text chunk's audio depends only on the text and the settings, and not on what is spoken beside it. So a
//! long-form job can be taken up again at any text chunk.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use voxhall_text::Boundary;

use super::ValidatedRequest;
use super::reader::{ScriptItem, ScriptReader};
use super::spec::{JobSpec, VoiceStates};
use crate::api::{Delivery, Error, Remarks, Request, SpeechStream, Spoken};
use crate::engine::Engine;
use crate::sync::lock;

/// A text chunk ends with the sentence that takes it past this many characters, or anywhere after twice as many.
const TEXT_CHUNK_CHARS: usize = 250;
const CHARS_PER_SECOND: f64 = 15.0;
/// Sets the text chunks' seeds apart, below those of retakes.
const SEED_STEP: u64 = 1 << 32;

/// A few sentences of a long-form job.
#[non_exhaustive]
pub struct TextChunk {
    /// Counted from 0. Every chapter has at least one text chunk.
    pub chapter: usize,
    pub ends_chapter: bool,
    /// In characters of its chapter, as are the spans of its words.
    pub span: Range<usize>,
    /// Its words are timed from its own start.
    pub spoken: Spoken,
}

struct Pending {
    text_chunk: TextChunk,
    speech: SpeechStream,
    /// The members that it is the first to speak for. Later text chunks wait to inherit their sound.
    introduces: Vec<usize>,
    voice_states: Arc<Mutex<VoiceStates>>,
    is_skipped: bool,
}

pub struct LongFormJob<'a> {
    engine: &'a Engine,
    reader: ScriptReader,
    chapters: std::vec::IntoIter<String>,
    /// Where the next text chunk starts. `None` after the last.
    place: Option<(usize, usize)>,
    /// How many text chunks have been read, and how many of them are not wanted.
    count: usize,
    skipped: usize,
    /// Each member's latest speaker mark, and all that it has had.
    turns: HashMap<usize, String>,
    heard: HashSet<(usize, String)>,
    voice_states: VoiceStates,
    pending: VecDeque<Pending>,
}

impl Engine {
    /// Speaks chapters in place of the request's text. It keeps twice
    /// [`max_streams`](crate::Limits::max_streams) requests in the engine, so the limits must let half of them wait.
    pub fn speak_long_form(&self, request: Request, chapters: Vec<String>) -> Result<LongFormJob<'_>, Error> {
        request.refuse_duration()?;
        let request = Request {
            text: chapters.join("\n\n"),
            // Each text chunk's seed is derived from it.
            seed: Some(request.seed_or_any()),
            delivery: Delivery::Whole,
            as_codes: false,
            ..request
        };
        let (mut cast, _) = ValidatedRequest::new(&self.registry, request, 0, false)?.into_parts();
        // All the text chunks go to one replica, which made what they inherit.
        cast.move_to_least_loaded(&self.executors);
        let mut chapters = chapters.into_iter();
        Ok(LongFormJob {
            engine: self,
            reader: ScriptReader::new(cast, chapters.next().unwrap_or_default()),
            chapters,
            place: Some((0, 0)),
            count: 0,
            skipped: 0,
            turns: HashMap::new(),
            heard: HashSet::new(),
            voice_states: VoiceStates::new(),
            pending: VecDeque::new(),
        })
    }
}

impl LongFormJob<'_> {
    pub fn sample_rate(&self) -> u32 {
        self.reader.cast.lead.model.info.sample_rate
    }

    /// As [`SpeechStream::stretch`].
    pub fn stretch(&self) -> f32 {
        self.reader.cast.stretch()
    }

    pub fn remarks(&self) -> Remarks {
        self.reader.cast.remarks()
    }

    /// Leaves out the first text chunks. Call it before any is asked for. The few that settle how a voice sounds are
    /// spoken again, unheard.
    pub fn start_after(&mut self, text_chunks: usize) {
        self.skipped = text_chunks;
    }

    fn fill(&mut self) -> Result<(), Error> {
        let window = self.engine.limits().max_streams.saturating_mul(2);
        while self.pending.len() < window
            && self.pending.back().is_none_or(|last| last.introduces.is_empty())
            && let Some((chapter, start)) = self.place
        {
            let mut spec = JobSpec::of(&self.reader.cast);
            spec.seed = spec.seed.wrapping_add(self.count as u64 * SEED_STEP);
            spec.lead_in = if self.count == 0 { spec.lead_in } else { 0.0 };
            spec.text_chunk = Some(self.count);
            let (mut items, text_chunk) = self.read(chapter, start)?;
            let introduces = self.introductions(&mut items);
            self.count += 1;
            let is_skipped = self.count <= self.skipped;
            if !is_skipped || !introduces.is_empty() {
                lock(&spec.voice_states).clone_from(&self.voice_states);
                let voice_states = spec.voice_states.clone();
                let mut reader = ScriptReader::new(self.reader.cast.clone(), String::new());
                reader.ahead = items.into();
                let speech = self.engine.submit(spec, Arc::new(Mutex::new(reader)))?;
                self.pending.push_back(Pending { text_chunk, speech, introduces, voice_states, is_skipped });
            }
        }
        Ok(())
    }

    fn read(&mut self, chapter: usize, start: usize) -> Result<(Vec<ScriptItem>, TextChunk), Error> {
        let mut items = Vec::new();
        let mut size = 0;
        let mut end = start;
        let mut may_end = true;
        while size < if may_end { TEXT_CHUNK_CHARS } else { 2 * TEXT_CHUNK_CHARS } {
            let Some(item) = self.reader.next().transpose()? else { break };
            match &item {
                ScriptItem::Say { segment, .. } => {
                    size += segment.text.chars().count();
                    (end, may_end) = (segment.span.end, segment.boundary != Boundary::Continuation);
                }
                ScriptItem::Silence(length) => size += 1 + (length.as_secs_f64() * CHARS_PER_SECOND) as usize,
            }
            items.push(item);
        }
        let ends_chapter = self.reader.segmenter.is_finished();
        self.place = Some((chapter, end));
        if ends_chapter {
            self.place =
                self.chapters.next().map(|text| self.reader.turn_to(text)).map(|()| (chapter + 1, 0));
        }
        Ok((items, TextChunk { chapter, ends_chapter, span: start..end, spoken: Spoken::default() }))
    }

    /// Tells each member whose turn it was, and finds those that have a new voice to settle.
    fn introductions(&mut self, items: &mut [ScriptItem]) -> Vec<usize> {
        let mut new = Vec::new();
        let mut reminded = HashSet::new();
        for item in items {
            let ScriptItem::Say { member, segment, turn } = item else { continue };
            let current = self.turns.entry(member.number).or_default();
            if reminded.insert(member.number) && !segment.starts_turn() {
                turn.clone_from(current);
            }
            if let Some(mark) = segment.last_turn_mark() {
                mark.clone_into(current);
            }
            if member.model.info.samples_tokens && self.heard.insert((member.number, current.clone())) {
                new.push(member.number);
            }
        }
        new
    }

    fn next_text_chunk(&mut self) -> Result<Option<TextChunk>, Error> {
        loop {
            self.fill()?;
            let Some(Pending { mut text_chunk, mut speech, introduces, voice_states, is_skipped }) =
                self.pending.pop_front()
            else {
                return Ok(None);
            };
            text_chunk.spoken = speech.blocking_collect()?;
            self.voice_states
                .extend(lock(&voice_states).drain().filter(|(member, _)| introduces.contains(member)));
            if !is_skipped {
                // The engine goes on while the caller deals with this one.
                return self.fill().map(|()| Some(text_chunk));
            }
        }
    }
}

impl Iterator for LongFormJob<'_> {
    type Item = Result<TextChunk, Error>;

    /// Call it outside an async runtime.
    fn next(&mut self) -> Option<Self::Item> {
        self.next_text_chunk().inspect_err(|_| (self.place, self.pending) = Default::default()).transpose()
    }
}
