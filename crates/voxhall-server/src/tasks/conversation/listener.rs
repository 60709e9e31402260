//! Finds a person's turns in the sound of their microphone, and transcribes each while it is being spoken.
//!
//! The engine divides speech into utterances at its pauses. A turn is one or more of those.

use std::collections::VecDeque;
use std::time::Duration;

use voxhall_engine::{Error, LiveEvent, LiveOptions, LiveTranscription, TranscriptionRequest};

use crate::budget::Lease;
use crate::error::{ApiError, Result, ensure};
use crate::id::new_id;
use crate::state::Server;

/// Where turns are not found by silence, this much of it ends an utterance.
const PAUSE: Duration = Duration::from_millis(500);
/// About an hour of speech.
const MOST_TURN_BYTES: usize = 64 << 10;
/// Turns that wait for their text.
const MOST_WAITING: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TurnTaking {
    /// Only [`Listener::commit`] ends a turn.
    Manual,
    Silence(Duration),
    /// A pause ends a turn whose words sound finished, and otherwise a silence of this length does.
    Semantic(Duration),
}

/// Each has its turn's id. Times are in seconds of all the audio that has been pushed.
pub(crate) enum TurnEvent {
    Started(String, f64),
    /// With the end of its speech, unless it was ended by hand.
    Ended(String, Option<f64>),
    /// More of its text. The whole may correct it.
    Text(String, String),
    /// After it has ended: all of its text, and the seconds in which that was spoken.
    Heard(String, String, f64),
    Failed(String, ApiError),
}

pub(crate) struct Listener {
    server: Server,
    /// With no samples.
    settings: TranscriptionRequest,
    taking: TurnTaking,
    wants_partials: bool,
    /// From the first audio. Its times count from `origin`.
    live: Option<LiveTranscription>,
    origin: f64,
    pub seconds: f64,
    /// The audio that had been pushed when a turn was last ended or dropped.
    committed_seconds: f64,
    is_speaking: bool,
    /// In order. Only the last may be open.
    turns: VecDeque<Turn>,
    events: VecDeque<TurnEvent>,
    lease: Lease,
}

#[derive(Default)]
struct Turn {
    id: String,
    text: String,
    seconds: f64,
    /// Its utterances that have ended and have no text yet.
    unheard: usize,
    speech_end: f64,
    has_ended: bool,
    is_dropped: bool,
    /// Of the utterance that is being heard: its latest draft, and how many of its words have been given out.
    draft: String,
    words_given: usize,
}

impl Listener {
    pub fn new(server: &Server) -> Result<Self> {
        Ok(Self {
            server: server.clone(),
            settings: TranscriptionRequest::default(),
            taking: TurnTaking::Manual,
            wants_partials: false,
            live: None,
            origin: 0.0,
            seconds: 0.0,
            committed_seconds: 0.0,
            is_speaking: false,
            turns: VecDeque::new(),
            events: VecDeque::new(),
            lease: server.budgets.decoding_lease(0)?,
        })
    }

    /// Of the request it takes the rate, the language and the prompt.
    pub fn configure(
        &mut self,
        settings: TranscriptionRequest,
        taking: TurnTaking,
        wants_partials: bool,
    ) -> Result<()> {
        self.server.check_language(settings.language.as_deref())?;
        (self.taking, self.wants_partials) = (taking, wants_partials);
        let options = self.options();
        self.live.iter_mut().try_for_each(|live| live.configure(&settings, options))?;
        self.settings = settings;
        self.settings.owner = self.server.budgets.owner;
        Ok(())
    }

    fn options(&self) -> LiveOptions {
        let mut options = LiveOptions::default();
        options.silence = if let TurnTaking::Silence(silence) = self.taking { silence } else { PAUSE };
        options.partial_interval.take_if(|_| !self.wants_partials);
        options
    }

    /// Whether the person has begun a turn that will end by itself.
    pub fn is_in_turn(&self) -> bool {
        self.taking != TurnTaking::Manual && self.turns.back().is_some_and(|turn| !turn.has_ended)
    }

