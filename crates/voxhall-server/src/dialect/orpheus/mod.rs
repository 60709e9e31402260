//! The Orpheus server. Its speech route is in `openai`, and its statistics are in `health`.

use std::time::Instant;

use axum::body::Bytes;
use axum::extract::Request;
use axum::response::Response;
use axum::{Json, middleware};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa_axum::routes;
use voxhall_audio::Format;
use voxhall_engine::Delivery;

use crate::dialect::body::orpheus::{OrpheusFields, TOKENS_PER_FRAME};
use crate::dialect::body::{Body, DEFAULTS};
use crate::error::{ApiError, Result, ensure, strictly};
use crate::http::{Caller, Flag, Parsed, Routes, Syntax, fields};
use crate::options::Compat;
use crate::session::socket::{Protocol, Socket};
use crate::speech::{Defaults, Output, Translate, annotation_json};
use crate::state::Server;

fields! {
    /// Voxhall's additions to a socket's message.
    struct Controls {
        /// More of this text will follow.
        r#continue: Option<Flag>,
        cancel: Option<Flag>,
    }
}

impl Translate for Controls {}

/// Read first, so that no mistake in another field keeps the speech going.
#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Cancel {
    cancel: Option<Flag>,
}

/// A socket keeps only the metrics of the text being spoken.
#[derive(Default)]
struct Orpheus {
    /// When it had its turn.
    started: Option<Instant>,
    first_audio_ms: Option<u128>,
    chunks: usize,
    seconds: f64,
}

pub(super) fn routes() -> Routes {
    let routes = Routes::new().routes(routes!(generate)).routes(routes!(voices)).routes(routes!(stream));
    routes.layer(middleware::map_response(strictly))
}

pub(super) fn defaults(compat: Compat, format: Format, delivery: Delivery) -> Defaults {
    Defaults {
        format,
        delivery,
        voice: "tara",
        may_fall_back: compat.has_own_speech_route(),
        ignores_unknown_model: compat.has_own_speech_route(),
        tokens_per_frame: TOKENS_PER_FRAME,
        ..DEFAULTS
    }
}

/// Speak a text into a whole file
#[utoipa::path(post, path = "/v1/audio/generate", tag = "Orpheus", request_body = Body<OrpheusFields>, responses((status = OK, content_type = "audio/wav")))]
async fn generate(caller: Caller, Parsed(body): Parsed<Body<OrpheusFields>>) -> Result<Response> {
    let defaults = defaults(caller.server.compat(), Format::Wav, Delivery::Whole);
    let speech = caller.server.validate(body.translate()?.requiring_text("text")?, defaults).await?;
    caller.reply(speech).await
}

/// The voices, with descriptions
#[utoipa::path(get, path = "/v1/voices", tag = "Orpheus", operation_id = "described_voices", responses((status = OK)))]
async fn voices(server: Server) -> Result<Json<Value>> {
    let voices = server.voices.catalogue(&server.models()?).await?.into_iter().map(|voice| {
        let mut letters = voice.name.chars();
        let name: String = letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect();
        json!({"id": voice.name, "name": name, "description": voice.metadata.get("description").map_or("", String::as_str)})
    });
    Ok(Json(json!({"voices": voices.collect::<Value>()})))
}

/// A WebSocket that answers each text with PCM
#[utoipa::path(get, path = "/v1/audio/stream", tag = "Orpheus", responses((status = SWITCHING_PROTOCOLS)))]
async fn stream(caller: Caller, request: Request) -> Result<Response> {
    caller.upgrade(request, Orpheus::default())
}

impl Protocol for Orpheus {
    async fn receive(&mut self, bytes: Bytes, socket: &mut Socket) -> Result<()> {
        if Syntax::Json.parse::<Cancel>(bytes.clone()).await?.cancel == Some(Flag(true)) {
            socket.session.cancel();
            let metrics = std::mem::take(self).metrics();
            socket.send_json(json!({"done": true, "cancelled": true, "metrics": metrics}));
            return Ok(());
        }
        let (body, unknown) = Syntax::Json.parse_with_unknown::<Body<Controls>>(bytes).await?;
        let is_last = body.own.r#continue != Some(Flag(true));
        let mut fields = body.translate()?;
        let text = fields.text.take().unwrap_or_default();
        let has_text = !text.is_empty() || socket.session.is_open();
        ensure!(has_text || !is_last, ApiError::invalid("text", "No text provided"));
        let defaults = defaults(socket.server.compat(), Format::Pcm, Delivery::Live);
        let speech = socket.configure(fields, defaults, unknown).await?;
        self.started.get_or_insert_with(Instant::now);
        socket.session.push(&text, &speech)?;
        if is_last {
            socket.session.flush();
        }
        Ok(())
    }

    fn relay(&mut self, output: Result<Output>, socket: &mut Socket) {
        let last = match output {
            Ok(Output::Sentence(_)) => return,
            Ok(Output::Annotation(event)) => return socket.send_json(annotation_json(&event, "event", "")),
            Ok(Output::Audio(bytes)) => {
                self.first_audio_ms = self.first_audio_ms.or(self.elapsed_ms());
                self.chunks += 1;
                return socket.send_binary(bytes);
            }
            Ok(Output::File(file)) => return self.seconds = file.seconds,
            Ok(Output::End { .. }) => socket.with_remarks(json!({"done": true, "metrics": self.metrics()})),
            Err(error) => json!({"error": error.to_string()}),
        };
        socket.send_json(last);
        *self = Self { started: (!socket.session.is_idle()).then(Instant::now), ..Self::default() };
    }

    /// Nothing says which request an answer is for, so an error waits its turn.
    fn refuse(&mut self, error: &ApiError, socket: &mut Socket) {
        if socket.session.is_idle() || socket.session.fail(error.clone()).is_err() {
            socket.send_json(json!({"error": error.to_string()}));
        }
    }
}

impl Orpheus {
    fn elapsed_ms(&self) -> Option<u128> {
        self.started.map(|started| started.elapsed().as_millis())
    }

    fn metrics(&self) -> Value {
        json!({"ttfb_ms": self.first_audio_ms, "total_ms": self.elapsed_ms(), "audio_chunks": self.chunks, "audio_seconds": self.seconds})
    }
}
