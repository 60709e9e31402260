//! A passage on its way through the model: its language, then its text, then the times of its words.

use std::ops::Range;

use anyhow::Result;
use voxhall_engine::model::Cost;
use voxhall_nn::Noise;
use voxhall_nn::kv::BlockTable;

use super::alignment::Warping;
use super::config::CONTEXT;
use super::decoder::{Lane, WINDOW_PAGES};
use super::encoder_steps::Encoding;
use super::fallback::{Evidence, Judgement, Reading, TEMPERATURES, least_doubtful, may_lack_speech};
use super::language::{Detection, LanguageChoice, Survey};
use super::passage::Passage;
use super::task::Settings;
use super::{ALIGN, DECODE, ENCODE, WARP, Whisper, rules};
use crate::autoregressive::next_positions;
use crate::cost::times;

/// Each time that a passage is cut in two, it is encoded again.
const MOST_CUTS: usize = 3;
/// Less voice than this has no room for both a text and an omission.
const CHECKED_SECONDS: f64 = 3.0;

/// A passage that waits for a window.
#[derive(Default)]
pub(super) struct Attempt {
    pub passage: Passage,
    /// Its tokens, if only their times are wanted.
    pub script: Option<Vec<u32>>,
    pub needs_whole_window: bool,
    /// Over music Whisper would write the prompt, and be sure of it. So it gets one only once there is known to be speech.
    pub is_prompted: bool,
    /// If it was cut from a passage that has two.
    pub likely_language: Option<usize>,
    /// If only its language is wanted.
    pub survey: Option<Box<Survey>>,
    pub cuts: usize,
}

pub(super) struct Window {
    attempt: Attempt,
    pub encoding: Encoding,
    pages: BlockTable,
    tokens: Vec<u32>,
    fed: usize,
    /// The tokens before the text.
    opening: usize,
    phase: Phase,
    language: usize,
    has_rival_language: bool,
    no_speech: f32,
    annotation: f32,
    reading: Reading,
    /// One for each temperature that has been tried.
    rejected: Vec<(Reading, Judgement)>,
}

enum Phase {
    /// The start token alone is fed, whose logits tell the language and whether anyone speaks.
    Starting,
    Writing,
    /// The text is read again, and the alignment heads' weights are gathered.
    Aligning(Vec<Vec<f32>>),
    /// Those weights are turned into times.
    Warping(Warping),
}

/// How a window ends.
pub(super) enum Outcome {
    Heard(Heard),
    Again(Vec<Attempt>),
}

pub(super) struct Heard {
    pub passage: Passage,
    pub language: usize,
    pub no_speech: f32,
    pub reading: Reading,
    /// The first position of each token, and of the end.
    pub starts: Option<Vec<usize>>,
}

impl Window {
    fn next_positions(&self, slice: usize) -> Range<usize> {
        next_positions(self.fed, self.tokens.len(), slice)
    }

    /// It feeds at most `slice` rows.
    pub fn lane(&self, slice: usize) -> Lane<'_> {
        Lane {
            tokens: &self.tokens,
            positions: self.next_positions(slice),
            pages: &self.pages,
            audio: self.encoding.sequence(),
            heard: self.attempt.passage.positions(),
        }
    }

    /// Takes each alignment head's weights for the rows that were just fed.
    pub fn add_weights(&mut self, weights: Vec<Vec<f32>>, slice: usize) {
        self.fed = self.next_positions(slice).end;
        let Phase::Aligning(heads) = &mut self.phase else { return };
        heads.resize(weights.len(), Vec::new());
        heads.iter_mut().zip(weights).for_each(|(head, rows)| head.extend(rows));
        if self.fed == self.tokens.len() {
            // A row looks at the token that follows its own, so the last row marks the end of the text.
            let positions = self.attempt.passage.positions();
            self.phase = Phase::Warping(Warping::new(std::mem::take(heads), positions, self.opening - 1));
        }
    }

    pub fn warp(&mut self, settings: &Settings) -> Option<Outcome> {
        let Phase::Warping(warping) = &mut self.phase else { return None };
        let starts = warping.step()?;
        let parts =
            self.may_have_omitted(settings).then(|| self.attempt.passage.cut_at_omission(&starts)).flatten();
        Some(match parts.and_then(|parts| self.in_parts(parts)) {
            Some(parts) => parts,
            None => self.close(settings, Some(starts).filter(|_| settings.wants_words)),
        })
    }

    fn awaits_prompt(&self, settings: &Settings) -> bool {
        !settings.prompt.is_empty() && !self.attempt.is_prompted
    }

    /// Whisper may skip a sentence or stop early, above all in another language, and only its alignment shows that.
    fn may_have_omitted(&self, settings: &Settings) -> bool {
        let is_own_text = !self.reading.log_probabilities.is_empty();
        is_own_text && !settings.translates && self.attempt.passage.voiced_seconds() >= CHECKED_SECONDS
    }

    fn close(&mut self, settings: &Settings, starts: Option<Vec<usize>>) -> Outcome {
        let heard = Heard {
            passage: std::mem::take(&mut self.attempt.passage),
            language: self.language,
            no_speech: self.no_speech,
            reading: std::mem::take(&mut self.reading),
            starts,
        };
        // Speech in another language is often written as nonsense in this one.
        let may_be_mixed = matches!(settings.language, LanguageChoice::Detected(_))
            && !heard.reading.log_probabilities.is_empty()
            && (self.has_rival_language || !heard.reading.is_likely());
        match self.next_cuts().filter(|_| may_be_mixed) {
            Some(cuts) => Survey::start(heard, cuts),
            None => Outcome::Heard(heard),
        }
    }

    fn next_cuts(&self) -> Option<usize> {
        Some(self.attempt.cuts + 1).filter(|&cuts| cuts <= MOST_CUTS)
    }

    fn in_parts(&self, parts: [Passage; 2]) -> Option<Outcome> {
        let cuts = self.next_cuts()?;
        Some(Outcome::Again(parts.map(|passage| Attempt { passage, cuts, ..Attempt::default() }).into()))
    }
}

