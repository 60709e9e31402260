//! Turns speech into an HTTP reply, streamed or whole, with the headers of every dialect.

use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use voxhall_engine::{Delivery, Error, Event, Remarks, Verdict};

use crate::budget::Spool;
use crate::dialect::archive::Archive;
use crate::dialect::body::orpheus::TOKENS_PER_FRAME;
use crate::error::{ApiError, Result, ensure};
use crate::http::{Caller, IGNORED};
use crate::speech::{Output, Outputs, SpeechRequest, encode};

/// Clients and proxies limit the length of a header.
const MOST_LISTED_FAILURES: usize = 100;

impl Caller {
    /// Nothing is sent until there is audio, so a refusal or an early failure gets its own status.
    pub(super) async fn reply(self, speech: SpeechRequest) -> Result<Response> {
        let message = "timestamps need the stream_format sse, a WebSocket or the response_format zip";
        ensure!(speech.is_zip || !speech.request.timestamps, ApiError::invalid("timestamps", message));
        let delivery = speech.request.delivery;
        let archive = speech.is_zip.then(|| Archive::new(&self.server.budgets));
        let media_type = if speech.is_zip { "application/zip" } else { speech.encoding.format.media_type() };
        let extension = if speech.is_zip { "zip" } else { speech.encoding.format.name() };
        let (mut headers, outputs) = self.start(speech).await?;
        // Without it, Swagger UI has a player fetch the address again, with no body.
        set(&mut headers, "content-disposition", format!("attachment; filename=speech.{extension}"));
        if delivery == Delivery::Whole {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
            return self.whole(headers, outputs, archive).await;
        }
        let mut has_failed = false;
        let audio = outputs.try_filter_map(move |output| {
            has_failed |=
                matches!(output, Output::Annotation(Event::Verdict { verdict: Verdict::Failed, .. }));
            std::future::ready(match output {
                Output::Audio(bytes) => Ok(Some(bytes)),
                Output::End { is_truncated: true, .. } => Err(Error::Truncated.into()),
                Output::End { .. } if has_failed => {
                    Err(ApiError::internal("a sentence never passed verification"))
                }
                _ => Ok(None),
            })
        });
        Ok((headers, self.stream(media_type, audio)).into_response())
    }

    /// Waits for the first audio, and gives the headers that are known by then.
    pub(super) async fn start(&self, speech: SpeechRequest) -> Result<(HeaderMap, Outputs)> {
        let audio = self.server.engine()?.speak(speech.request)?;
        let mut headers = remark_headers(&speech.remarks, speech.fallback);
        headers.insert("x-audio-sample-rate", speech.encoding.sample_rate.into());
        headers.insert("x-sample-rate", speech.encoding.sample_rate.into());
        headers.insert("x-audio-channels", 1.into());
        headers.insert("x-voxhall-seed", audio.seed().into());
        let mut outputs = encode(self.server.clone(), audio, speech.encoding, speech.split, speech.reserved);
        let first = outputs.try_next().await?;
        set(&mut headers, "x-ttfb-ms", self.arrived.elapsed().as_millis().to_string());
        Ok((headers, stream::iter(first.map(Ok)).chain(outputs).boxed()))
    }

    async fn whole(
        self,
        mut headers: HeaderMap,
        mut outputs: Outputs,
        mut archive: Option<Archive>,
    ) -> Result<Response> {
        let mut spool =
            Spool::new(&self.server.budgets, "there is no room to hold this reply whole; stream it instead");
        let mut exact_header = Vec::new();
        let mut verdicts = Vec::new();
        while let Some(output) = outputs.try_next().await? {
            match (output, &mut archive) {
                (Output::Audio(bytes), Some(archive)) => archive.add_audio(&bytes)?,
                (Output::Audio(bytes), None) => spool = spool.append(bytes).await?,
                (Output::Annotation(Event::Words(words)), Some(archive)) => archive.words.extend(words),
                (Output::Annotation(Event::Verdict { retakes, verdict, .. }), _) => {
                    verdicts.push((retakes, verdict));
                }
                (Output::File(file), _) => {
                    set(&mut headers, "x-audio-duration", format!("{:.3}", file.seconds));
                    set(&mut headers, "x-audio-duration-seconds", format!("{:.3}", file.seconds));
                    headers.insert("x-total-tokens", (TOKENS_PER_FRAME * file.frames()).into());
                    exact_header = file.header;
                }
                (Output::End { is_truncated, .. }, _) => {
                    set(&mut headers, "x-audio-truncated", is_truncated.to_string());
                }
                _ => {}
            }
        }
        if let Some(archive) = archive {
            spool = spool.append(archive.finish().await?).await?;
        }
        add_verdicts(&mut headers, &verdicts);
        let (length, body) = spool.into_body(exact_header).await?;
        set(&mut headers, "x-latency", format!("{:.3}", self.arrived.elapsed().as_secs_f64()));
        headers.insert(header::CONTENT_LENGTH, length.into());
        Ok((headers, body).into_response())
    }
}

/// Each sentence has its retakes and its verdict.
fn add_verdicts(headers: &mut HeaderMap, verdicts: &[(u64, Verdict)]) {
    if !verdicts.is_empty() {
        headers.insert("x-voxhall-retakes", verdicts.iter().map(|(retakes, _)| retakes).sum::<u64>().into());
    }
    let numbers = |listed| {
        let found = (1..).zip(verdicts).filter(|(_, (_, verdict))| *verdict == listed);
        found.take(MOST_LISTED_FAILURES).map(|(number, _)| number.to_string()).collect::<Vec<_>>().join(", ")
    };
    set(headers, "x-voxhall-unverified", numbers(Verdict::Failed));
    set(headers, "x-voxhall-inconclusive", numbers(Verdict::Inconclusive));
}

/// Where a reply departs from its request.
pub(super) fn remark_headers(remarks: &Remarks, fallback: Option<String>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    set(&mut headers, IGNORED, remarks.ignored.join(", "));
    set(&mut headers, "x-voxhall-unspoken", remarks.unspoken.join(", "));
    set(&mut headers, "x-voxhall-fallback-voice", fallback.unwrap_or_default());
    headers
}

/// An empty header is left out, and what a header cannot hold is escaped.
fn set(headers: &mut HeaderMap, name: &'static str, value: String) {
    if let Ok(value) = HeaderValue::try_from(value.escape_default().to_string())
        && !value.is_empty()
    {
        headers.insert(name, value);
    }
}