    /// Whether a turn that has ended still lacks its text.
    pub fn is_behind(&self) -> bool {
        self.turns.iter().any(|turn| turn.has_ended && !turn.is_dropped) || !self.events.is_empty()
    }

    /// Without it, [`next`](Self::next) must be called before more is pushed.
    pub fn has_room(&self) -> bool {
        self.live.as_ref().is_none_or(LiveTranscription::has_room)
    }

    pub async fn push(&mut self, samples: &[f32]) -> Result<()> {
        ensure!(self.turns.len() < MOST_WAITING, Error::Busy.into());
        let live = match self.live.take() {
            Some(live) => live,
            None => {
                self.origin = self.seconds;
                let mut settings = self.settings.clone();
                self.server.give_recogniser(&mut settings).await?;
                self.server.engine()?.transcribe_live(settings, self.options())?
            }
        };
        let live = self.live.insert(live);
        self.lease.try_resize(live.bytes() + 2 * size_of_val(samples)).map_err(|_| Error::Busy)?;
        live.push(samples)?;
        self.seconds += samples.len() as f64 / f64::from(self.settings.sample_rate);
        self.follow_speech();
        Ok(())
    }

    /// Ends the turn now.
    pub fn commit(&mut self) -> Result<()> {
        let empty =
            ApiError::invalid("", "there is no audio to commit").with_code("input_audio_buffer_commit_empty");
        ensure!(self.seconds > self.committed_seconds, empty);
        self.cut();
        self.open_turn();
        self.end_turn(None);
        Ok(())
    }

    /// Drops the turn that has not ended.
    pub fn clear(&mut self) {
        self.cut();
        if let Some(turn) = self.turns.back_mut().filter(|turn| !turn.has_ended) {
            (turn.has_ended, turn.is_dropped) = (true, true);
        }
        self.committed_seconds = self.seconds;
        self.settle();
    }

    /// Ends any utterance, and leaves its turn open.
    fn cut(&mut self) {
        self.live.iter_mut().for_each(LiveTranscription::cut);
        let taking = std::mem::replace(&mut self.taking, TurnTaking::Manual);
        self.follow_speech();
        self.taking = taking;
    }

    /// What has happened and needs no waiting for.
    pub fn take_event(&mut self) -> Option<TurnEvent> {
        self.events.pop_front()
    }

    /// Waits until the recogniser has done something, of which there may be events. Dropping the future loses nothing.
    pub async fn next(&mut self) {
        let Some(live) = &mut self.live else { return std::future::pending().await };
        match live.next().await.and_then(|event| event.ok_or(Error::Unavailable)) {
            Ok(event) => self.note(event),
            Err(error) => self.fail(error.into()),
        }
        self.settle();
        self.lease.shrink_to(self.live.as_ref().map_or(0, LiveTranscription::bytes));
    }

    fn follow_speech(&mut self) {
        while let Some(event) = self.live.as_mut().and_then(LiveTranscription::take_event) {
            self.note(event);
        }
        self.settle();
    }

