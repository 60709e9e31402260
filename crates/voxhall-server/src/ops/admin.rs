//! The routes by which an admin pulls, loads and unloads models.

use std::sync::Arc;
use std::time::Duration;

use async_stream::stream;
use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use utoipa::ToSchema;
use utoipa_axum::routes;
use voxhall_engine::Error;
use voxhall_engine::model::LoadError;

use crate::error::{ApiError, Result, ensure};
use crate::http::{Caller, EVENT_STREAM, Parsed, Routes, event_line};
use crate::on_demand::{Loader, on_own_thread};
use crate::speech::check_name;
use crate::state::Server;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Deserialize, ToSchema)]
#[schema(example = json!({"model": "kokoro"}))]
struct ModelName {
    /// What `--model` or `--asr-model` would take.
    model: String,
}

/// A caller whose key is an admin's. A server with no keys has none.
struct Admin(Arc<Loader>);

impl FromRequestParts<Server> for Admin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, server: &Server) -> Result<Self> {
        let Ok(server) = Server::from_request_parts(parts, server).await;
        let message = "this needs an admin's key; see --admin-key";
        ensure!(
            server.key.as_ref().is_some_and(|key| key.is_admin),
            ApiError::new(StatusCode::FORBIDDEN, message)
        );
        server.engine()?;
        server.loader.map(Self).ok_or_else(|| ApiError::unsupported("this server's models are fixed"))
    }
}

impl ModelName {
    fn checked(self) -> Result<String> {
        let is_plain = !self.model.trim().is_empty() && !self.model.contains(char::is_control);
        ensure!(is_plain, ApiError::must_be("model", "a name, a repository or a path"));
        check_name("model", self.model.trim().to_owned())
    }
}

pub(crate) fn routes() -> Routes {
    Routes::new().routes(routes!(pull)).routes(routes!(load)).routes(routes!(unload))
}

/// Download a model
///
/// Its events are `pull.progress`, and then `pull.done` or `pull.error`. It goes on if the caller leaves.
#[utoipa::path(
    post, path = "/v1/admin/models/pull", tag = "Admin", request_body = ModelName,
    responses((status = OK, body = String, content_type = "text/event-stream"))
)]
async fn pull(Admin(loader): Admin, caller: Caller, Parsed(name): Parsed<ModelName>) -> Result<Response> {
    let (name, source) = (name.checked()?, loader.settings.source.clone());
    let permit = loader.pulls.clone().try_acquire_owned().map_err(|_| Error::Busy)?;
    let (done, (sender, mut progress)) =
        (json!({"type": "pull.done", "model": name}), watch::channel(Value::Null));
    let report = move |file: &str, bytes: u64, total: Option<u64>| {
        sender.send_replace(json!({"type": "pull.progress", "file": file, "bytes": bytes, "total": total}));
    };
    let outcome = on_own_thread(move || {
        let _permit = permit;
        source.pull(&name, Box::new(report)).inspect_err(|cause| tracing::warn!("a pull failed: {cause}"))
    });
    let events = stream! {
        while progress.changed().await.is_ok() {
            let latest = progress.borrow_and_update().clone();
            yield Ok(event_line(latest));
            tokio::time::sleep(PROGRESS_INTERVAL).await;
        }
        match outcome.await.unwrap_or_else(|| Err("it panicked".to_owned())) {
            Ok(()) => yield Ok(event_line(done)),
            Err(cause) => {
                let error = ApiError::new(StatusCode::BAD_GATEWAY, cause);
                yield Ok(event_line(json!({"type": "pull.error", "error": error.object()})));
                yield Err(error);
            }
        }
    };
    Ok(caller.stream(EVENT_STREAM, events))
}

/// Load a model that is on disk, and keep it until it is unloaded
#[utoipa::path(post, path = "/v1/admin/models/load", tag = "Admin", request_body = ModelName, responses((status = OK)))]
async fn load(Admin(loader): Admin, server: Server, Parsed(name): Parsed<ModelName>) -> Result<Json<Value>> {
    let name = name.checked()?;
    let id = match own_model(&server, &loader, &name) {
        Some(id) => id,
        None => loader.load_to_keep(&name).await?.map_err(|error| match error {
            LoadError::NotOnDisk => {
                Error::UnknownModel(format!("{name} is not on the server; pull it first")).into()
            }
            LoadError::NoRoom(shortage) => ApiError::unavailable(&shortage.figures),
            LoadError::Failed(cause) => ApiError::invalid("model", cause),
        })?,
    };
    Ok(Json(json!({"id": id, "loaded": true})))
}

/// Unload a model
///
/// One that is in use goes when its requests have ended, and `loaded` is then still true.
#[utoipa::path(post, path = "/v1/admin/models/unload", tag = "Admin", request_body = ModelName, responses((status = OK)))]
async fn unload(
    Admin(loader): Admin,
    server: Server,
    Parsed(name): Parsed<ModelName>,
) -> Result<Json<Value>> {
    let name = name.checked()?;
    let stays = || {
        ApiError::new(StatusCode::CONFLICT, format!("{name} is named in the server's settings, so it stays"))
    };
    match loader.unload(&name).await {
        Some(has_gone) => Ok(Json(json!({"id": name, "loaded": !has_gone}))),
        None if own_model(&server, &loader, &name).is_some() => Err(stays()),
        None => Err(Error::UnknownModel(format!("{name} is not loaded")).into()),
    }
}

/// The id of a model that the server started with.
fn own_model(server: &Server, loader: &Loader, name: &str) -> Option<String> {
    let names = &server.options.recogniser_names;
    let listens =
        loader.settings.recogniser.is_none() && names.iter().any(|own| own.eq_ignore_ascii_case(name));
    server.engine().ok()?.model_named(name).ok().or(names.first().filter(|_| listens).cloned())
}