impl Whisper {
    pub(super) fn open(&self, attempt: Attempt) -> Result<Window> {
        let heard = Some(attempt.passage.positions()).filter(|_| !attempt.needs_whole_window);
        Ok(Window {
            encoding: self.encoder.open(heard, |positions| attempt.passage.spectrum(positions))?,
            attempt,
            pages: self.decoder.pool().lease(WINDOW_PAGES)?,
            tokens: vec![self.generation.start],
            fed: 0,
            opening: 0,
            phase: Phase::Starting,
            language: 0,
            has_rival_language: false,
            no_speech: 0.0,
            annotation: 0.0,
            reading: Reading::default(),
            rejected: Vec::new(),
        })
    }

    /// The kind and cost of the window's next step.
    pub(super) fn next_step(&self, window: &Window) -> (u8, Cost) {
        if let Some(cost) = window.encoding.cost() {
            return (ENCODE, cost);
        }
        let rows = window.next_positions(self.decoder.slice).len() as f64;
        let cost = times(self.token_cost, rows);
        match &window.phase {
            Phase::Starting | Phase::Writing => (DECODE, Cost { own: cost.own + self.lane_seconds, ..cost }),
            Phase::Aligning(_) => (ALIGN, cost),
            Phase::Warping(warping) => (WARP, Cost { shared: 0.0, own: warping.next_step().1 }),
        }
    }

    /// Takes the logits after the rows that were just fed.
    pub(super) fn carry_on(
        &self,
        settings: &mut Settings,
        window: &mut Window,
        logits: &mut [f32],
    ) -> Result<Option<Outcome>> {
        window.fed = window.next_positions(self.decoder.slice).end;
        if matches!(window.phase, Phase::Starting) {
            if let Some(survey) = window.attempt.survey.take() {
                return Ok(Some(survey.note(self.detect(logits), window.attempt.passage.voiced_seconds())));
            }
            self.start(settings, window, logits);
        }
        if window.fed < window.tokens.len() {
            return Ok(None);
        }
        if window.reading.tokens.is_empty() {
            window.annotation = self.generation.barred_chance(logits);
            if window.awaits_prompt(settings) && !may_lack_speech(window.no_speech, window.annotation) {
                self.prompt(settings, window);
                return Ok(None);
            }
        }
        if self.write(window, logits) { self.conclude(settings, window) } else { Ok(None) }
    }

    fn detect(&self, logits: &[f32]) -> Detection {
        let logit = |(_, token): &(_, Option<u32>)| token.map_or(0.0, |token| logits[token as usize]);
        Detection::new(&self.languages.iter().map(logit).collect::<Vec<_>>())
    }

    fn start(&self, settings: &Settings, window: &mut Window, logits: &[f32]) {
        window.no_speech =
            (logits[self.generation.no_timestamps as usize - 1] - rules::log_total(logits)).exp();
        window.language = match settings.language {
            LanguageChoice::Given(language) => language,
            LanguageChoice::Detected(usual) => {
                let detection = self.detect(logits);
                let usual = window.attempt.likely_language.or(usual);
                let language = detection.choose(usual, window.attempt.passage.voiced_seconds());
                window.has_rival_language = detection.has_rival(language);
                language
            }
        };
        if let Some(script) = window.attempt.script.take() {
            window.reading.tokens = script;
            return self.align(settings, window);
        }
        window.tokens.extend(self.instructions(settings, window.language));
        window.opening = window.tokens.len();
        window.phase = Phase::Writing;
        if window.attempt.is_prompted {
            self.prompt(settings, window);
        }
    }

