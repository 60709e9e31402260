//! Turns a request's speech into an HTTP reply, streamed or whole.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{Version, header};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use tracing::Instrument;
use voxhall_audio::{Encoder, Format};
use voxhall_engine::{Delivery, Error, Event, Request, Speech};

use crate::connection::Line;
use crate::error::ApiError;
use crate::spool::Spool;
use crate::{Server, blocking};

/// How often a waiting request checks that the engine is not stuck.
const HEALTH_CHECK: Duration = Duration::from_secs(1);

/// Nothing is sent until there is audio, so a refusal or an early failure gets its own status.
pub(crate) async fn reply(
    server: Server,
    caller: (Line, Version),
    request: Request,
    format: Format,
    sample_rate: u32,
) -> Result<Response, ApiError> {
    Encoder::check_rate(sample_rate)?;
    let delivery = request.delivery;
    let speech = server.engine()?.speak(request)?;

    let mut head = Response::builder()
        .header(header::CONTENT_TYPE, format.media_type())
        .header("x-audio-sample-rate", sample_rate)
        .header("x-audio-channels", 1)
        .header("x-voxhall-seed", speech.seed());
    if !speech.ignored_fields().is_empty() {
        head = head.header("x-voxhall-ignored", speech.ignored_fields().join(", "));
    }
    let mut audio = EncodedSpeech::new(server, speech, format, sample_rate).await?;

    let response = if delivery == Delivery::Whole {
        let (length, body) = spool(&mut audio).await?;
        let seconds = audio.encoder()?.duration().as_secs_f64();
        head.header(header::CONTENT_LENGTH, length)
            .header("x-audio-duration-seconds", format!("{seconds:.3}"))
            .header("x-audio-truncated", audio.is_truncated.to_string())
            .body(body)
    } else {
        // Without these, nginx and its like would gather the stream before passing it on.
        let head = head.header(header::CACHE_CONTROL, "no-cache").header("x-accel-buffering", "no");
        head.body(stream_body(audio.next().await?, audio, caller))
    };
    response.map_err(ApiError::internal)
}

/// An error ends the body without its last chunk, which every HTTP client reports.
fn stream_body(first: Option<Bytes>, rest: EncodedSpeech, caller: (Line, Version)) -> Body {
    let span = tracing::Span::current();
    let rest = stream::try_unfold((rest, caller), move |(mut audio, caller)| {
        let next = async move {
            let error = match audio.next().await {
                Ok(None) if audio.is_truncated => Error::Truncated.into(),
                Ok(bytes) => return Ok(bytes.map(|bytes| (bytes, (audio, caller)))),
                Err(error) => error,
            };
            caller.0.drain(caller.1).await;
            Err::<_, ApiError>(error)
        };
        next.instrument(span.clone())
    });
    Body::from_stream(stream::iter(first.map(Ok)).chain(rest))
}

async fn spool(audio: &mut EncodedSpeech) -> Result<(u64, Body), ApiError> {
    let mut spool = Spool::new(&audio.server.spool_budget);
    while let Some(bytes) = audio.next().await? {
        spool = spool.append(bytes).await?;
    }
    spool.into_body(audio.encoder()?.exact_header()).await
}

struct EncodedSpeech {
    server: Server,
    /// `None` after the last sample.
    speech: Option<Speech>,
    /// `None` while on another thread.
    encoder: Option<Encoder>,
    has_audio: bool,
    /// Whether the audio, though it ended properly, was cut off by a length limit.
    is_truncated: bool,
}

impl EncodedSpeech {
    async fn new(server: Server, speech: Speech, format: Format, sample_rate: u32) -> Result<Self, ApiError> {
        let model_rate = speech.sample_rate();
        speech.set_holdback(Encoder::latency(format, model_rate, sample_rate));
        let encoder = blocking(move || Encoder::new(format, model_rate, sample_rate)).await??;
        Ok(Self {
            server,
            speech: Some(speech),
            encoder: Some(encoder),
            has_audio: false,
            is_truncated: false,
        })
    }

    /// The next bytes, which are never empty.
    async fn next(&mut self) -> Result<Option<Bytes>, ApiError> {
        while let Some(speech) = &mut self.speech {
            let Ok(event) = tokio::time::timeout(HEALTH_CHECK, speech.next()).await else {
                if self.server.engine()?.is_stuck() {
                    return Err(Error::Unavailable.into());
                }
                continue;
            };
            let samples = match event {
                Ok(Some(Event::Audio(samples))) => Some(samples),
                Ok(Some(_)) => continue,
                Ok(None) => None,
                Err(Error::Truncated) if self.has_audio => {
                    tracing::warn!("{}", Error::Truncated);
                    self.is_truncated = true;
                    None
                }
                Err(error) => return Err(error.into()),
            };
            self.has_audio = true;
            self.speech.take_if(|_| samples.is_none());
            let mut encoder = self.encoder.take().ok_or_else(lost_encoder)?;
            let encode = move || {
                (samples.map(|samples| encoder.push(&samples)).unwrap_or_else(|| encoder.finish()), encoder)
            };
            let (bytes, encoder) = blocking(encode).await?;
            self.encoder = Some(encoder);
            if let Some(bytes) = Some(bytes?).filter(|bytes| !bytes.is_empty()) {
                return Ok(Some(bytes.into()));
            }
        }
        Ok(None)
    }

    fn encoder(&self) -> Result<&Encoder, ApiError> {
        self.encoder.as_ref().ok_or_else(lost_encoder)
    }
}

fn lost_encoder() -> ApiError {
    ApiError::internal("the encoder was used after it failed")
}
