//! OpenAI's Realtime API over a WebSocket: the client's events, each of which changes the session.

mod items;
mod response;
mod session;
mod settings;

use axum::body::Bytes;
use axum::extract::Request;
use axum::http::{HeaderValue, header};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{ApiError, Result, ensure};
use crate::http::{Audio, Caller, Syntax, check_tree, query_value, subprotocols};
use crate::id::new_id;
use crate::session::socket::{Activity, Outbox, Protocol, Socket};
use items::{Item, WrittenItem};
use response::{Ending, Response};
use session::Session;
use settings::{Kind, Settings};

/// For text in `metadata`, and an event's id, both of which are sent back.
const MOST_METADATA_BYTES: usize = 16 << 10;
const LONGEST_EVENT_ID: usize = 512;

#[derive(Deserialize)]
struct Envelope {
    event_id: Option<String>,
}

#[derive(Deserialize)]
struct ClientEvent {
    r#type: String,
    audio: Option<Audio>,
    #[serde(default)]
    session: Value,
    #[serde(default)]
    response: Value,
    item: Option<WrittenItem>,
    item_id: Option<String>,
    previous_item_id: Option<String>,
    response_id: Option<String>,
    audio_end_ms: Option<u64>,
}

/// What a response has beside the session's settings.
#[derive(Deserialize)]
struct ResponseFields {
    conversation: Option<String>,
    input: Option<Vec<WrittenItem>>,
    metadata: Option<std::collections::BTreeMap<String, String>>,
}

/// A WebSocket that listens and answers
#[utoipa::path(get, path = "/v1/realtime", tag = "OpenAI", responses((status = SWITCHING_PROTOCOLS)))]
pub(super) async fn realtime(caller: Caller, request: Request) -> Result<axum::response::Response> {
    let is_transcription =
        query_value(request.uri(), "intent").is_some_and(|intent| intent == "transcription");
    let kind = if is_transcription { Kind::Transcription } else { Kind::Realtime };
    let settings = Settings::new(kind, caller.server.chat_model().unwrap_or_default());
    // With no model that speaks, it can still listen and write.
    let speech = settings.speech(&caller.server).await.unwrap_or_default();
    let mut session = Session::new(caller.server.clone(), settings)?;
    session.speech = speech;
    session.events.push(json!({"type": "session.created", "session": session.settings.object(&session.id)}));
    // A browser that offers subprotocols needs one of them chosen.
    let is_offered = subprotocols(request.headers()).any(|name| name == "realtime");
    let mut response = caller.upgrade(request, session)?;
    response
        .headers_mut()
        .extend(is_offered.then_some((header::SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static("realtime"))));
    Ok(response)
}

impl Protocol for Session {
    async fn receive(&mut self, bytes: Bytes, socket: &mut Socket) -> Result<()> {
        if let Err(error) = self.obey(bytes.clone()).await {
            let id = Syntax::Json.parse::<Envelope>(bytes).await.ok().and_then(|envelope| envelope.event_id);
            self.report(&error, id.as_deref().filter(|id| id.len() <= LONGEST_EVENT_ID));
        }
        self.settle();
        self.send_events(&mut socket.outbox);
        Ok(())
    }

    async fn work(&mut self, outbox: &mut Outbox) {
        if self.events.is_empty() {
            self.advance().await;
        }
        self.send_events(outbox);
    }

    fn activity(&self) -> Activity {
        Activity {
            expects_more: self.listener.is_in_turn(),
            is_working: !self.responses.is_empty() || self.listener.is_behind(),
        }
    }

    fn refuse(&mut self, error: &ApiError, socket: &mut Socket) {
        self.report(error, None);
        self.send_events(&mut socket.outbox);
    }
}

impl Session {
    fn send_events(&mut self, outbox: &mut Outbox) {
        for mut event in self.events.drain(..) {
            event["event_id"] = new_id("event").into();
            outbox.send_json(event);
        }
    }

