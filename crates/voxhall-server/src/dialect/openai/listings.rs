//! The lists of models and voices that OpenAI-style clients fill their pickers from.

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request};
use axum::http::StatusCode;
use axum::routing::get;
use serde_json::{Value, json};
use utoipa_axum::routes;

use crate::dialect::body::openai::MODELS;
use crate::dialect::body::qwen3::LISTED_AS;
use crate::dialect::openai::voices::entry as stored_entry;
use crate::error::{ApiError, Result};
use crate::http::Routes;
use crate::options::Compat;
use crate::state::Server;

pub(super) fn routes() -> Routes {
    let listings =
        Routes::new().routes(routes!(models)).routes(routes!(models_with_names)).routes(routes!(voices));
    // An id may hold a slash, which OpenAPI cannot describe.
    listings.route("/v1/models/{*id}", get(model))
}

/// Open WebUI sends no key to these two, and shows no voices if they refuse.
pub(crate) fn is_open(request: &Request) -> bool {
    request.method() == "GET" && matches!(request.uri().path(), "/v1/audio/models" | "/v1/audio/voices")
}

/// The loaded models, then OpenAI's names
#[utoipa::path(get, path = "/v1/models", tag = "OpenAI", responses((status = OK)))]
async fn models(server: Server) -> Result<Json<Value>> {
    Ok(Json(listing(&server, &model_ids(&server).await?)))
}

/// The same, with the list that Open WebUI reads
#[utoipa::path(get, path = "/v1/audio/models", tag = "OpenAI", responses((status = OK)))]
async fn models_with_names(server: Server) -> Result<Json<Value>> {
    let ids = model_ids(&server).await?;
    let mut body = listing(&server, &ids);
    body["models"] = named(&ids);
    Ok(Json(body))
}

async fn model(server: Server, id: Result<Path<String>, PathRejection>) -> Result<Json<Value>> {
    let known = model_ids(&server).await?;
    let missing = ApiError::new(StatusCode::NOT_FOUND, "there is no such model; GET /v1/models lists them");
    let Path(id) = id.ok().filter(|id| known.contains(id)).ok_or(missing.with_code("model_not_found"))?;
    Ok(Json(entry(&server, &id)))
}

/// The voices that the loaded models can speak in
#[utoipa::path(get, path = "/v1/audio/voices", tag = "OpenAI", responses((status = OK)))]
async fn voices(server: Server) -> Result<Json<Value>> {
    let ids = voice_ids(&server).await?;
    let stored = match server.voices.store().filter(|_| server.is_trusted()) {
        Some(store) => store.list().await?,
        None => Vec::new(),
    };
    let mut body = listing(&server, &ids);
    body["voices"] = named(&ids);
    body["uploaded_voices"] = stored.iter().map(stored_entry).collect();
    Ok(Json(body))
}

async fn voice_ids(server: &Server) -> Result<Vec<String>> {
    let models = server.models()?;
    if server.is_trusted() {
        return Ok(server.voices.names(&models).await?);
    }
    Ok(models.iter().flat_map(|model| model.voices.clone()).collect())
}

async fn model_ids(server: &Server) -> Result<Vec<String>> {
    if server.compat() == Compat::Qwen3CustomVoice {
        return voice_ids(server).await;
    }
    Ok(server.models()?.iter().map(|model| model.id.clone()).chain(MODELS.map(Into::into)).collect())
}

fn listing(server: &Server, ids: &[String]) -> Value {
    json!({"object": "list", "data": ids.iter().map(|id| entry(server, id)).collect::<Value>()})
}

fn entry(server: &Server, id: &str) -> Value {
    let (created, owner) = match server.compat() {
        Compat::Qwen3CustomVoice => LISTED_AS,
        _ => (server.started, "voxhall"),
    };
    json!({"id": id, "object": "model", "created": created, "owned_by": owner})
}

/// The shape that Open WebUI reads.
fn named(ids: &[String]) -> Value {
    ids.iter().map(|id| json!({"id": id, "name": id})).collect()
}
