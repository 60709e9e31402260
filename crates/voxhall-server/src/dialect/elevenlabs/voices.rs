//! Voices and models, as ElevenLabs lists them. A voice's id is its name.

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request};
use axum::http::{Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use voxhall_voices::Recording;

use crate::error::{ApiError, Result, ensure};
use crate::http::{Audio, KEY_HEADER, Parsed, header_text, query_value};
use crate::state::Server;

const LONGEST_DESCRIPTION: usize = 4096;

#[derive(Deserialize, ToSchema)]
#[schema(as = ElevenLabsVoice)]
pub(super) struct NewVoice {
    name: String,
    /// A clip of 1 to 30 seconds. Of several, the last is used.
    #[schema(value_type = String, format = Binary)]
    files: Audio,
    description: Option<String>,
}

/// A layer for two paths that other dialects have too. ElevenLabs' clients are known by their headers.
pub(crate) async fn answer_listings(request: Request, next: Next) -> Response {
    let headers = request.headers();
    let is_theirs = headers.contains_key(KEY_HEADER)
        || header_text(headers, header::USER_AGENT).starts_with("elevenlabs");
    let server = request
        .extensions()
        .get::<Server>()
        .filter(|_| is_theirs && request.method() == Method::GET)
        .cloned();
    match (server, request.uri().path()) {
        (Some(server), "/v1/voices") => search(server, request.uri().clone()).await.into_response(),
        (Some(server), "/v1/models") => models(&server).await.into_response(),
        _ => next.run(request).await,
    }
}

async fn models(server: &Server) -> Result<Json<Value>> {
    let models = server.offered_models().await?.into_iter().map(|model| {
        let languages = model.languages.iter().map(|language| json!({"language_id": language.code, "name": language.name}));
        json!({"model_id": model.id, "name": model.id, "can_do_text_to_speech": true, "languages": languages.collect::<Value>()})
    });
    Ok(Json(models.collect()))
}

async fn all(server: &Server) -> Result<Vec<Value>> {
    let (models, voices) = server.offered_voices().await?;
    let entries = voices.into_iter().map(|voice| {
        let category = if server.voices.is_fixed(&voice.name, &models) { "premade" } else { "cloned" };
        json!({"voice_id": voice.name, "name": voice.name, "category": category, "description": voice.metadata.get("description"), "labels": {}})
    });
    Ok(entries.collect())
}

/// The voices, all on one page
#[utoipa::path(get, path = "/v2/voices", tag = "ElevenLabs", params(("search" = Option<String>, Query)), responses((status = OK)))]
pub(super) async fn search(server: Server, uri: Uri) -> Result<Json<Value>> {
    let (mut voices, wanted) =
        (all(&server).await?, query_value(&uri, "search").unwrap_or_default().to_lowercase());
    let has_it = |text: &Value| text.as_str().is_some_and(|text| text.to_lowercase().contains(&wanted));
    voices.retain(|voice| has_it(&voice["name"]) || has_it(&voice["description"]));
    Ok(Json(json!({"total_count": voices.len(), "voices": voices, "has_more": false})))
}

fn unknown<Cause>(_: Cause) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "there is no such voice; GET /v2/voices lists them")
        .with_code("voice_not_found")
}

/// One voice
#[utoipa::path(
    get, path = "/v1/voices/{voice_id}", tag = "ElevenLabs", operation_id = "get_voice",
    params(("voice_id" = String, Path)), responses((status = OK), (status = NOT_FOUND))
)]
pub(super) async fn get(server: Server, id: Result<Path<String>, PathRejection>) -> Result<Json<Value>> {
    let Path(id) = id.map_err(unknown)?;
    let is_it = |voice: &Value| voice["voice_id"].as_str().is_some_and(|own| own.eq_ignore_ascii_case(&id));
    all(&server).await?.into_iter().find(is_it).map(Json).ok_or_else(|| unknown(()))
}

/// Clone a voice, under a name that is new
#[utoipa::path(
    post, path = "/v1/voices/add", tag = "ElevenLabs", operation_id = "add_voice",
    request_body(content = NewVoice, content_type = "multipart/form-data"), responses((status = OK))
)]
pub(super) async fn add(server: Server, Parsed(voice): Parsed<NewVoice>) -> Result<Json<Value>> {
    let is_short = voice.description.as_ref().is_none_or(|text| text.len() <= LONGEST_DESCRIPTION);
    ensure!(
        is_short,
        ApiError::invalid("description", format!("description is longer than {LONGEST_DESCRIPTION} bytes"))
    );
    let recording = Recording { bytes: voice.files.0.unwrap_or_default(), transcript: None };
    let metadata = voice.description.map(|text| ("description".to_owned(), text)).into_iter().collect();
    let (stored, _) = server.add_voice(&voice.name, recording, metadata, false).await?;
    Ok(Json(json!({"voice_id": stored.name, "requires_verification": false})))
}

/// Delete a cloned voice
#[utoipa::path(
    delete, path = "/v1/voices/{voice_id}", tag = "ElevenLabs", operation_id = "delete_voice",
    params(("voice_id" = String, Path)), responses((status = OK), (status = NOT_FOUND))
)]
pub(super) async fn delete(server: Server, id: Result<Path<String>, PathRejection>) -> Result<Json<Value>> {
    ensure!(server.remove_voice(&id.map_err(unknown)?).await?, unknown(()));
    Ok(Json(json!({"status": "ok"})))
}
