//! The WebSocket of Fish Audio's SDK: MessagePack events, and one audio stream for the whole session.

use axum::body::Bytes;
use axum::extract::Request;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use serde_json::json;

use crate::dialect::body::Body;
use crate::dialect::body::fish::FishFields;
use crate::dialect::fish::{self, pack};
use crate::error::{ApiError, Result, ensure};
use crate::http::{Caller, Syntax};
use crate::session::socket::{Protocol, Socket};
use crate::speech::{FileSplit, Output, SharedEncoder, SpeechRequest, annotation_json};

/// pipecat throws away an event with no more audio than this.
const DISCARDED_BYTES: usize = 1024;

#[derive(Deserialize)]
struct ClientMessage {
    event: String,
    request: Option<Body<FishFields>>,
    text: Option<String>,
}

#[derive(Serialize)]
#[serde(tag = "event", rename = "audio")]
struct AudioEvent {
    audio: ByteBuf,
}

#[derive(Default)]
struct Live {
    /// From the request's header.
    model: Option<String>,
    speech: Option<SpeechRequest>,
    encoder: SharedEncoder,
    held: Vec<u8>,
    failure: Option<String>,
}

/// A WebSocket that takes text in pieces
#[utoipa::path(get, path = "/v1/tts/live", tag = "Fish Speech", responses((status = SWITCHING_PROTOCOLS)))]
pub(super) async fn live(caller: Caller, request: Request) -> Result<Response> {
    let model = fish::model_header(request.headers());
    caller.upgrade(request, Live { model, ..Live::default() })
}

impl Protocol for Live {
    async fn receive(&mut self, bytes: Bytes, socket: &mut Socket) -> Result<()> {
        let (ClientMessage { event, request, mut text }, unknown) =
            Syntax::MessagePack.parse_with_unknown(bytes).await?;
        match event.as_str() {
            "start" => {
                ensure!(self.speech.is_none(), ApiError::invalid("event", "the session has already started"));
                let mut fields = request.unwrap_or_default().translate()?;
                text = fields.text.take();
                fields.model = fields.model.or(self.model.take());
                self.speech = Some(socket.configure(fields, fish::defaults(&socket.server), unknown).await?);
            }
            "text" => {}
            "flush" | "stop" => {
                socket.session.flush();
                socket.is_closing = event == "stop";
            }
            "cancel" => {
                socket.session.cancel();
                self.encoder = SharedEncoder::default();
                self.held.clear();
                socket.send_binary(pack(&json!({"event": "cancelled"})));
            }
            _ => return Err(ApiError::must_be("event", "start, text, flush, cancel or stop")),
        }
        let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(()) };
        let speech = self.speech.as_mut().ok_or_else(|| ApiError::invalid("event", "send start first"))?;
        speech.split = FileSplit::Continuous(self.encoder.clone());
        socket.session.push(&text, speech)
    }

    fn relay(&mut self, output: Result<Output>, socket: &mut Socket) {
        match output {
            Ok(Output::Audio(bytes)) => {
                self.held.extend_from_slice(&bytes);
                self.send_more_than(DISCARDED_BYTES, socket);
            }
            Ok(Output::End { .. }) => self.send_more_than(0, socket),
            Ok(Output::Annotation(event)) => socket.send_binary(pack(&annotation_json(&event, "event", ""))),
            Ok(_) => {}
            Err(error) => self.refuse(&error, socket),
        }
    }

    /// The protocol's only way to report an error is to finish.
    fn refuse(&mut self, error: &ApiError, socket: &mut Socket) {
        socket.session.cancel();
        socket.is_closing = true;
        self.failure = Some(error.to_string());
    }

    async fn finish(&mut self, socket: &mut Socket) {
        match self.encoder.finish().await {
            Ok(rest) => rest.into_iter().for_each(|output| self.relay(Ok(output), socket)),
            Err(error) => self.refuse(&error, socket),
        }
        self.send_more_than(0, socket);
        let reason = if self.failure.is_some() { "error" } else { "stop" };
        let finish =
            socket.with_remarks(json!({"event": "finish", "reason": reason, "message": self.failure}));
        socket.send_binary(pack(&finish));
    }
}

impl Live {
    fn send_more_than(&mut self, bytes: usize, socket: &mut Socket) {
        if self.held.len() > bytes {
            socket.send_binary(pack(&AudioEvent { audio: std::mem::take(&mut self.held).into() }));
        }
    }
}
