//! Turns speech into an HTTP reply: a stream of audio, a stream of events, or a whole file.

use std::convert::Infallible;
use std::time::Instant;

use axum::body::{Body, Bytes};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::response::Builder;
use axum::http::{HeaderName, HeaderValue, Version, header};
use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tracing::Instrument;
use voxhall_engine::{Delivery, Error, Remarks, Verdict};

use crate::budget::spool::Spool;
use crate::error::ApiError;
use crate::http::IGNORED;
use crate::http::connection::ConnectionState;
use crate::speech::notes::{self, Note};
use crate::speech::order::Plan;
use crate::speech::pieces::{self, Filing, Piece, Pieces};
use crate::{Server, blocking};

/// Usage is counted in frames of 80 ms, as most token-by-token models make them.
const FRAMES_PER_SECOND: f64 = 12.5;
pub(crate) const ORPHEUS_TOKENS_PER_FRAME: usize = 7;
const MAX_ZIP_BYTES: usize = 32 << 20;
/// Clients and proxies limit the length of a header.
const MOST_LISTED_FAILURES: usize = 100;

/// Whoever is waiting for a reply.
pub(crate) struct Caller {
    pub server: Server,
    line: ConnectionState,
    version: Version,
    arrived: Instant,
}

impl FromRequestParts<Server> for Caller {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, server: &Server) -> Result<Self, Infallible> {
        Ok(Self {
            server: Server::from_request_parts(parts, server).await?,
            line: ConnectionState::of(&parts.extensions),
            version: parts.version,
            arrived: Instant::now(),
        })
    }
}

impl Caller {
    /// Nothing is sent until there is audio, so a refusal or an early failure gets its own status.
    pub async fn reply(self, plan: Plan) -> Result<Response, ApiError> {
        if plan.request.timestamps && !plan.is_zip {
            let message = "timestamps need the stream_format sse, a WebSocket or the response_format zip";
            return Err(ApiError::invalid("timestamps", message));
        }
        let (delivery, is_zip) = (plan.request.delivery, plan.is_zip);
        let media_type = if is_zip { "application/zip" } else { plan.encoding.format.media_type() };
        let (head, pieces) = self.start(plan).await?;
        let (head, mut has_failed) = (head.header(header::CONTENT_TYPE, media_type), false);
        if delivery == Delivery::Whole {
            return self.whole(head, pieces, is_zip).await;
        }
        let audio = pieces.try_filter_map(move |piece| {
            has_failed |= matches!(piece, Piece::Note(Note::Verdict { verdict: Verdict::Failed, .. }));
            std::future::ready(match piece {
                Piece::Audio(bytes) => Ok(Some(bytes)),
                Piece::End { is_truncated: true } => Err(Error::Truncated.into()),
                Piece::End { .. } if has_failed => {
                    Err(ApiError::internal("a sentence never passed verification"))
                }
                _ => Ok(None),
            })
        });
        self.stream(head, audio)
    }

    /// OpenAI's server-sent events.
    pub async fn reply_in_events(self, mut plan: Plan) -> Result<Response, ApiError> {
        plan.refuse_zip()?;
        plan.request.set_delivery(Delivery::Live);
        let (characters, mut seconds) = (plan.request.text.chars().count(), 0.0);
        let (head, pieces) = self.start(plan).await?;
        let line = |event: Value| Ok(event_line(&event));
        let events = pieces.flat_map(move |piece| {
            stream::iter(match piece {
                Ok(Piece::Audio(bytes)) => vec![line(json!({"type": "speech.audio.delta", "audio": BASE64_STANDARD.encode(bytes)}))],
                Ok(Piece::File(file)) => {
                    seconds = file.seconds;
                    Vec::new()
                }
                Ok(Piece::Sentence(_) | Piece::Unspoken(_)) => Vec::new(),
                Ok(Piece::Note(note)) => vec![line(note.event("type", "speech.audio."))],
                Ok(Piece::End { is_truncated }) => {
                    let frames = frames(seconds);
                    let usage = json!({"input_tokens": characters, "output_tokens": frames, "total_tokens": characters + frames});
                    vec![line(json!({"type": "speech.audio.done", "usage": usage, "duration": seconds, "truncated": is_truncated}))]
                }
                Err(error) => vec![line(json!({"type": "speech.audio.error", "error": error.object()})), Err(error)],
            })
        });
        self.stream(head.header(header::CONTENT_TYPE, "text/event-stream"), events)
    }

    pub fn stream_events(
        self,
        events: impl Stream<Item = Result<Bytes, ApiError>> + Send + 'static,
    ) -> Result<Response, ApiError> {
        self.stream(Response::builder().header(header::CONTENT_TYPE, "text/event-stream"), events)
    }

    /// Waits for the first audio, and sets every dialect's headers that are known by then.
    async fn start(&self, mut plan: Plan) -> Result<(Builder, Pieces), ApiError> {
        let speech = self.server.engine()?.speak(plan.request.clone())?;
        let encoding = plan.encoding;
        let mut head = Response::builder()
            .header("x-audio-sample-rate", encoding.sample_rate)
            .header("x-sample-rate", encoding.sample_rate)
            .header("x-audio-channels", 1)
            .header("x-voxhall-seed", speech.seed());
        for (name, value) in remarks(&plan.remarks, plan.fallback.take())? {
            head = head.header(name, value);
        }
        let mut pieces = pieces::encode(self.server.clone(), speech, &plan, Filing::One);
        let first = pieces.try_next().await?;
        head = head.header("x-ttfb-ms", self.arrived.elapsed().as_millis() as u64);
        Ok((head, stream::iter(first.map(Ok)).chain(pieces).boxed()))
    }

