//! The Qwen3 speaker server, and the list that it shares with the CustomVoice server.

use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use axum::{Json, middleware};
use serde_json::{Value, json};
use utoipa_axum::routes;
use voxhall_audio::Format;
use voxhall_engine::Delivery;

use crate::error::{ApiError, strictly};
use crate::http::body::Parsed;
use crate::speech::fields::{Speech, USUAL_RATE};
use crate::speech::order::Plan;
use crate::speech::reply::Caller;
use crate::{Compat, Routes, Server};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(synthesize))
        .routes(routes!(synthesize_stream))
        .routes(routes!(speakers))
        .layer(middleware::map_response(strictly))
}

/// Speak a text as `speaker_id`, into a whole file
#[utoipa::path(post, path = "/synthesize", tag = "Qwen3", request_body = Speech, responses((status = OK, content_type = "audio/wav")))]
async fn synthesize(caller: Caller, Parsed(fields): Parsed<Speech>) -> Result<Response, ApiError> {
    let plan = plan(&caller.server, fields, Format::Wav).await?;
    caller.reply(plan).await
}

/// The same, streamed as 32-bit floats
#[utoipa::path(
    post, path = "/synthesize/stream", tag = "Qwen3", request_body = Speech,
    responses((status = OK, content_type = "application/octet-stream"))
)]
async fn synthesize_stream(caller: Caller, Parsed(mut fields): Parsed<Speech>) -> Result<Response, ApiError> {
    // This route's clients send the other route's fields, and expect floats whatever those say.
    (fields.response_format, fields.format) = (None, None);
    let mut plan = plan(&caller.server, fields, Format::F32).await?;
    plan.request.set_delivery(Delivery::Live);
    let mut response = caller.reply(plan).await?;
    response.headers_mut().insert("x-audio-format", HeaderValue::from_static("pcm_f32le"));
    Ok(response)
}

async fn plan(server: &Server, mut fields: Speech, format: Format) -> Result<Plan, ApiError> {
    let text = fields.required_text("text")?;
    if fields.speaker_id.is_none() && fields.voice.is_none() {
        return Err(ApiError::violation("speaker_id", "speaker_id is required"));
    }
    if fields.speaker_id.as_ref().is_some_and(|name| name.trim().is_empty()) {
        return Err(ApiError::new(StatusCode::NOT_FOUND, "speaker_id is empty"));
    }
    let mut order = fields.order(text, format, USUAL_RATE, Delivery::Whole)?;
    order.model_rule.ignores_unknown = server.compat() == Compat::Qwen3Speaker;
    let plan = server.plan(order).await.map_err(ApiError::with_unknown_voice_as_404)?;
    if plan.request.text.trim().is_empty() {
        return Err(ApiError::new(StatusCode::BAD_REQUEST, "Text cannot be empty"));
    }
    Ok(plan)
}

/// The voices: objects, or under `--compat qwen3-customvoice` their names
#[utoipa::path(get, path = "/speakers", tag = "Qwen3", responses((status = OK)))]
async fn speakers(server: Server) -> Result<Json<Value>, ApiError> {
    let voices = server.voices.catalogue(&server.models()?).await?.into_iter().map(|voice| match server.compat() {
        Compat::Qwen3CustomVoice => json!(voice.name),
        _ => json!({"speaker_id": voice.name, "embedding_dim": voice.embedding_width, "metadata": voice.metadata}),
    });
    Ok(Json(voices.collect()))
}
