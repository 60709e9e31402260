//! Wyoming, the protocol over plain TCP by which Home Assistant asks for speech and for transcripts.

mod asr;
mod frame;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod testing;

use axum::serve::Listener as _;
use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use voxhall_audio::Format;
use voxhall_engine::TranscriptionRequest;

use crate::dialect::body::DEFAULTS;
use crate::error::{ApiError, Result};
use crate::http::VoiceName;
use crate::http::connection::{Connection, Listener};
use crate::options::Options;
use crate::session::Session;
use crate::speech::{Defaults, Output, SharedFields, SpeechRequest};
use crate::state::Server;
use asr::Recognition;
use frame::{Event, Field, value};

/// What a ping may have repeated.
const LONGEST_ECHO: usize = 4096;

#[derive(Default, Deserialize)]
struct Voice {
    name: Option<String>,
    speaker: Option<String>,
    language: Option<String>,
}

struct Client {
    server: Server,
    session: Session,
    /// The settings of text that is arriving in pieces.
    streaming: Option<SpeechRequest>,
    /// Whether `synthesize-stopped` is due once everything has been spoken.
    owes_stopped: bool,
    has_started_audio: bool,
    /// For the next audio that comes.
    transcription: TranscriptionRequest,
    recognition: Option<Recognition>,
    outbox: Vec<u8>,
}

impl Server {
    /// Serves Home Assistant's Wyoming protocol, which has no API keys, until [`run`](Self::run) is shut down.
    pub async fn run_wyoming(self, listener: TcpListener) {
        let mut listener = Listener::new(listener, &self);
        loop {
            let (connection, _) = tokio::select! {
                accepted = listener.accept() => accepted,
                () = self.closing.cancelled() => return,
            };
            let client = Client {
                server: self.clone(),
                session: Session::new(self.clone()),
                streaming: None,
                owes_stopped: false,
                has_started_audio: false,
                transcription: TranscriptionRequest::default(),
                recognition: None,
                outbox: Vec::new(),
            };
            tokio::spawn(client.run(connection));
        }
    }
}

impl Client {
    async fn run(mut self, connection: Connection) -> std::io::Result<()> {
        let _busy = connection.busy();
        let (reader, mut writer) = tokio::io::split(connection);
        let mut events = frame::events(reader, self.server.budgets.clone());
        loop {
            let takes_events = self.recognition.as_ref().is_none_or(Recognition::takes_events);
            let expects_more = self.streaming.is_some() || self.recognition.is_some();
            let is_working = self.session.is_speaking() || !takes_events;
            let heard = OptionFuture::from(self.recognition.as_mut().map(Recognition::next));
            let outcome = tokio::select! {
                _ = self.server.reason_to_close(expects_more, is_working) => break,
                Some(text) = heard => text.map(|text| self.relay_text(text)),
                event = events.next(), if takes_events => match event {
                    Some(Ok(event)) => self.receive(event).await,
                    Some(Err(error)) => Err(error),
                    None => break,
                },
                output = self.session.next() => output.map(|output| self.relay(output)),
            };
            if let Err(error) = &outcome {
                self.send_error(error);
            } else if self.streaming.is_none()
                && self.session.is_idle()
                && std::mem::take(&mut self.owes_stopped)
            {
                self.stop_audio();
                self.send("synthesize-stopped", &json!({}), &[]);
            }
            writer.write_all(&std::mem::take(&mut self.outbox)).await?;
            // Clients may ignore an error event, but not the end of the connection.
            if outcome.is_err() {
                break;
            }
        }
        writer.shutdown().await
    }

    async fn receive(&mut self, event: Event) -> Result<()> {
        let Event { kind, data, payload, .. } = &event;
        let text = || value::<String>(&data.text).ok_or_else(|| ApiError::must_be("text", "a string"));
        match (kind.as_str(), &self.streaming) {
            _ if value::<String>(&data.text_format).is_some_and(|format| format == "ssml") => {
                return Err(ApiError::invalid("text_format", "text_format ssml is not supported"));
            }
            ("describe", _) => self.send("info", &info(&self.server).await?, &[]),
            ("ping", _) => {
                let echo = text().ok().filter(|text| text.len() <= LONGEST_ECHO);
                self.send("pong", &json!({"text": echo}), &[]);
            }
            // It repeats the whole text, for servers that cannot stream.
            ("synthesize", Some(_)) => {}
            ("synthesize", None) => {
                self.session.push(&text()?, &validate(&self.server, &data.voice).await?)?;
                self.session.flush();
            }
            ("synthesize-start", _) => {
                self.streaming = Some(validate(&self.server, &data.voice).await?);
                self.owes_stopped = true;
            }
            ("synthesize-chunk", Some(speech)) => self.session.push(&text()?, speech)?,
            // It was on its way when the stream was cancelled.
            ("synthesize-chunk", None) => {}
            ("synthesize-flush", _) => self.session.flush(),
            ("synthesize-stop", _) => {
                self.session.flush();
                self.streaming = None;
            }
            ("synthesize-cancel", _) => {
                self.session.cancel();
                self.streaming = None;
                self.owes_stopped = true;
            }
            ("transcribe", _) => self.transcription = asr::settings(data),
            ("audio-start", _) => drop(self.start_recognition(data).await?),
            ("audio-chunk", _) => match &mut self.recognition {
                Some(recognition) => recognition.push(payload)?,
                None => self.start_recognition(data).await?.push(payload)?,
            },
            ("audio-stop", _) => match &mut self.recognition {
                Some(recognition) => recognition.stop()?,
                None => self.send("transcript", &json!({"text": ""}), &[]),
            },
            // There is one program, and these others ask for no answer.
            ("select-program" | "pong" | "voice-started" | "voice-stopped", _) => {}
            // The protocol lets a client try an event that a server may lack, so the connection stays open.
            _ => self.send_error(&ApiError::unsupported(&format!(
                "the event {:?} is not served here",
                kind.chars().take(64).collect::<String>()
            ))),
        }
        Ok(())
    }

