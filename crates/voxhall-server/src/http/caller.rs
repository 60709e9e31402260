//! Whoever is waiting for a reply, and how one is streamed to them.

use std::convert::Infallible;
use std::time::Instant;

use axum::body::{Body, Bytes};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderName, Version, header};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use tracing::Instrument;

use crate::error::Result;
use crate::http::connection::ConnectionState;
use crate::state::Server;

pub(crate) const EVENT_STREAM: &str = "text/event-stream";

pub(crate) struct Caller {
    pub server: Server,
    pub arrived: Instant,
    pub connection: ConnectionState,
    version: Version,
}

impl FromRequestParts<Server> for Caller {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, server: &Server) -> Result<Self, Infallible> {
        Ok(Self {
            server: Server::from_request_parts(parts, server).await?,
            arrived: Instant::now(),
            connection: ConnectionState::of(&parts.extensions),
            version: parts.version,
        })
    }
}

impl Caller {
    /// An error ends the body without its last chunk, which every HTTP client reports.
    pub fn stream(
        self,
        media_type: &'static str,
        chunks: impl Stream<Item = Result<Bytes>> + Send + 'static,
    ) -> Response {
        let span = tracing::Span::current();
        let chunks = stream::unfold((chunks.boxed(), self), move |(mut chunks, caller)| {
            let next = async move {
                let chunk = chunks.next().await?;
                if chunk.is_err() {
                    caller.connection.drain(caller.version).await;
                }
                Some((chunk, (chunks, caller)))
            };
            next.instrument(span.clone())
        });
        let headers = [
            (header::CONTENT_TYPE, media_type),
            // Without these, nginx and its like would gather the stream before passing it on.
            (header::CACHE_CONTROL, "no-cache"),
            (HeaderName::from_static("x-accel-buffering"), "no"),
        ];
        (headers, Body::from_stream(chunks)).into_response()
    }
}

/// A server-sent event.
pub(crate) fn event_line(event: serde_json::Value) -> Bytes {
    format!("data: {event}\n\n").into()
}
