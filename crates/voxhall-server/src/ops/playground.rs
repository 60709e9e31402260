//! The page at `/` for trying the server. Its files are in the binary, and it asks nothing of any other host.

use axum::Json;
use axum::http::header;
use axum::routing::get;
use serde_json::{Value, json};
use utoipa_axum::routes;
use voxhall_engine::ModelInfo;
use voxhall_voices::{Listing, StoredVoice};

use crate::error::Result;
use crate::http::Routes;
use crate::state::Server;

/// `blob:` is for hearing a clip before it is uploaded. With Trusted Types, no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

#[derive(rust_embed::Embed)]
#[folder = "playground"]
struct Files;

/// The catalogue names the user's voices, so it is not among them.
pub(crate) fn is_file(path: &str) -> bool {
    path.starts_with("/playground/") && path != "/playground/catalog.json"
}

pub(crate) fn routes() -> Routes {
    let files = Files::iter().filter_map(|name| Some((Files::get(&name)?.data, name)));
    files.fold(Routes::new().routes(routes!(catalog)), |routes, (bytes, name)| {
        let path = if name == "index.html" { "/".into() } else { format!("/playground/{name}") };
        let media_type = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        };
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            // A browser must not mix the modules of two versions.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        routes.route(&path, get((headers, bytes)))
    })
}

/// The models that are loaded or on disk, with what each can do and its voices
#[utoipa::path(get, path = "/playground/catalog.json", tag = "Playground", responses((status = OK)))]
async fn catalog(server: Server) -> Result<Json<Value>> {
    let ((models, voices), placements) = (server.offered_voices().await?, server.engine()?.placements());
    let entries = models.iter().map(|model| {
        let spoken = voices.iter().filter(|voice| speaks(model, voice, &models[voice.model]));
        let voice = |voice: &Listing| {
            let language = model.language_of(&voice.name).map(|language| &language.name);
            json!({"name": voice.name, "description": voice.metadata.get("description"), "language": language})
        };
        json!({
            "id": model.id,
            "loaded": placements.iter().any(|(_, id, _)| *id == model.id),
            "clones": model.clones,
            "blends_voices": model.blends_voices,
            "takes_vary": model.takes_vary,
            "follows_instructions": model.follows_instructions,
            "times_words": model.times_words,
            "longest_reference": model.longest_reference,
            "default_voice": model.voices.get(model.default_voice),
            "voices": spoken.map(voice).collect::<Value>(),
        })
    });
    Ok(Json(json!({
        "models": entries.collect::<Value>(),
        "stored_voices": stored_voices(&server).await?,
        "chat_model": server.chat_model(),
        "recogniser": server.options.recogniser_names.first(),
        "can_align": server.can_align(),
        "needs_key": !server.keys.is_empty(),
    })))
}

async fn stored_voices(server: &Server) -> Result<Vec<Value>> {
    let Some(store) = server.voices.store() else { return Ok(Vec::new()) };
    let entry = |voice: &StoredVoice| json!({"name": voice.name, "transcript": voice.transcript()});
    Ok(store.list().await?.iter().map(entry).collect())
}

/// A listing names only the `first` model that can speak it. Others may share the name, or clone it too.
fn speaks(model: &ModelInfo, voice: &Listing, first: &ModelInfo) -> bool {
    let is_cloned = first.clones && !first.voices.contains(&voice.name);
    model.id == first.id || model.voices.contains(&voice.name) || (model.clones && is_cloned)
}