    async fn whole(self, mut head: Builder, mut pieces: Pieces, is_zip: bool) -> Result<Response, ApiError> {
        let mut mp3 = self.server.buffer(MAX_ZIP_BYTES);
        let (mut words, mut verdicts) = (Vec::new(), Vec::new());
        let (mut spool, mut exact_header) = (Spool::new(&self.server), Vec::new());
        while let Some(piece) = pieces.try_next().await? {
            match piece {
                Piece::Audio(bytes) if is_zip && mp3.len() + bytes.len() > MAX_ZIP_BYTES => {
                    return Err(ApiError::invalid(
                        "input",
                        format!("a zip holds up to {} MiB of audio", MAX_ZIP_BYTES >> 20),
                    ));
                }
                Piece::Audio(bytes) if is_zip => mp3.extend(&bytes)?,
                Piece::Note(Note::Words(more)) => words.extend(more),
                Piece::Note(Note::Verdict { retakes, verdict, .. }) => verdicts.push((retakes, verdict)),
                Piece::Audio(bytes) => spool = spool.append(bytes).await?,
                Piece::Sentence(_) | Piece::Unspoken(_) => {}
                Piece::File(file) => {
                    exact_header = file.header;
                    head = head
                        .header("x-audio-duration", format!("{:.3}", file.seconds))
                        .header("x-audio-duration-seconds", format!("{:.3}", file.seconds))
                        .header("x-total-tokens", ORPHEUS_TOKENS_PER_FRAME * frames(file.seconds));
                }
                Piece::End { is_truncated } => {
                    head = head.header("x-audio-truncated", is_truncated.to_string())
                }
            }
        }
        if is_zip {
            spool = spool
                .append(
                    blocking(move || notes::zip(mp3.as_ref(), &words))
                        .await?
                        .map_err(ApiError::internal)?
                        .into(),
                )
                .await?;
        }
        if !verdicts.is_empty() {
            head = head.header("x-voxhall-retakes", verdicts.iter().map(|(retakes, _)| retakes).sum::<u64>());
        }
        for (name, listed) in
            [("x-voxhall-unverified", Verdict::Failed), ("x-voxhall-inconclusive", Verdict::Inconclusive)]
        {
            let numbers = (1..).zip(&verdicts).filter(|(_, (_, verdict))| *verdict == listed);
            let numbers = numbers.take(MOST_LISTED_FAILURES).map(|(number, _)| number.to_string());
            if let Some(numbers) = numbers.reduce(|all, number| format!("{all}, {number}")) {
                head = head.header(name, numbers);
            }
        }
        let (length, body) = spool.into_body(exact_header).await?;
        let head = head.header("x-latency", format!("{:.3}", self.arrived.elapsed().as_secs_f64()));
        head.header(header::CONTENT_LENGTH, length).body(body).map_err(ApiError::internal)
    }

    /// An error ends the body without its last chunk, which every HTTP client reports.
    fn stream(
        self,
        head: Builder,
        chunks: impl Stream<Item = Result<Bytes, ApiError>> + Send + 'static,
    ) -> Result<Response, ApiError> {
        let span = tracing::Span::current();
        let chunks = stream::unfold((chunks.boxed(), self), move |(mut chunks, caller)| {
            let next = async move {
                let chunk = chunks.next().await?;
                if chunk.is_err() {
                    caller.line.drain(caller.version).await;
                }
                Some((chunk, (chunks, caller)))
            };
            next.instrument(span.clone())
        });
        // Without these, nginx and its like would gather the stream before passing it on.
        let head = head.header(header::CACHE_CONTROL, "no-cache").header("x-accel-buffering", "no");
        head.body(Body::from_stream(chunks)).map_err(ApiError::internal)
    }
}

/// The headers that say where a reply departs from its request.
pub(crate) fn remarks(
    remarks: &Remarks,
    fallback: Option<String>,
) -> Result<Vec<(HeaderName, HeaderValue)>, ApiError> {
    let lists = [(IGNORED, &remarks.ignored), ("x-voxhall-unspoken", &remarks.unspoken)];
    let lists = lists
        .into_iter()
        .filter(|(_, items)| !items.is_empty())
        .map(|(name, items)| (name, items.join(", ")));
    let fallback = fallback.map(|name| ("x-voxhall-fallback-voice", name.escape_default().to_string()));
    let header = |(name, value): (_, String)| {
        Ok((HeaderName::from_static(name), value.try_into().map_err(ApiError::internal)?))
    };
    lists.chain(fallback).map(header).collect()
}

pub(crate) fn event_line(event: &Value) -> Bytes {
    format!("data: {event}\n\n").into()
}

fn frames(seconds: f64) -> usize {
    (seconds * FRAMES_PER_SECOND).ceil() as usize
}
