//! A recording: its passages, several of which are heard at once, and the transcript that they add up to in order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use voxhall_engine::model::{Cost, Due, Fault};
use voxhall_engine::{Error, Language, Transcript, TranscriptionEvent, TranscriptionRequest};

use super::aligner::Aligner;
use super::config::BANDS;
use super::recogniser::{Question, Recogniser};
use super::thinker::{Pass, Stage, Thinker};
use crate::asr::request::take_samples;
use crate::asr::spectrum::{levelled, log_mel, mel_powers};
use crate::asr::speech::{self, FRAMES_PER_SECOND, HOP};

/// In frames. Longer ones would cost more for each word, and batch less.
const LONGEST_PASSAGE: usize = 3000;
/// The makers pad a shorter clip to this: half a second.
const LEAST_SAMPLES: usize = 8000;
/// No passage is started further than this from the earliest that has not been given out.
const MOST_AHEAD: usize = 8;

/// The kinds of step. Of those that a recording needs, the first goes first: text that is nearly done, and then
/// whatever fills the decoder's batch.
pub(super) const KINDS: [(Work, Stage); 4] = [
    (Work::Timing, Stage::Encoding),
    (Work::Timing, Stage::Reading),
    (Work::Writing, Stage::Encoding),
    (Work::Writing, Stage::Reading),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Work {
    Writing,
    Timing,
}

pub(crate) struct Task {
    /// Only if the text is to be found, and only if the times of its words are.
    recogniser: Option<Arc<Recogniser>>,
    aligner: Option<Arc<Aligner>>,
    question: Question,
    passages: VecDeque<Passage>,
    /// One at first, so that the first text comes soon.
    most_open: usize,
    /// `None` once it has been given out.
    transcript: Option<Transcript>,
    /// The characters in its text, in all and in each language.
    characters: usize,
    languages: Vec<(Language, usize)>,
    outputs: VecDeque<TranscriptionEvent>,
    pub(super) failure: Option<Fault>,
}

struct Passage {
    /// In the recording.
    seconds: Range<f64>,
    spectrum: Arc<[f32]>,
    state: State,
    text: String,
    language: Option<Language>,
}

enum State {
    Waiting,
    Open(Work, Box<Pass>),
    /// With any times of its words, from its own start.
    Heard(Vec<Range<f64>>),
}

pub(super) fn spectrum(samples: &[f32]) -> Result<Arc<[f32]>> {
    let mut samples: Vec<_> = levelled(samples).collect();
    samples.resize(samples.len().max(LEAST_SAMPLES), 0.0);
    Ok(log_mel(mel_powers(&samples, BANDS)?).0.into())
}

impl Task {
    /// Without a recogniser, the request's text is known.
    pub(super) fn new(
        mut request: TranscriptionRequest,
        recogniser: Option<Arc<Recogniser>>,
        aligner: Option<Arc<Aligner>>,
    ) -> Result<Self, Fault> {
        let question = recogniser.as_ref().map(|recogniser| recogniser.question(&request)).transpose()?;
        let wants_words = request.wants_words || recogniser.is_none();
        if wants_words && aligner.is_none() && !request.may_lack_words {
            return Err(Error::Unsupported("Qwen3-ASR cannot time words; add --aligner qwen3-aligner").into());
        }
        let aligner = aligner.filter(|_| wants_words);
        let samples = take_samples(&mut request)?;
        let seconds = |samples: usize| samples as f64 / FRAMES_PER_SECOND / HOP as f64;
        let passage = |span: Range<usize>| {
            anyhow::Ok(Passage {
                seconds: seconds(span.start)..seconds(span.end),
                spectrum: spectrum(&samples[span])?,
                state: State::Waiting,
                text: String::new(),
                language: None,
            })
        };
        let passages = if recogniser.is_some() {
            let spans = speech::passages(&speech::frames(&samples), LONGEST_PASSAGE);
            spans.into_iter().map(|span| passage(span.start * HOP..span.end * HOP)).collect::<Result<_>>()?
        } else {
            let mut whole =
                Passage { text: request.known_text.unwrap_or_default(), ..passage(0..samples.len())? };
            whole.time(aligner.as_deref())?;
            [whole].into()
        };
        let mut transcript = Transcript::default();
        transcript.seconds = seconds(samples.len());
        Ok(Self {
            recogniser,
            aligner,
            question: question.unwrap_or_default(),
            passages,
            most_open: 1,
            transcript: Some(transcript),
            characters: 0,
            languages: Vec::new(),
            outputs: VecDeque::new(),
            failure: None,
        })
    }

    pub(super) fn poll(&mut self) -> Result<Due<TranscriptionEvent>, Fault> {
        self.failure.take().map_or(Ok(()), Err)?;
        while let Some(heard) = self.passages.pop_front_if(|passage| matches!(passage.state, State::Heard(_)))
        {
            self.append(heard);
            self.most_open = MOST_AHEAD;
        }
        if let Some(output) = self.outputs.pop_front() {
            return Ok(Due::Output(output));
        }
        if self.passages.is_empty() {
            let main =
                self.languages.iter().max_by_key(|(_, characters)| characters).map(|(language, _)| language);
            let Some(mut transcript) = self.transcript.take() else { return Ok(Due::Done) };
            transcript.language = self.question.language.as_ref().or(main).cloned();
            return Ok(Due::Output(TranscriptionEvent::All(transcript)));
        }
        self.open_passes()?;
        for (kind, step) in (0..).zip(KINDS) {
            if let Some(cost) = self.passes(step).map(|(_, cost)| cost).reduce(Cost::with) {
                return Ok(Due::Step { kind, cost });
            }
        }
        Ok(Due::Crowded)
    }

    fn open_passes(&mut self) -> Result<(), Fault> {
        for (index, passage) in self.passages.iter_mut().take(self.most_open).enumerate() {
            if let (State::Waiting, Some(recogniser)) = (&passage.state, &self.recogniser) {
                let pass = recogniser.open(&self.question, passage.spectrum.clone())?;
                passage.state = State::Open(Work::Writing, pass.into());
            }
            if let State::Open(work, pass) = &mut passage.state {
                work.thinker(&self.recogniser, &self.aligner)
                    .context("a model is missing")?
                    .admit(pass, index > 0)?;
            }
        }
        Ok(())
    }

    /// Those that a step of this kind takes, with their costs. Only reading gains from a batch, and only for as many
    /// as feed one row each. Otherwise a step takes one, to stay short.
    pub(super) fn passes(&mut self, (work, stage): (Work, Stage)) -> impl Iterator<Item = (&mut Pass, Cost)> {
        let thinker = work.thinker(&self.recogniser, &self.aligner);
        let mut has_long = false;
        self.passages.iter_mut().take(self.most_open).filter_map(move |passage| {
            let State::Open(own, pass) = &mut passage.state else { return None };
            let cost = thinker.filter(|_| (*own, pass.stage()) == (work, stage))?.cost(pass)?;
            let is_long = pass.sequence.fed < pass.sequence.prompt_len;
            (!is_long || !std::mem::replace(&mut has_long, true)).then_some((&mut **pass, cost))
        })
    }

    /// Moves on the passages whose passes are done, which returns their pages.
    pub(super) fn close_passes(&mut self) -> Result<(), Fault> {
        for passage in self.passages.iter_mut().take(self.most_open) {
            match (&passage.state, &self.recogniser, &self.aligner) {
                (State::Open(Work::Writing, pass), Some(recogniser), aligner) if pass.is_done() => {
                    if !pass.sequence.has_stopped {
                        tracing::warn!("the recogniser ran out of tokens, so a passage may lack its end");
                    }
                    (passage.text, passage.language) = recogniser.read(&self.question, pass.drawn())?;
                    passage.time(aligner.as_deref())?;
                }
                (State::Open(Work::Timing, pass), _, Some(aligner)) if pass.is_done() => {
                    passage.state = State::Heard(aligner.times(pass));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn append(&mut self, Passage { seconds, state, text, language, .. }: Passage) {
        let (Some(transcript), State::Heard(times)) = (&mut self.transcript, state) else { return };
        let before = transcript.text.len();
        voxhall_text::append_words(&mut transcript.text, &text);
        let added = &transcript.text[before..];
        let in_recording = |time: f64| (seconds.start + time).min(seconds.end);
        for (mut word, time) in voxhall_text::words(added, self.characters).into_iter().zip(times) {
            word.time = in_recording(time.start)..in_recording(time.end);
            transcript.words.push(word);
        }
        let count = added.chars().count();
        self.characters += count;
        match self.languages.iter_mut().find(|(known, _)| Some(known) == language.as_ref()) {
            Some((_, characters)) => *characters += count,
            None => self.languages.extend(language.filter(|_| count > 0).map(|language| (language, count))),
        }
        self.outputs.extend((count > 0).then(|| TranscriptionEvent::Text(added.to_owned())));
        self.outputs.push_back(TranscriptionEvent::Progress(seconds.end));
    }
}

impl Passage {
    /// Its text is known, and has its words timed if there is an aligner.
    fn time(&mut self, aligner: Option<&Aligner>) -> Result<(), Fault> {
        self.state = match aligner.filter(|_| !voxhall_text::word_ranges(&self.text).is_empty()) {
            Some(aligner) => {
                State::Open(Work::Timing, aligner.open(&self.text, self.spectrum.clone())?.into())
            }
            None => State::Heard(Vec::new()),
        };
        Ok(())
    }
}

impl Work {
    pub fn thinker<'a>(
        self,
        recogniser: &'a Option<Arc<Recogniser>>,
        aligner: &'a Option<Arc<Aligner>>,
    ) -> Option<&'a Thinker> {
        match self {
            Self::Writing => recogniser.as_ref().map(|recogniser| &recogniser.thinker),
            Self::Timing => aligner.as_ref().map(|aligner| &aligner.thinker),
        }
    }
}
