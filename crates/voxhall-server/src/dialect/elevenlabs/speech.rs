//! The four routes that speak a whole text.

use axum::Json;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::TryStreamExt;
use serde_json::{Value, json};
use voxhall_engine::{Delivery, Error, Event};

use super::alignment::{Aligner, Alignment};
use super::request::{Address, Settings};
use crate::error::{ApiError, Result, ensure};
use crate::http::{Caller, Parsed};
use crate::speech::{Output, SpeechRequest, gather_audio};

/// Speak a text
#[utoipa::path(
    post, path = "/v1/text-to-speech/{voice_id}", tag = "ElevenLabs", request_body = Settings,
    params(("voice_id" = String, Path), ("output_format" = Option<String>, Query)), responses((status = OK))
)]
pub(super) async fn convert(
    caller: Caller,
    address: Address,
    Parsed(body): Parsed<Settings>,
) -> Result<Response> {
    let speech = validate(&caller, address, body, Delivery::Whole, false).await?;
    caller.reply(speech).await
}

/// The same, as it is made
#[utoipa::path(
    post, path = "/v1/text-to-speech/{voice_id}/stream", tag = "ElevenLabs", operation_id = "convert_streamed", request_body = Settings,
    params(("voice_id" = String, Path), ("output_format" = Option<String>, Query)), responses((status = OK))
)]
pub(super) async fn stream(
    caller: Caller,
    address: Address,
    Parsed(body): Parsed<Settings>,
) -> Result<Response> {
    let speech = validate(&caller, address, body, Delivery::Live, false).await?;
    caller.reply(speech).await
}

/// Speak a text, with the time of each character
#[utoipa::path(
    post, path = "/v1/text-to-speech/{voice_id}/with-timestamps", tag = "ElevenLabs", request_body = Settings,
    params(("voice_id" = String, Path), ("output_format" = Option<String>, Query)), responses((status = OK))
)]
pub(super) async fn convert_timed(
    caller: Caller,
    address: Address,
    Parsed(body): Parsed<Settings>,
) -> Result<Response> {
    let speech = validate(&caller, address, body, Delivery::Whole, true).await?;
    let (mut aligner, mut alignment) = (aligner_of(&speech), Alignment::default());
    let (headers, outputs) = caller.start(speech).await?;
    let note = |output| align(&mut aligner, output).map(|more| alignment.0.extend(more.0));
    let audio = gather_audio(&caller.server, outputs, note).await?;
    Ok((headers, Json(timed(audio.as_ref(), &alignment))).into_response())
}

/// The same, as a line of JSON for each chunk
#[utoipa::path(
    post, path = "/v1/text-to-speech/{voice_id}/stream/with-timestamps", tag = "ElevenLabs", request_body = Settings,
    params(("voice_id" = String, Path), ("output_format" = Option<String>, Query)), responses((status = OK))
)]
pub(super) async fn stream_timed(
    caller: Caller,
    address: Address,
    Parsed(body): Parsed<Settings>,
) -> Result<Response> {
    /// aiohttp refuses a line of over 128 KiB.
    const MOST_LINE_AUDIO: usize = 24_000;
    let speech = validate(&caller, address, body, Delivery::Live, true).await?;
    let mut aligner = aligner_of(&speech);
    let (headers, outputs) = caller.start(speech).await?;
    let mut lines = move |output| {
        let objects = match output {
            Output::Audio(bytes) => {
                bytes.chunks(MOST_LINE_AUDIO).map(|part| timed(part, &Alignment::default())).collect()
            }
            other => Vec::from_iter(
                Some(align(&mut aligner, other)?).filter(|it| !it.0.is_empty()).map(|it| timed(&[], &it)),
            ),
        };
        let lines: String = objects.iter().map(|object| format!("{object}\n")).collect();
        Ok((!lines.is_empty()).then(|| lines.into()))
    };
    let chunks = outputs.try_filter_map(move |output| std::future::ready(lines(output)));
    Ok((headers, caller.stream("application/json", chunks)).into_response())
}

async fn validate(
    caller: &Caller,
    address: Address,
    body: Settings,
    delivery: Delivery,
    timestamps: bool,
) -> Result<SpeechRequest> {
    let has_text = body.text.as_ref().is_some_and(|text| !text.is_empty());
    ensure!(has_text, ApiError::violation("text", "text, the text to speak, is required"));
    address.validate(&caller.server, body, delivery, timestamps).await
}

fn aligner_of(speech: &SpeechRequest) -> Aligner {
    let mut aligner = Aligner::default();
    aligner.push(&speech.request.text);
    aligner
}

fn align(aligner: &mut Aligner, output: Output) -> Result<Alignment> {
    Ok(match output {
        Output::Annotation(Event::Words(words)) => aligner.align(&words, 0.0),
        Output::End { is_truncated: true, .. } => return Err(Error::Truncated.into()),
        Output::End { .. } => aligner.finish(),
        _ => Alignment::default(),
    })
}

fn timed(audio: &[u8], alignment: &Alignment) -> Value {
    let alignment = alignment.in_seconds();
    json!({"audio_base64": BASE64_STANDARD.encode(audio), "alignment": alignment, "normalized_alignment": alignment})
}
