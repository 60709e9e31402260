//! The shape of Fish Speech's errors, whose `error` its clients read as a string.

use axum::Json;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use serde_json::json;

use crate::error::reshape;

const PATHS: [&str; 4] = ["/v1/tts", "/v1/asr", "/v1/chat", "/v1/health"];
const FOLDERS: [&str; 3] = ["/v1/tts/", "/v1/references/", "/v1/vqgan/"];

/// A layer that goes by the path, since a request may be refused before it reaches its route.
pub(crate) async fn shape_errors(request: Request, next: Next) -> Response {
    let path = request.uri().path();
    if !PATHS.contains(&path) && !FOLDERS.iter().any(|folder| path.starts_with(folder)) {
        return next.run(request).await;
    }
    reshape(next.run(request).await, |error| {
        let error = error.strict();
        error.with_body(Json(json!({
            "statusCode": error.status.as_u16(), "error": error.status.canonical_reason(),
            "message": error.to_string(), "detail": error.detail(),
        })))
    })
}
