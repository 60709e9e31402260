//! The Qwen3 speaker server, and the CustomVoice server, whose speech route is in `openai`.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Json, middleware};
use serde_json::{Value, json};
use utoipa_axum::routes;
use voxhall_engine::Delivery;

use crate::dialect::body::qwen3::Qwen3Fields;
use crate::dialect::body::{Body, DEFAULTS};
use crate::error::{ApiError, Result, ensure, strictly};
use crate::http::{Caller, Parsed, Routes};
use crate::options::Compat;
use crate::speech::{Defaults, SharedFields, SpeechRequest};
use crate::state::Server;

pub(super) fn routes() -> Routes {
    let speech = Routes::new().routes(routes!(synthesize)).routes(routes!(synthesize_stream));
    speech.routes(routes!(speakers)).layer(middleware::map_response(strictly))
}

/// On `/v1/audio/speech`, the CustomVoice server sent MP3 whole, and had its own words for a blank text.
pub(super) fn speech_delivery(
    compat: Compat,
    input: Option<&str>,
    fields: &SharedFields,
) -> Result<Delivery> {
    let is_custom_voice = compat == Compat::Qwen3CustomVoice;
    let is_blank = input.is_some_and(|text| text.trim().is_empty());
    ensure!(!(is_custom_voice && is_blank), ApiError::invalid("input", "'input' text is empty"));
    let is_mp3 = fields.response_format.as_ref().is_some_and(|name| name.eq_ignore_ascii_case("mp3"));
    Ok(if is_custom_voice && is_mp3 { Delivery::Whole } else { Delivery::Live })
}

/// Speak a text as `speaker_id`, into a whole file
#[utoipa::path(post, path = "/synthesize", tag = "Qwen3", request_body = Body<Qwen3Fields>, responses((status = OK, content_type = "audio/wav")))]
async fn synthesize(caller: Caller, Parsed(body): Parsed<Body<Qwen3Fields>>) -> Result<Response> {
    let speech = validate(&caller.server, body).await?;
    caller.reply(speech).await
}

/// The same, streamed as 32-bit floats
#[utoipa::path(
    post, path = "/synthesize/stream", tag = "Qwen3", request_body = Body<Qwen3Fields>,
    responses((status = OK, content_type = "application/octet-stream"))
)]
async fn synthesize_stream(caller: Caller, Parsed(mut body): Parsed<Body<Qwen3Fields>>) -> Result<Response> {
    // This route's clients send the other route's fields, and expect floats whatever those say.
    body.shared.response_format = Some("f32".into());
    let mut speech = validate(&caller.server, body).await?;
    speech.request.set_delivery(Delivery::Live);
    Ok(([("x-audio-format", "pcm_f32le")], caller.reply(speech).await?).into_response())
}

async fn validate(server: &Server, body: Body<Qwen3Fields>) -> Result<SpeechRequest> {
    let is_named = body.own.speaker_id.is_some() || body.shared.voice.is_some();
    let is_blank = body.own.speaker_id.as_ref().is_some_and(|name| name.trim().is_empty());
    let fields = body.translate()?.requiring_text("text")?;
    ensure!(is_named, ApiError::violation("speaker_id", "speaker_id is required"));
    ensure!(!is_blank, ApiError::new(StatusCode::NOT_FOUND, "speaker_id is empty"));
    let defaults = Defaults { ignores_unknown_model: server.compat() == Compat::Qwen3Speaker, ..DEFAULTS };
    let speech = server.validate(fields, defaults).await.map_err(ApiError::with_unknown_voice_as_404)?;
    ensure!(!speech.request.text.trim().is_empty(), ApiError::invalid("", "Text cannot be empty"));
    Ok(speech)
}

/// The voices: objects, or under `--compat qwen3-customvoice` their names
#[utoipa::path(get, path = "/speakers", tag = "Qwen3", responses((status = OK)))]
async fn speakers(server: Server) -> Result<Json<Value>> {
    let voices = server.voices.catalogue(&server.models()?).await?.into_iter().map(|voice| match server.compat() {
        Compat::Qwen3CustomVoice => json!(voice.name),
        _ => json!({"speaker_id": voice.name, "embedding_dim": voice.embedding_width, "metadata": voice.metadata}),
    });
    Ok(Json(voices.collect()))
}