    async fn start_recognition(&mut self, data: &frame::Data) -> Result<&mut Recognition> {
        let recognition = Recognition::start(&self.server, self.transcription.clone(), data).await?;
        self.send("transcript-start", &json!({"language": recognition.language()}), &[]);
        Ok(self.recognition.insert(recognition))
    }

    fn relay_text(&mut self, text: Option<String>) {
        match text {
            Some(text) if text.is_empty() => {}
            Some(text) => self.send("transcript-chunk", &json!({"text": text}), &[]),
            None => {
                let transcript = self.recognition.take().map(|recognition| recognition.transcript());
                self.send("transcript", &transcript.unwrap_or_default(), &[]);
                self.send("transcript-stop", &json!({}), &[]);
                self.transcription = TranscriptionRequest::default();
            }
        }
    }

    fn send_error(&mut self, error: &ApiError) {
        self.send("error", &json!({"text": error.to_string(), "code": error.status.as_str()}), &[]);
    }

    fn relay(&mut self, output: Output) {
        match output {
            Output::Audio(bytes) => {
                self.start_audio();
                self.send("audio-chunk", &audio_format(), &bytes);
            }
            Output::End { .. } if !self.owes_stopped => self.stop_audio(),
            _ => {}
        }
    }

    fn start_audio(&mut self) {
        if !std::mem::replace(&mut self.has_started_audio, true) {
            self.send("audio-start", &audio_format(), &[]);
        }
    }

    fn stop_audio(&mut self) {
        self.start_audio();
        self.send("audio-stop", &json!({}), &[]);
        self.has_started_audio = false;
    }

    fn send(&mut self, kind: &str, data: &Value, payload: &[u8]) {
        frame::write(kind, data, payload, &mut self.outbox);
    }
}

fn audio_format() -> Value {
    json!({"rate": DEFAULTS.rate, "width": 2, "channels": 1})
}

async fn validate(server: &Server, voice: &Field) -> Result<SpeechRequest> {
    let wrong = || ApiError::must_be("voice", "an object with a name, a speaker or a language");
    let Voice { name, speaker, language } =
        if voice.is_some() { value(voice).ok_or_else(wrong)? } else { Voice::default() };
    let fields = SharedFields { voice: speaker.or(name).map(VoiceName), language, ..SharedFields::default() };
    server.validate(fields, Defaults { format: Format::Pcm, ..DEFAULTS }).await
}

async fn info(server: &Server) -> Result<Value> {
    let about = |name: &str, description: &str| {
        let attribution = json!({"name": "Voxhall", "url": ""});
        json!({"name": name, "description": description, "attribution": attribution, "installed": true, "version": env!("CARGO_PKG_VERSION")})
    };
    let (models, listed) = server.offered_voices().await?;
    // Home Assistant offers nothing without a voice, and a model that has none makes one up.
    let voiceless = (0..models.len())
        .filter(|&model| listed.iter().all(|voice| voice.model != model) && models[model].voices.is_empty());
    let names = listed
        .iter()
        .map(|voice| (&voice.name, voice.model))
        .chain(voiceless.map(|model| (&models[model].id, model)));
    let voices = names.map(|(name, model)| {
        let mut entry = about(name, name);
        entry["languages"] = match models[model].languages_of(name) {
            [] => json!(models[model].usual_languages),
            languages => languages.iter().map(|language| language.code.as_str()).collect(),
        };
        entry
    });
    let mut program = about("voxhall", "Voxhall");
    program["voices"] = voices.collect();
    program["supports_synthesize_streaming"] = true.into();
    let Options { recogniser_names, recogniser_languages, .. } = &*server.options;
    let recogniser = recogniser_names.first().filter(|_| !recogniser_languages.is_empty()).map(|name| {
        let (mut program, mut model) = (about("voxhall", "Voxhall"), about(name, name));
        model["languages"] = json!(recogniser_languages);
        program["models"] = json!([model]);
        program["supports_transcript_streaming"] = true.into();
        program
    });
    Ok(json!({"tts": [program], "asr": Vec::from_iter(recogniser)}))
}
