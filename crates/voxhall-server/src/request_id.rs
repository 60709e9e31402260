//! Names each request, in its reply and in the log.

use std::sync::atomic::{AtomicU64, Ordering};

use axum::extract::Request;
use axum::http::HeaderValue;
use axum::middleware::Next;
use axum::response::Response;
use tracing::Instrument;

static REQUESTS: AtomicU64 = AtomicU64::new(1);

pub(crate) async fn tag(request: Request, next: Next) -> Response {
    let id = format!("tts-{}-{:08x}", REQUESTS.fetch_add(1, Ordering::Relaxed), fastrand::u32(..));
    let mut response = next.run(request).instrument(tracing::error_span!("request", %id)).await;
    let id = HeaderValue::try_from(id).expect("hexadecimal is a valid header");
    response.headers_mut().insert("x-request-id", id.clone());
    response.headers_mut().insert("x-session-id", id);
    response
}
