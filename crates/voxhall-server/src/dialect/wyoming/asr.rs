//! Speech to text. Each utterance is transcribed while the next is spoken, so the text is ready when the audio ends.

use std::time::Duration;

use serde_json::{Value, json};
use voxhall_engine::{LiveEvent, LiveOptions, LiveTranscription, TranscriptionRequest};

use super::frame::{Data, Field, value};
use crate::budget::Lease;
use crate::error::{ApiError, Result, ensure};
use crate::state::Server;

/// The client decides when a command is over. A shorter pause is likely to be within a sentence.
const SILENCE: Duration = Duration::from_millis(1500);
/// As for a file, which also bounds the text.
const LONGEST_SECONDS: usize = 3600;
/// About the most that a live transcription holds: 16 utterances of 28 s.
const MOST_HELD_BYTES: usize = 32 << 20;
/// Whisper keeps only the end of a prompt of about this many bytes.
const PROMPT_BYTES: usize = 600;
const MOST_NAMES_BYTES: usize = 64 << 10;

/// From `audio-start` to `transcript-stop`.
pub(super) struct Recognition {
    live: LiveTranscription,
    rate: u32,
    width: usize,
    channels: usize,
    /// Audio that has not been listened to, which may end with a part of a sample.
    backlog: Vec<u8>,
    bytes: usize,
    lease: Lease,
    text: String,
    language: Option<String>,
    has_stopped: bool,
}

/// What a `transcribe` event asks for.
pub(super) fn settings(data: &Data) -> TranscriptionRequest {
    let list = |field: &Field| {
        let is_short = field.as_ref().is_some_and(|raw| raw.get().len() <= MOST_NAMES_BYTES);
        value::<Vec<String>>(field).filter(|_| is_short).unwrap_or_default()
    };
    let mut names = [list(&data.transcript_names), list(&data.transcript_terms)].concat();
    let mut bytes = 0;
    names.retain(|name| {
        bytes += name.len() + 2;
        bytes <= PROMPT_BYTES
    });
    let mut settings = TranscriptionRequest::default();
    settings.language = value::<String>(&data.language).map(|language| language.chars().take(64).collect());
    settings.prompt = (!names.is_empty()).then(|| names.join(", ") + ".");
    settings
}

impl Recognition {
    /// `data` is that of `audio-start`, or of a first chunk that came without one.
    pub async fn start(server: &Server, mut settings: TranscriptionRequest, data: &Data) -> Result<Self> {
        let number = |field, name, allowed: std::ops::RangeInclusive<u32>| {
            let wrong = || ApiError::must_be(name, format!("from {} to {}", allowed.start(), allowed.end()));
            value(field).filter(|number| allowed.contains(number)).ok_or_else(wrong)
        };
        let rate = number(&data.rate, "rate", 8000..=48_000)?;
        let (width, channels) =
            (number(&data.width, "width", 2..=4)?, number(&data.channels, "channels", 1..=8)?);
        (settings.sample_rate, settings.owner) = (rate, server.budgets.owner);
        server.check_language(settings.language.as_deref())?;
        server.give_recogniser(&mut settings).await?;
        let mut options = LiveOptions::default();
        (options.silence, options.partial_interval) = (SILENCE, None);
        Ok(Self {
            language: settings.language.clone(),
            live: server.engine()?.transcribe_live(settings, options)?,
            rate,
            width: width as usize,
            channels: channels as usize,
            backlog: Vec::new(),
            bytes: 0,
            lease: server.budgets.decoding_lease(0)?,
            text: String::new(),
            has_stopped: false,
        })
    }

    pub fn language(&self) -> Option<&str> {
        self.language.as_deref()
    }

    /// Until the transcript has been sent, and while it is behind, later events wait in the socket.
    pub fn takes_events(&self) -> bool {
        !self.has_stopped && !self.has_backlog()
    }

    fn has_backlog(&self) -> bool {
        self.backlog.len() >= self.width * self.channels
    }

    pub fn push(&mut self, payload: &[u8]) -> Result<()> {
        self.bytes += payload.len();
        let samples = self.bytes / (self.width * self.channels);
        let too_long = ApiError::invalid("audio", "the audio is longer than the limit of 60 minutes");
        ensure!(samples <= LONGEST_SECONDS * self.rate as usize, too_long);
        // The samples that wait are floats, and may be at twice the rate.
        let held = payload.len() + (2 * samples * size_of::<f32>()).min(MOST_HELD_BYTES);
        self.lease.try_resize(held).map_err(|_| voxhall_engine::Error::Busy)?;
        self.backlog.extend(payload);
        Ok(())
    }

    /// A second at a time, since this thread has other sockets to serve.
    fn listen(&mut self) -> Result<()> {
        let Self { width, channels, .. } = *self;
        // Signed and little-endian, of which the top two bytes are plenty.
        let level =
            |sample: &[u8]| f32::from(i16::from_le_bytes([sample[width - 2], sample[width - 1]])) / 32768.0;
        let mean = |frame: &[u8]| frame.chunks(width).map(level).sum::<f32>() / channels as f32;
        let samples: Vec<_> =
            self.backlog.chunks_exact(width * channels).take(self.rate as usize).map(mean).collect();
        self.backlog.drain(..samples.len() * width * channels);
        Ok(self.live.push(&samples)?)
    }

    pub fn stop(&mut self) -> Result<()> {
        self.has_stopped = true;
        Ok(self.live.finish()?)
    }

    /// The next part of the text, which may be empty, or `None` after the last. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<String>> {
        if self.has_backlog() && self.live.has_room() {
            tokio::task::yield_now().await;
            return self.listen().map(|()| Some(String::new()));
        }
        let Some(event) = self.live.next().await? else { return Ok(None) };
        let start = self.text.len();
        if let LiveEvent::Final(transcript) = event {
            self.language = self.language.take().or(transcript.language.map(|language| language.code));
            voxhall_text::append_words(&mut self.text, &transcript.text);
        }
        Ok(Some(self.text[start..].to_owned()))
    }

    pub fn transcript(&self) -> Value {
        json!({"text": self.text, "language": self.language})
    }
}
