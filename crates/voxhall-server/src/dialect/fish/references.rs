//! Fish Speech's routes for stored voices, which answer in MessagePack unless JSON is asked for.

use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::routes;
use voxhall_voices::{Description, Recording, VoiceError};

use crate::dialect::fish::{pack, packed};
use crate::error::{ApiError, Result, ensure, reshape};
use crate::http::{Audio, Parsed, Routes, header_text};
use crate::state::Server;

const MAX_ID_BYTES: usize = 255;

#[derive(Deserialize, ToSchema)]
struct NewReference {
    id: String,
    #[schema(value_type = String, format = Binary)]
    audio: Audio,
    /// What is said in the clip.
    text: String,
}

#[derive(Deserialize, ToSchema)]
struct ReferenceId {
    reference_id: String,
}

#[derive(Deserialize, ToSchema)]
struct Renaming {
    old_reference_id: String,
    new_reference_id: String,
}

/// A handler's answer, which [`negotiate`] encodes.
type Outcome = Result<Extension<Value>>;

pub(super) fn routes() -> Routes {
    let routes = [routes!(add), routes!(list), routes!(delete), routes!(update)];
    routes.into_iter().fold(Routes::new(), Routes::routes).layer(middleware::from_fn(negotiate))
}

async fn negotiate(request: Request, next: Next) -> Response {
    let accepted = header_text(request.headers(), header::ACCEPT);
    let named =
        request.uri().query().unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("format="));
    let is_json =
        named.map_or(accepted.contains("json") && !accepted.contains("msgpack"), |name| name == "json");
    let encode = |body: Value| if is_json { Json(body).into_response() } else { packed(pack(&body)) };
    let mut response = next.run(request).await;
    match response.extensions_mut().remove::<Value>() {
        Some(mut body) => {
            body["success"] = true.into();
            encode(body)
        }
        None => reshape(response, |error| {
            error.with_body(encode(json!({"success": false, "message": error.to_string()})))
        }),
    }
}

/// Store a voice
#[utoipa::path(
    post, path = "/v1/references/add", tag = "Fish Speech",
    request_body(content = NewReference, content_type = "multipart/form-data"), responses((status = OK))
)]
async fn add(server: Server, Parsed(NewReference { id, audio, text }): Parsed<NewReference>) -> Outcome {
    check_id(&id)?;
    ensure!(server.store()?.get(&id).await?.is_none() && !server.voices.has_reference(&id).await?, taken());
    ensure!(!text.trim().is_empty(), ApiError::invalid("text", "text, the words in the clip, is empty"));
    let recording = Recording { bytes: audio.0.unwrap_or_default(), transcript: Some(text) };
    let (_, warnings) = server.add_voice(&id, recording, Description::new(), false).await?;
    let body = json!({"message": "the reference has been added", "reference_id": id, "warnings": warnings});
    Ok(Extension(body))
}

/// The stored voices, and those of the references folder
#[utoipa::path(get, path = "/v1/references/list", tag = "Fish Speech", responses((status = OK)))]
async fn list(server: Server) -> Outcome {
    let mut ids = server.voices.reference_names().await?;
    if let Some(store) = server.voices.store() {
        ids.extend(store.list().await?.into_iter().map(|voice| voice.name));
    }
    ids.sort();
    ids.dedup();
    Ok(Extension(json!({"message": format!("there are {} references", ids.len()), "reference_ids": ids})))
}

/// Delete a stored voice
#[utoipa::path(
    delete, path = "/v1/references/delete", tag = "Fish Speech", operation_id = "delete_reference",
    request_body = ReferenceId, responses((status = OK))
)]
async fn delete(server: Server, Parsed(ReferenceId { reference_id }): Parsed<ReferenceId>) -> Outcome {
    check_id(&reference_id)?;
    ensure!(server.remove_voice(&reference_id).await?, not_stored(&server, &reference_id).await);
    Ok(Extension(json!({"message": "the reference has been deleted", "reference_id": reference_id})))
}

/// Rename a stored voice
#[utoipa::path(post, path = "/v1/references/update", tag = "Fish Speech", request_body = Renaming, responses((status = OK)))]
async fn update(server: Server, Parsed(renaming): Parsed<Renaming>) -> Outcome {
    let Renaming { old_reference_id: old, new_reference_id: new } = renaming;
    let store = server.store()?;
    check_id(&old).and(check_id(&new))?;
    ensure!(old != new, ApiError::invalid("new_reference_id", "the two ids are the same"));
    ensure!(store.get(&old).await?.is_some(), not_stored(&server, &old).await);
    server.refuse_borrowed(&old).await?;
    ensure!(old.eq_ignore_ascii_case(&new) || !server.voices.has_reference(&new).await?, taken());
    server.refuse_fixed(&new)?;
    // The store looks at both names again, under its lock.
    match store.rename(&old, &new).await {
        Ok(true) => Ok(Extension(
            json!({"message": "the reference has been renamed", "old_reference_id": old, "new_reference_id": new}),
        )),
        Ok(false) => Err(not_stored(&server, &old).await),
        Err(VoiceError::Taken) => Err(taken()),
        Err(error) => Err(error.into()),
    }
}

fn check_id(id: &str) -> Result<()> {
    let is_plain = id.chars().all(|c| c.is_ascii_alphanumeric() || "-_ ".contains(c));
    let rule = || format!("an id is 1 to {MAX_ID_BYTES} ASCII letters, digits, spaces, - and _");
    ensure!(is_plain && (1..=MAX_ID_BYTES).contains(&id.len()), ApiError::invalid("id", rule()));
    Ok(())
}

fn taken() -> ApiError {
    ApiError::new(StatusCode::CONFLICT, "that id is taken")
}

async fn not_stored(server: &Server, id: &str) -> ApiError {
    match server.voices.has_reference(id).await {
        Ok(true) => {
            ApiError::new(StatusCode::FORBIDDEN, "that id is in the references folder, which is read-only")
        }
        Ok(false) => ApiError::new(StatusCode::NOT_FOUND, "there is no reference with that id"),
        Err(error) => error.into(),
    }
}
