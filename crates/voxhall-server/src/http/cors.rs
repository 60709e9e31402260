//! Which web pages may use the server.

use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use tower_http::cors::{AllowOrigin, CorsLayer};

use crate::error::{ApiError, Result, ensure};
use crate::http::header_text;
use crate::state::Server;

pub(crate) fn layer(server: &Server) -> CorsLayer {
    let server = server.clone();
    CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(move |origin, _| is_allowed(origin, &server)))
        .allow_methods([Method::GET, Method::POST, Method::DELETE, Method::OPTIONS])
        .max_age(Duration::from_secs(600))
}

/// CORS only hides a reply from a foreign page. Its form or WebSocket would still be acted on, and so is refused.
pub(crate) async fn guard(State(server): State<Server>, request: Request, next: Next) -> Result<Response> {
    let headers = request.headers();
    let is_preflight = request.method() == Method::OPTIONS;
    let is_welcome =
        headers.get(header::ORIGIN).is_none_or(|origin| is_own(headers) || is_allowed(origin, &server));
    let message = "requests from this web page are not allowed; see --cors-origin";
    ensure!(is_welcome || is_preflight, ApiError::new(StatusCode::FORBIDDEN, message));
    let asked_for = headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    let mut response = next.run(request).await;
    let headers = response.headers_mut();
    // The layer would send each of these on only one kind of reply.
    if headers.contains_key(header::ACCESS_CONTROL_ALLOW_ORIGIN) {
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
        headers.extend(asked_for.map(|names| (header::ACCESS_CONTROL_ALLOW_HEADERS, names)));
    }
    if is_preflight {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        *response.body_mut() = r#"{"status":"ok"}"#.into();
    }
    Ok(response)
}

fn is_own(headers: &HeaderMap) -> bool {
    let origin = header_text(headers, header::ORIGIN).split_once("://");
    origin.is_some_and(|(_, host)| host.eq_ignore_ascii_case(header_text(headers, header::HOST)))
}

fn is_allowed(origin: &HeaderValue, server: &Server) -> bool {
    server.options.cors_origins.iter().any(|allowed| {
        allowed == "*" || allowed.trim_end_matches('/').as_bytes().eq_ignore_ascii_case(origin.as_bytes())
    })
}