    async fn obey(&mut self, bytes: Bytes) -> Result<()> {
        check_tree(&bytes)?;
        let event: ClientEvent = Syntax::Json.parse(bytes).await?;
        let missing = |name: &str| {
            ApiError::invalid(name, format!("{name} is required")).with_code("missing_required_parameter")
        };
        let item_id = event.item_id.ok_or_else(|| missing("item_id"));
        match event.r#type.as_str() {
            "input_audio_buffer.append" => self.listen(event.audio.ok_or_else(|| missing("audio"))?).await?,
            "input_audio_buffer.commit" => self.listener.commit()?,
            "input_audio_buffer.clear" => {
                self.listener.clear();
                self.unread_audio.clear();
                self.events.push(json!({"type": "input_audio_buffer.cleared"}));
            }
            "session.update" => {
                let settings = self.settings.changed(&event.session).await?;
                let speech = settings.speech(&self.server).await?;
                self.apply(settings, speech)?;
                self.events
                    .push(json!({"type": "session.updated", "session": self.settings.object(&self.id)}));
            }
            "conversation.item.create" => {
                self.create_item(event.item.ok_or_else(|| missing("item"))?, event.previous_item_id).await?
            }
            "conversation.item.retrieve" => {
                let at = self
                    .items
                    .find(&item_id?)
                    .map_err(|error| error.with_code("item_retrieve_invalid_item_id"))?;
                self.events
                    .push(json!({"type": "conversation.item.retrieved", "item": self.items.0[at].object()}));
            }
            "conversation.item.delete" => {
                let at = self
                    .items
                    .find(&item_id?)
                    .map_err(|error| error.with_code("item_delete_invalid_item_id"))?;
                self.events.push(
                    json!({"type": "conversation.item.deleted", "item_id": self.items.0.remove(at).id}),
                );
            }
            "conversation.item.truncate" => {
                self.truncate(&item_id?, event.audio_end_ms.ok_or_else(|| missing("audio_end_ms"))?)?
            }
            "response.create" => self.create_response(event.response).await?,
            "response.cancel" => {
                let named = |id: String| self.responses.iter().position(|response| response.id == id);
                let none = || {
                    ApiError::invalid("", "Cancellation failed: no active response found")
                        .with_code("response_cancel_not_active")
                };
                let index = event.response_id.map_or(self.main_response(), named).ok_or_else(none)?;
                self.end_response(index, Ending::Cancelled("client_cancelled"));
            }
            _ => {
                let message = "there is no such event; those of WebRTC and of the beta are not served";
                return Err(ApiError::invalid("type", message).with_code("invalid_value"));
            }
        }
        Ok(())
    }

    /// A second at a time, since this thread has other sockets to serve. While the recogniser is behind, later events
    /// wait in the socket.
    async fn listen(&mut self, Audio(bytes): Audio) -> Result<()> {
        let format = self.settings.audio.input.format;
        let mut bytes = [std::mem::take(&mut self.unread_audio), bytes.unwrap_or_default()].concat();
        self.unread_audio = bytes.split_off(bytes.len() - bytes.len() % format.sample_bytes());
        for (index, second) in bytes.chunks(format.bytes_per_second()).enumerate() {
            if index > 0 {
                tokio::task::yield_now().await;
            }
            while !self.listener.has_room() {
                self.listener.next().await;
                self.settle();
            }
            self.listener.push(&format.decode(second)).await?;
            self.settle();
        }
        Ok(())
    }

    async fn read_item(&mut self, mut item: WrittenItem) -> Result<Item> {
        for part in item.content.iter_mut().flatten().filter(|part| part.transcript.is_none()) {
            let Some(Audio(Some(bytes))) = part.audio.take() else { continue };
            let _stream = self.server.take_stream()?;
            let mut request = self.settings.transcription();
            request.samples = self.settings.audio.input.format.decode(&bytes);
            part.transcript = Some(self.server.transcribe(request).await?.text);
        }
        item.read(&self.items)
    }

    async fn create_item(&mut self, item: WrittenItem, previous: Option<String>) -> Result<()> {
        let item = self.read_item(item).await?;
        let taken = ApiError::invalid("item.id", "the conversation has an item with that id")
            .with_code("item_create_duplicate_item_id");
        ensure!(self.items.find(&item.id).is_err(), taken);
        let at = match previous.as_deref() {
            None => self.items.0.len(),
            Some("root") => 0,
            Some(id) => {
                1 + self
                    .items
                    .find(id)
                    .map_err(|error| error.with_code("item_create_invalid_previous_item_id"))?
            }
        };
        self.reserve(item.bytes())?;
        let id = self.items.0.insert_mut(at, item).id.clone();
        self.events.extend(["added", "done"].into_iter().filter_map(|stage| self.items.event(stage, &id)));
        Ok(())
    }

    /// A reply that is still being spoken stops, since the rest of it would never be heard.
    fn truncate(&mut self, id: &str, end_ms: u64) -> Result<()> {
        if let Some(index) =
            self.responses.iter().position(|response| response.open_item().is_some_and(|item| item.id == id))
        {
            self.end_response(index, Ending::Cancelled("client_cancelled"));
        }
        let at = self.items.find(id).map_err(|error| error.with_code("item_truncate_invalid_item_id"))?;
        // Clients round down, so the last millisecond counts as heard.
        let is_speech = self.items.0[at].truncate(end_ms.saturating_add(1) as f64 / 1000.0);
        let wrong = ApiError::invalid("item_id", "only a spoken reply can be truncated")
            .with_code("unsupported_content_type");
        ensure!(is_speech, wrong);
        self.forget_playback(id);
        self.events.push(json!({"type": "conversation.item.truncated", "item_id": id, "content_index": 0, "audio_end_ms": end_ms}));
        Ok(())
    }

    async fn create_response(&mut self, fields: Value) -> Result<()> {
        ensure!(
            self.settings.r#type == Kind::Realtime,
            ApiError::invalid("type", "a transcription session gives no responses")
        );
        let fields = if fields.is_null() { json!({}) } else { fields };
        let ResponseFields { conversation, input, metadata } =
            Syntax::Json.parse(fields.to_string().into()).await?;
        let settings = self.settings.changed(&fields).await?;
        let speech = settings.speech(&self.server).await?;
        let mut response = Response::new(settings, speech);
        response.metadata = json!(metadata);
        let is_small = response.metadata.to_string().len() <= MOST_METADATA_BYTES;
        ensure!(
            is_small,
            ApiError::invalid(
                "metadata",
                format!("metadata is larger than {} KiB", MOST_METADATA_BYTES >> 10)
            )
        );
        if let Some(written) = input {
            let mut bytes = 0;
            let items = response.input.insert(Vec::new());
            for item in written {
                bytes += items.push_mut(self.read_item(item).await?).bytes();
                self.reserve(bytes)?;
            }
        }
        self.open_response(response, conversation.as_deref() != Some("none"))
    }
}
