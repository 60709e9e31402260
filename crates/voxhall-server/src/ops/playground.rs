//! The page at `/` for trying the server. Its files are in the binary, and it asks nothing of any other host.

use axum::Json;
use axum::http::header;
use axum::routing::get;
use serde_json::{Value, json};
use utoipa_axum::routes;
use voxhall_engine::ModelInfo;
use voxhall_voices::Listing;

use crate::error::ApiError;
use crate::{Routes, Server};

/// `blob:` is for hearing a clip before it is uploaded. With Trusted Types, no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! embedded {
    ($name:literal, $media_type:expr) => {
        (concat!("/playground/", $name), $media_type, include_str!(concat!("../../playground/", $name)))
    };
}

/// Each file's path, media type and text.
const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("../../playground/index.html")),
    embedded!("icon.svg", "image/svg+xml"),
    embedded!("style.css", "text/css; charset=utf-8"),
    embedded!("api.js", SCRIPT),
    embedded!("chart.js", SCRIPT),
    embedded!("cloning.js", SCRIPT),
    embedded!("connection.js", SCRIPT),
    embedded!("curl.js", SCRIPT),
    embedded!("deck.js", SCRIPT),
    embedded!("dom.js", SCRIPT),
    embedded!("editor.js", SCRIPT),
    embedded!("format.js", SCRIPT),
    embedded!("main.js", SCRIPT),
    embedded!("microphone.js", SCRIPT),
    embedded!("monitor.js", SCRIPT),
    embedded!("player.js", SCRIPT),
    embedded!("settings.js", SCRIPT),
    embedded!("take.js", SCRIPT),
    embedded!("waveform.js", SCRIPT),
];

pub(crate) fn routes() -> Routes {
    FILES.iter().fold(Routes::new().routes(routes!(catalog)), |routes, &(path, media_type, text)| {
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            // A browser must not mix the modules of two versions.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        routes.route(path, get((headers, text)))
    })
}

/// The loaded models, with what each can do and its voices
#[utoipa::path(get, path = "/playground/catalog.json", tag = "Playground", responses((status = OK)))]
async fn catalog(server: Server) -> Result<Json<Value>, ApiError> {
    let models = server.models()?;
    let voices = server.voices.catalogue(&models).await?;
    let entry = |model: &std::sync::Arc<ModelInfo>| {
        let spoken = voices.iter().filter(|voice| speaks(model, voice, &models[voice.model]));
        let voice =
            |voice: &Listing| json!({"name": voice.name, "description": voice.metadata.get("description")});
        json!({
            "id": model.id,
            "clones": model.clones,
            "follows_instructions": model.follows_instructions,
            "times_words": model.times_words,
            "longest_reference": model.longest_reference,
            "default_voice": model.voices.get(model.default_voice),
            "voices": spoken.map(voice).collect::<Value>(),
        })
    };
    Ok(Json(json!({"models": models.iter().map(entry).collect::<Value>()})))
}

/// A listing names only the `first` model that can speak it. Others may share the name, or clone it too.
fn speaks(model: &ModelInfo, voice: &Listing, first: &ModelInfo) -> bool {
    let is_cloned = first.clones && !first.voices.contains(&voice.name);
    model.id == first.id || model.voices.contains(&voice.name) || (model.clones && is_cloned)
}