    /// Starts the text anew, after the prompt.
    fn prompt(&self, settings: &Settings, window: &mut Window) {
        let earlier_text = self.generation.no_timestamps - 2;
        window.tokens = [&[earlier_text], &settings.prompt[..], &window.tokens[..window.opening]].concat();
        (window.opening, window.fed, window.attempt.is_prompted) = (window.tokens.len(), 0, true);
        (window.reading, window.rejected) = Default::default();
    }

    /// What follows the start token.
    fn instructions(&self, settings: &Settings, language: usize) -> impl Iterator<Item = u32> + use<> {
        let language = self.languages[language].1;
        let work =
            self.generation.task_to_id.get(if settings.translates { "translate" } else { "transcribe" });
        [language, language.and(work.copied()), Some(self.generation.no_timestamps)].into_iter().flatten()
    }

    /// Adds a token, and returns whether the reading is over.
    fn write(&self, window: &mut Window, logits: &mut [f32]) -> bool {
        let Window { reading, rejected, .. } = window;
        // The same recording always gives the same text.
        let chance = Noise::new(rejected.len() as u64).uniform(reading.tokens.len());
        let (token, log_probability) =
            self.generation.pick(logits, reading.tokens.is_empty(), reading.temperature, chance);
        reading.log_probabilities.push(log_probability);
        if token == self.generation.end {
            return true;
        }
        reading.tokens.push(token);
        window.tokens.push(token);
        window.tokens.len() == CONTEXT || reading.is_looping()
    }

    /// A doubtful reading gives way to one of the whole window, then of each half, and then at each temperature.
    fn conclude(&self, settings: &mut Settings, window: &mut Window) -> Result<Option<Outcome>> {
        let evidence = Evidence {
            no_speech: window.no_speech,
            annotation: window.annotation,
            voiced_seconds: window.attempt.passage.voiced_seconds(),
            is_shortened: window.encoding.is_shortened(),
        };
        let (text, _) = self.tokenizer.decode_with_offsets(&window.reading.tokens)?;
        let judgement = window.reading.judge(&text, evidence);
        tracing::debug!(
            "a reading of {} frames at {} s is {judgement:?}: {} tokens of log probability {:.2} at temperature {}, \
             with {:.2} for no speech and {:.2} for an annotation{}",
            window.attempt.passage.len(),
            window.attempt.passage.seconds_at(0),
            window.reading.tokens.len(),
            window.reading.mean_log_probability(),
            window.reading.temperature,
            evidence.no_speech,
            evidence.annotation,
            if evidence.is_shortened { ", in a shortened window" } else { "" },
        );
        match judgement {
            Judgement::Speech => {
                if let LanguageChoice::Detected(usual) = &mut settings.language {
                    *usual = Some(window.language);
                }
            }
            Judgement::NoSpeech if window.rejected.is_empty() => window.reading = Reading::default(),
            _ if evidence.is_shortened => {
                let attempt = Attempt { needs_whole_window: true, ..std::mem::take(&mut window.attempt) };
                return Ok(Some(Outcome::Again(vec![attempt])));
            }
            // A speaker may repeat themselves too, and at a higher temperature Whisper would only leave that out.
            Judgement::Incomplete | Judgement::Repetitive
                if window.rejected.is_empty()
                    && let Some(halves) =
                        window.attempt.passage.halves().and_then(|halves| window.in_parts(halves)) =>
            {
                return Ok(Some(halves));
            }
            // Another temperature would only add words that were not said.
            Judgement::Incomplete if window.rejected.is_empty() => {}
            _ => {
                window.rejected.push((std::mem::take(&mut window.reading), judgement));
                if let Some(&temperature) = TEMPERATURES.get(window.rejected.len()) {
                    window.reading.temperature = temperature;
                    window.tokens.truncate(window.opening);
                    window.fed = window.opening - 1;
                    return Ok(None);
                }
                window.reading = least_doubtful(std::mem::take(&mut window.rejected));
            }
        }
        if !window.reading.tokens.is_empty() && window.awaits_prompt(settings) {
            self.prompt(settings, window);
            return Ok(None);
        }
        if window.reading.tokens.is_empty() || !(settings.wants_words || window.may_have_omitted(settings)) {
            return Ok(Some(window.close(settings, None)));
        }
        self.align(settings, window);
        Ok(None)
    }

    fn align(&self, settings: &Settings, window: &mut Window) {
        window.tokens =
            [self.generation.start].into_iter().chain(self.instructions(settings, window.language)).collect();
        (window.opening, window.fed, window.phase) = (window.tokens.len(), 0, Phase::Aligning(Vec::new()));
        window.reading.tokens.truncate(CONTEXT - window.opening);
        window.tokens.extend(&window.reading.tokens);
    }
}
