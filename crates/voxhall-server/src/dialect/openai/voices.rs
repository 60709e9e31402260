//! Adding and deleting voices, as OpenAI and vLLM-Omni do it.

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use voxhall_voices::{Description, Recording, StoredVoice};

use crate::error::{ApiError, Result};
use crate::http::{Audio, Flag, Parsed};
use crate::state::Server;

const MAX_NOTE_BYTES: usize = 4096;

#[derive(Deserialize, ToSchema)]
#[schema(as = Upload)]
pub(super) struct UploadForm {
    name: String,
    /// A clip of 1 to 30 seconds.
    #[schema(value_type = String, format = Binary)]
    audio_sample: Audio,
    /// Kept with the voice.
    consent: Option<String>,
    /// What is said in the clip.
    ref_text: Option<String>,
    speaker_description: Option<String>,
    /// With `false`, a name that is taken gets 409.
    replace: Option<Flag>,
}

/// Store a voice
#[utoipa::path(
    post, path = "/v1/audio/voices", tag = "OpenAI",
    request_body(content = UploadForm, content_type = "multipart/form-data"), responses((status = OK))
)]
pub(super) async fn upload(server: Server, Parsed(upload): Parsed<UploadForm>) -> Result<Json<Value>> {
    let notes = [("consent", upload.consent), ("description", upload.speaker_description)];
    let metadata: Description =
        notes.into_iter().filter_map(|(key, note)| Some((key.to_owned(), note?))).collect();
    if let Some((key, _)) = metadata.iter().find(|(_, note)| note.len() > MAX_NOTE_BYTES) {
        return Err(ApiError::invalid(key, format!("{key} is longer than {MAX_NOTE_BYTES} bytes")));
    }
    let recording =
        Recording { bytes: upload.audio_sample.0.unwrap_or_default(), transcript: upload.ref_text };
    let (voice, warnings) =
        server.add_voice(&upload.name, recording, metadata, upload.replace != Some(Flag(false))).await?;
    Ok(Json(json!({
        "object": "audio.voice", "id": voice.name, "name": voice.name, "created_at": voice.created_at,
        "success": true, "voice": entry(&voice), "warnings": warnings,
    })))
}

/// Delete a stored voice
#[utoipa::path(delete, path = "/v1/audio/voices/{name}", tag = "OpenAI", params(("name" = String, Path)), responses((status = OK), (status = NOT_FOUND)))]
pub(super) async fn delete(
    server: Server,
    name: Result<Path<String>, PathRejection>,
) -> Result<(StatusCode, Json<Value>)> {
    if let Ok(Path(name)) = name
        && server.remove_voice(&name).await?
    {
        return Ok((StatusCode::OK, Json(json!({"success": true, "message": "the voice has been deleted"}))));
    }
    let body = json!({"success": false, "error": "there is no stored voice of that name"});
    Ok((StatusCode::NOT_FOUND, Json(body)))
}

pub(super) fn entry(voice: &StoredVoice) -> Value {
    let note = |key: &str| voice.metadata.get(key);
    json!({
        "name": voice.name,
        "consent": note("consent"),
        "created_at": voice.created_at,
        "file_size": note("file_size").and_then(|size| size.parse::<u64>().ok()),
        "mime_type": voice.media_type(),
        "ref_text": voice.transcript(),
        "speaker_description": note("description"),
    })
}
