//! The lists of models and voices that OpenAI-style clients fill their pickers from.

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Json};
use serde_json::{Value, json};
use utoipa_axum::routes;

use super::uploads;
use crate::error::ApiError;
use crate::http::auth::Trusted;
use crate::speech::model_names::OPENAI_SPEECH_MODELS;
use crate::{Compat, Routes, Server};

/// What that server gives as every entry's date and owner.
const CUSTOM_VOICE_ORIGIN: (u64, &str) = (1_686_935_002, "qwen");

pub(super) fn routes() -> Routes {
    let listings =
        Routes::new().routes(routes!(models)).routes(routes!(models_with_names)).routes(routes!(voices));
    // An id may hold a slash, which OpenAPI cannot describe.
    listings.route("/v1/models/{*id}", get(model))
}

/// The loaded models, then OpenAI's names
#[utoipa::path(get, path = "/v1/models", tag = "OpenAI", responses((status = OK)))]
async fn models(server: Server) -> Result<Json<Value>, ApiError> {
    Ok(Json(listing(&server, &model_ids(&server, Trusted(true)).await?)))
}

/// The same, with the list that Open WebUI reads
#[utoipa::path(get, path = "/v1/audio/models", tag = "OpenAI", responses((status = OK)))]
async fn models_with_names(
    server: Server,
    Extension(trusted): Extension<Trusted>,
) -> Result<Json<Value>, ApiError> {
    let ids = model_ids(&server, trusted).await?;
    let mut body = listing(&server, &ids);
    body["models"] = named(&ids);
    Ok(Json(body))
}

async fn model(server: Server, id: Result<Path<String>, PathRejection>) -> Result<Json<Value>, ApiError> {
    let found = model_ids(&server, Trusted(true))
        .await?
        .into_iter()
        .find(|known| id.as_ref().is_ok_and(|id| id.0 == *known));
    let missing =
        || ApiError::new(StatusCode::NOT_FOUND, "there is no such model; GET /v1/models lists them");
    found.map(|id| Json(entry(&server, &id))).ok_or_else(|| missing().with_code("model_not_found"))
}

/// The voices that the loaded models can speak in
#[utoipa::path(get, path = "/v1/audio/voices", tag = "OpenAI", responses((status = OK)))]
async fn voices(server: Server, Extension(trusted): Extension<Trusted>) -> Result<Json<Value>, ApiError> {
    let ids = voice_ids(&server, trusted).await?;
    let stored = match server.voices.store().filter(|_| trusted.0) {
        Some(store) => store.list().await?,
        None => Vec::new(),
    };
    let mut body = listing(&server, &ids);
    (body["voices"], body["uploaded_voices"]) = (named(&ids), stored.iter().map(uploads::entry).collect());
    Ok(Json(body))
}

async fn voice_ids(server: &Server, Trusted(is_trusted): Trusted) -> Result<Vec<String>, ApiError> {
    let models = server.models()?;
    if is_trusted {
        return Ok(server.voices.names(&models).await?);
    }
    Ok(models.iter().flat_map(|model| model.voices.clone()).collect())
}

async fn model_ids(server: &Server, trusted: Trusted) -> Result<Vec<String>, ApiError> {
    if server.compat() == Compat::Qwen3CustomVoice {
        return voice_ids(server, trusted).await;
    }
    Ok(server
        .engine()?
        .models()
        .iter()
        .map(|model| model.id.as_str())
        .chain(OPENAI_SPEECH_MODELS)
        .map(str::to_owned)
        .collect())
}

fn listing(server: &Server, ids: &[String]) -> Value {
    json!({"object": "list", "data": ids.iter().map(|id| entry(server, id)).collect::<Value>()})
}

fn entry(server: &Server, id: &str) -> Value {
    let (created, owner) = match server.compat() {
        Compat::Qwen3CustomVoice => CUSTOM_VOICE_ORIGIN,
        _ => (server.started, "voxhall"),
    };
    json!({"id": id, "object": "model", "created": created, "owned_by": owner})
}

/// The shape that Open WebUI reads.
fn named(ids: &[String]) -> Value {
    ids.iter().map(|id| json!({"id": id, "name": id})).collect()
}
