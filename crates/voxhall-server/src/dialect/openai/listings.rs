//! The lists of models and voices that OpenAI-style clients fill their pickers from.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request};
use axum::http::{StatusCode, Uri};
use axum::routing::get;
use serde_json::{Value, json};
use utoipa_axum::routes;
use voxhall_engine::{ModelInfo, ModelKind};

use crate::dialect::body::openai::MODELS;
use crate::dialect::body::qwen3::LISTED_AS;
use crate::dialect::openai::voices::entry as stored_entry;
use crate::error::{ApiError, Result};
use crate::http::{Routes, query_value};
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

/// The models that are loaded or on disk, then OpenAI's names
#[utoipa::path(get, path = "/v1/models", tag = "OpenAI", responses((status = OK)))]
async fn models(server: Server) -> Result<Json<Value>> {
    Ok(Json(listing(&model_entries(&server, true).await?)))
}

/// Those that speak, with the list that Open WebUI reads
#[utoipa::path(get, path = "/v1/audio/models", tag = "OpenAI", responses((status = OK)))]
async fn models_with_names(server: Server) -> Result<Json<Value>> {
    let entries = model_entries(&server, false).await?;
    let mut body = listing(&entries);
    body["models"] = entries.iter().map(|entry| json!({"id": entry["id"], "name": entry["id"]})).collect();
    Ok(Json(body))
}

async fn model(server: Server, id: Result<Path<String>, PathRejection>) -> Result<Json<Value>> {
    let is_it = |entry: &Value| id.as_ref().is_ok_and(|Path(id)| entry["id"] == **id);
    let missing = ApiError::new(StatusCode::NOT_FOUND, "there is no such model; GET /v1/models lists them");
    let entry = model_entries(&server, true).await?.into_iter().find(is_it);
    entry.map(Json).ok_or(missing.with_code("model_not_found"))
}

/// The voices of the models that are loaded or on disk
#[utoipa::path(
    get, path = "/v1/audio/voices", tag = "OpenAI", responses((status = OK)),
    params(("legacy" = Option<bool>, Query, description = "Makes `voices` a list of names"))
)]
async fn voices(server: Server, uri: Uri) -> Result<Json<Value>> {
    let entries = voice_entries(&server).await?;
    let stored = match server.voices.store().filter(|_| server.is_trusted()) {
        Some(store) => store.list().await?,
        None => Vec::new(),
    };
    let wants_names = query_value(&uri, "legacy").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let brief = |entry: &Value| match wants_names {
        true => entry["id"].clone(),
        false => {
            json!({"id": entry["id"], "name": entry["id"], "model": entry["model"], "language": entry["language"]})
        }
    };
    let mut body = listing(&entries);
    body["voices"] = entries.iter().map(brief).collect();
    body["uploaded_voices"] = stored.iter().map(stored_entry).collect();
    Ok(Json(body))
}

async fn voice_entries(server: &Server) -> Result<Vec<Value>> {
    let voice = |name: &str, model: Option<&Arc<ModelInfo>>| {
        let mut voice = entry(server, name);
        voice["model"] = json!(model.map(|model| &model.id));
        voice["language"] =
            json!(model.and_then(|model| model.language_of(name)).map(|language| &language.code));
        voice
    };
    if server.is_trusted() {
        let (models, listed) = server.offered_voices().await?;
        return Ok(listed.iter().map(|listed| voice(&listed.name, models.get(listed.model))).collect());
    }
    let models = server.models()?;
    Ok(models.iter().flat_map(|model| model.voices.iter().map(|name| voice(name, Some(model)))).collect())
}

async fn model_entries(server: &Server, with_recognisers: bool) -> Result<Vec<Value>> {
    if server.compat() == Compat::Qwen3CustomVoice {
        return voice_entries(server).await;
    }
    let placements = server.engine()?.placements();
    let model = |id: &str, kind: ModelKind, is_loaded: bool| {
        let mut model = entry(server, id);
        (model["kind"], model["loaded"]) = (kind.name().into(), is_loaded.into());
        model
    };
    let mut entries: Vec<_> =
        server.models()?.iter().map(|own| model(&own.id, ModelKind::Speech, true)).collect();
    let has_speech = !entries.is_empty();
    let mut recognisers = Vec::new();
    let names = &server.options.recogniser_names;
    if let Some(usual) = names.first() {
        let is_loaded =
            placements.iter().any(|(kind, id, _)| *kind == ModelKind::Recogniser && names.contains(id));
        recognisers.push(model(usual, ModelKind::Recogniser, is_loaded));
    }
    // The cache may hold private models.
    let others = if server.is_trusted() { server.on_demand_models().await? } else { Vec::new() };
    for known in others {
        let is_loaded = server.loader.as_ref().is_some_and(|loader| loader.is_loaded(&known));
        let list = if known.kind == ModelKind::Speech { &mut entries } else { &mut recognisers };
        list.push(model(known.id(), known.kind, is_loaded));
    }
    entries.extend(MODELS.map(|stock| model(stock, ModelKind::Speech, has_speech)));
    entries.extend(recognisers.into_iter().filter(|_| with_recognisers));
    Ok(entries)
}

fn listing(entries: &[Value]) -> Value {
    json!({"object": "list", "data": entries})
}

fn entry(server: &Server, id: &str) -> Value {
    let (created, owner) = match server.compat() {
        Compat::Qwen3CustomVoice => LISTED_AS,
        _ => (server.started, "voxhall"),
    };
    json!({"id": id, "object": "model", "created": created, "owned_by": owner})
}
