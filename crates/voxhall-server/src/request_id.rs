//! Names each request, in its reply and in the log.

use axum::extract::Request;
use axum::http::HeaderValue;
use axum::middleware::Next;
use axum::response::Response;
use tracing::Instrument;

pub(crate) async fn tag(request: Request, next: Next) -> Response {
    let id = format!("req_{:016x}", fastrand::u64(..));
    let mut response = next.run(request).instrument(tracing::error_span!("request", %id)).await;
    let id = HeaderValue::try_from(id).expect("hexadecimal is a valid header");
    response.headers_mut().insert("x-request-id", id.clone());
    response.headers_mut().insert("x-session-id", id);
    response
}
