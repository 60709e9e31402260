//! OpenAI's speech API, and the listings that its clients fill their pickers from.

use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{ConnectInfo, Path, State};
use axum::http::{StatusCode, Version};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use voxhall_audio::Format;
use voxhall_engine::{Delivery, Request};

use crate::body::Fields;
use crate::connection::Line;
use crate::error::ApiError;
use crate::{Server, audio, cloning};

const OPENAI_MODELS: [&str; 4] = ["tts-1", "tts-1-hd", "gpt-4o-mini-tts", "gpt-4o-mini-tts-2025-12-15"];
/// OpenAI's `pcm` has no header, so its clients assume this rate.
const SAMPLE_RATE: u32 = 24_000;

pub(crate) fn routes() -> Router<Server> {
    Router::new()
        .route("/v1/audio/speech", post(speech))
        .route("/v1/audio/voices", get(voices))
        .route("/v1/audio/models", get(models_with_names))
        .route("/v1/models", get(models))
        .route("/v1/models/{*id}", get(model))
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Voice {
    Name(String),
    Custom { id: String },
}

async fn speech(
    State(server): State<Server>,
    ConnectInfo(line): ConnectInfo<Line>,
    version: Version,
    body: Body,
) -> Result<Response, ApiError> {
    let mut fields = Fields::read(body).await?;
    // A body with `text` alone comes from an Orpheus client, which expects WAV.
    let (text, default_format) = match (fields.string("input")?, fields.string("text")?) {
        (Some(input), Some(text)) if input != text => {
            return Err(ApiError::invalid("input", "input and text differ; send only one of them"));
        }
        (Some(input), _) => (input, Format::Mp3),
        (None, Some(text)) => (text, Format::Wav),
        (None, None) => return Err(ApiError::invalid("input", "input, the text to speak, is required")),
    };
    let format = fields.string("response_format")?.map_or(Ok(default_format), |name| name.parse())?;
    let sample_rate = fields.take("sample_rate", "a whole number of hertz")?.unwrap_or(SAMPLE_RATE);
    if fields.string("stream_format")?.is_some_and(|kind| !kind.eq_ignore_ascii_case("audio")) {
        return Err(ApiError::invalid("stream_format", "the only stream_format supported is \"audio\""));
    }
    let cloning = cloning::read(&mut fields).await?;
    let mut request = request(text, fields)?;
    server.voices.resolve(&mut request, cloning, &server.models()?).await?;
    audio::reply(server, (line, version), request, format, sample_rate).await
}

fn request(text: String, mut fields: Fields) -> Result<Request, ApiError> {
    let mut request = Request::new(text);
    request.model = fields.string("model")?;
    let voice = fields.take("voice", "a string, or an object with an id")?;
    request.voice = voice.map(|(Voice::Name(name) | Voice::Custom { id: name })| name);
    request.language = fields.string("language")?;
    request.instructions = fields.string("instructions")?.or(fields.string("instruct")?);
    request.text_first = fields.take("non_streaming_mode", "true or false")?;
    request.speed = fields.number("speed")?;
    request.sampling.temperature = fields.number("temperature")?;
    request.sampling.top_p = fields.number("top_p")?;
    request.sampling.repetition_penalty = fields.number("repetition_penalty")?;
    let mut limit = |name| fields.take(name, "a whole number, not negative");
    request.sampling.max_tokens = limit("max_new_tokens")?.or(limit("max_tokens")?);
    // Clients send -1 for "no limit" and "any seed".
    request.sampling.top_k = fields.take::<i64>("top_k", "a whole number")?.and_then(|k| k.try_into().ok());
    request.seed =
        fields.take::<i128>("seed", "a whole number")?.filter(|&seed| seed != -1).map(|seed| seed as u64);
    if fields.take("stream", "true or false")? == Some(false) {
        request.delivery = Delivery::Whole;
    }
    Ok(request)
}

async fn models(State(server): State<Server>) -> Result<Json<Value>, ApiError> {
    Ok(Json(listing(&server, &model_ids(&server)?)))
}

async fn models_with_names(State(server): State<Server>) -> Result<Json<Value>, ApiError> {
    let ids = model_ids(&server)?;
    let mut body = listing(&server, &ids);
    body["models"] = named(&ids);
    Ok(Json(body))
}

async fn model(
    State(server): State<Server>,
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, ApiError> {
    let found = model_ids(&server)?.into_iter().find(|known| id.as_ref().is_ok_and(|id| id.0 == *known));
    let missing =
        || ApiError::new(StatusCode::NOT_FOUND, "there is no such model; GET /v1/models lists them");
    found.map(|id| Json(entry(&server, id))).ok_or_else(|| missing().with_code("model_not_found"))
}

async fn voices(State(server): State<Server>) -> Result<Json<Value>, ApiError> {
    let names = server.voices.names(&server.models()?).await?;
    let ids: Vec<_> = names.iter().map(String::as_str).collect();
    let mut body = listing(&server, &ids);
    (body["voices"], body["uploaded_voices"]) = (named(&ids), json!([]));
    Ok(Json(body))
}

fn model_ids(server: &Server) -> Result<Vec<&str>, ApiError> {
    Ok(server.engine()?.models().map(|model| model.id.as_str()).chain(OPENAI_MODELS).collect())
}

fn listing(server: &Server, ids: &[&str]) -> Value {
    json!({"object": "list", "data": ids.iter().map(|id| entry(server, id)).collect::<Value>()})
}

fn entry(server: &Server, id: &str) -> Value {
    json!({"id": id, "object": "model", "created": server.started, "owned_by": "voxhall"})
}

/// The shape that Open WebUI reads.
fn named(ids: &[&str]) -> Value {
    ids.iter().map(|id| json!({"id": id, "name": id})).collect()
}
