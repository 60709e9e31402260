//! One request from its head to the end of its reply: its name, what it holds meanwhile, and its line in the log.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use axum::body::Body;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tracing::{Instrument, Span};

use crate::budget::Reservation;
use crate::error::Result;
use crate::http::IGNORED;
use crate::http::connection::{Busy, ConnectionState};
use crate::state::{Key, Server};

const MAX_ID_BYTES: usize = 64;
/// They are asked for every few seconds, and logged only if something is wrong with the request.
const PROBES: [&str; 5] = ["/health", "/v1/health", "/livez", "/readyz", "/metrics"];

static REQUESTS: AtomicU64 = AtomicU64::new(1);

pub(crate) struct RequestContext {
    span: Span,
    method: Method,
    /// The pattern, since a path may hold a user's words.
    route: Option<MatchedPath>,
    started: Instant,
    is_logged: bool,
    pub(super) held: Mutex<Held>,
    _busy: Busy,
}

#[derive(Default)]
pub(super) struct Held {
    key: Option<Arc<Key>>,
    stream: Option<OwnedSemaphorePermit>,
    /// Stands for whatever the body has been read into, until the request is answered.
    pub body: Option<Reservation>,
    /// The body's fields that its route does not know.
    pub unknown_fields: Vec<String>,
    status: Option<StatusCode>,
}

pub(crate) async fn attach(State(server): State<Server>, mut request: Request, next: Next) -> Response {
    let id = id_of(&request);
    let context = Arc::new(RequestContext {
        span: tracing::error_span!("request", id = %id.to_str().unwrap_or_default()),
        method: request.method().clone(),
        route: request.extensions().get().cloned(),
        started: Instant::now(),
        is_logged: server.options.logs_requests,
        held: Mutex::default(),
        _busy: ConnectionState::of(request.extensions()).busy(),
    });
    request.extensions_mut().insert(context.clone());
    let mut response = next.run(request).instrument(context.span.clone()).await;
    let status = response.status();
    if !context.is_probe() {
        server.responses.get_or_create(&[("code", status.as_u16())]).inc();
    }
    let mut held = context.held.lock();
    held.status = Some(status);
    held.body = None;
    let unknown_fields = std::mem::take(&mut held.unknown_fields);
    drop(held);
    let headers = response.headers_mut();
    if status.is_success() && !unknown_fields.is_empty() {
        let known = headers.get(IGNORED).and_then(|names| names.to_str().ok());
        let names: Vec<_> = known.into_iter().chain(unknown_fields.iter().map(String::as_str)).collect();
        if let Ok(names) = names.join(", ").try_into() {
            headers.insert(IGNORED, names);
        }
    }
    headers.insert("x-request-id", id.clone());
    headers.insert("x-session-id", id);
    // A client that kept its connection would not move on to another server.
    if server.leaving.is_cancelled() && status != StatusCode::SWITCHING_PROTOCOLS {
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    // The closure keeps the context for as long as the body lasts.
    response.map(|body| Body::new(body.inspect_err(move |_| _ = &context)))
}

/// A proxy's own name for the request is kept, if it is plain.
fn id_of(request: &Request) -> HeaderValue {
    let is_plain = |id: &&HeaderValue| {
        (1..=MAX_ID_BYTES).contains(&id.len())
            && id.as_bytes().iter().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(c))
    };
    request.headers().get("x-request-id").filter(is_plain).cloned().unwrap_or_else(|| {
        let id = format!("tts-{}-{:08x}", REQUESTS.fetch_add(1, Ordering::Relaxed), fastrand::u32(..));
        HeaderValue::try_from(id).expect("hexadecimal is a valid header")
    })
}

impl RequestContext {
    /// `server` is as the caller sees it.
    pub fn admit(&self, server: &Server) -> Result<()> {
        let mut held = self.held.lock();
        held.key.clone_from(&server.key);
        // A socket takes its stream for each utterance instead.
        if self.method == Method::POST && !self.is_probe() {
            held.stream = server.take_stream()?;
        }
        Ok(())
    }

    fn is_probe(&self) -> bool {
        self.route.as_ref().is_some_and(|route| PROBES.contains(&route.as_str()))
    }
}

impl Drop for RequestContext {
    fn drop(&mut self) {
        let held = self.held.lock();
        if !self.is_logged || self.is_probe() && !held.status.is_some_and(|status| status.is_client_error()) {
            return;
        }
        let usual = [Method::GET, Method::POST, Method::DELETE, Method::HEAD, Method::OPTIONS];
        let outcome = if held.status.is_some() { "answered" } else { "abandoned" };
        let _inside = self.span.enter();
        tracing::info!(
            method = usual.contains(&self.method).then(|| self.method.as_str()),
            route = self.route.as_ref().map(MatchedPath::as_str),
            status = held.status.map(|status| status.as_u16()),
            ms = self.started.elapsed().as_millis() as u64,
            key = held.key.as_ref().map(|key| key.name.as_str()),
            "{outcome}"
        );
    }
}