    fn note(&mut self, event: LiveEvent) {
        match event {
            LiveEvent::SpeechStarted(at) => {
                self.is_speaking = true;
                let is_found = !self.is_in_turn() && self.taking != TurnTaking::Manual;
                let id = self.open_turn().id.clone();
                self.events.extend(is_found.then_some(TurnEvent::Started(id, self.origin + at)));
            }
            LiveEvent::SpeechStopped(at) => {
                self.is_speaking = false;
                let (speech_end, turn) = (self.origin + at, self.open_turn());
                (turn.speech_end, turn.unheard) = (speech_end, turn.unheard + 1);
                if matches!(self.taking, TurnTaking::Silence(_))
                    || self.open_turn().text.len() > MOST_TURN_BYTES
                {
                    self.end_turn(Some(speech_end));
                }
            }
            LiveEvent::Partial(draft) => {
                let Some(turn) = self.turns.back_mut().filter(|turn| !turn.has_ended) else { return };
                // Words on which two drafts agree seldom change. A draft's last word may have been cut.
                let agreed =
                    words(&draft).zip(words(&turn.draft)).take_while(|(new, old)| new == old).count();
                let count = agreed.min(words(&draft).count().saturating_sub(1));
                self.events.extend(turn.give(&draft, count));
                turn.draft = draft;
            }
            LiveEvent::Final(transcript) => {
                let Some(turn) = self.turns.iter_mut().find(|turn| turn.unheard > 0) else { return };
                self.events.extend(turn.give(&transcript.text, usize::MAX));
                voxhall_text::append_words(&mut turn.text, &transcript.text);
                (turn.draft, turn.words_given) = Default::default();
                (turn.seconds, turn.unheard) = (turn.seconds + transcript.seconds, turn.unheard - 1);
            }
            _ => {}
        }
    }

    fn open_turn(&mut self) -> &mut Turn {
        let open = self.turns.pop_back_if(|turn| !turn.has_ended);
        self.turns.push_back_mut(open.unwrap_or_else(|| Turn { id: new_id("item"), ..Turn::default() }))
    }

    fn end_turn(&mut self, speech_end: Option<f64>) {
        let turn = self.open_turn();
        turn.has_ended = true;
        let id = turn.id.clone();
        self.events.push_back(TurnEvent::Ended(id, speech_end));
        self.committed_seconds = self.seconds;
        self.settle();
    }

    /// Ends a turn that has waited long enough, and gives out those that have all their text.
    fn settle(&mut self) {
        let is_over = |turn: &Turn| match self.taking {
            TurnTaking::Manual => false,
            // It was spoken under other settings.
            TurnTaking::Silence(_) => true,
            TurnTaking::Semantic(longest) => {
                let has_waited = self.seconds - turn.speech_end >= longest.as_secs_f64();
                turn.unheard == 0 && (has_waited || !voxhall_text::sounds_unfinished(&turn.text))
            }
        };
        if let Some(turn) =
            self.turns.back().filter(|turn| !turn.has_ended && !self.is_speaking && is_over(turn))
        {
            return self.end_turn(Some(turn.speech_end));
        }
        while let Some(turn) = self.turns.pop_front_if(|turn| turn.has_ended && turn.unheard == 0) {
            self.events.extend((!turn.is_dropped).then_some(TurnEvent::Heard(
                turn.id,
                turn.text,
                turn.seconds,
            )));
        }
    }

    /// All that has not been transcribed is lost, and the next audio starts afresh.
    fn fail(&mut self, error: ApiError) {
        if self.turns.back().is_some_and(|turn| !turn.has_ended) {
            self.end_turn(self.is_in_turn().then_some(self.seconds));
        }
        let lost = self.turns.drain(..).filter(|turn| !turn.is_dropped);
        self.events.extend(lost.map(|turn| TurnEvent::Failed(turn.id, error.clone())));
        (self.live, self.is_speaking) = (None, false);
    }
}

impl Turn {
    /// Gives out an utterance's words up to so many.
    fn give(&mut self, utterance: &str, count: usize) -> Option<TurnEvent> {
        let mut text: String = words(utterance).take(count).skip(self.words_given).collect();
        if text.is_empty() || self.is_dropped {
            return None;
        }
        if self.words_given == 0 {
            let mut joined = self.text.clone();
            voxhall_text::append_words(&mut joined, &text);
            text = joined.split_off(self.text.len());
        }
        self.words_given = count;
        Some(TurnEvent::Text(self.id.clone(), text))
    }
}

/// Each with the blank before it and the marks after it, so that together they are all of the text.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let starts =
        voxhall_text::word_ranges(text).into_iter().skip(1).map(|word| text[..word.start].trim_end().len());
    starts.chain([text.len()]).scan(0, |start, end| Some(&text[std::mem::replace(start, end)..end]))
}
