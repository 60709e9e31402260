//! Fish Speech's own server, fish-cpp, and the part of the hosted service that its SDK speaks to.

mod asr;
mod chat;
mod codec;
pub(super) mod error;
mod live;
mod references;

use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa_axum::routes;
use voxhall_audio::{Format, SAMPLE_RATES};
use voxhall_engine::{CodecHandle, Delivery};

use crate::dialect::body::fish::FishFields;
use crate::dialect::body::openai::is_one_of;
use crate::dialect::body::{Body, DEFAULTS};
use crate::error::{ApiError, Result, ensure};
use crate::http::{Caller, Integer, Parsed, Routes, Syntax};
use crate::options::Compat;
use crate::speech::Defaults;
use crate::state::Server;

const RATE: u32 = 44_100;
const MODELS: [&str; 11] = [
    "speech-1.5",
    "speech-1.6",
    "s1",
    "s1-mini",
    "s2-pro",
    "s2.1-pro",
    "s2.1-pro-free",
    "s3-pro",
    "s3-pro-free",
    "drama-3",
    "agent-x0",
];

pub(super) fn routes() -> Routes {
    let tts = Routes::new().routes(routes!(tts)).layer(middleware::from_fn(require_content_type));
    let others = [routes!(live::live), routes!(asr::asr), routes!(codec::encode), routes!(codec::decode)];
    others.into_iter().fold(tts, Routes::routes).merge(chat::routes()).merge(references::routes())
}

/// Fish Speech asks for its key even on its health route.
pub(super) fn is_open(request: &Request, compat: Compat) -> bool {
    request.uri().path() == "/v1/health" && compat != Compat::Fish
}

async fn require_content_type(request: Request, next: Next) -> Result<Response> {
    let message = "Content-Type must be application/msgpack, application/json or multipart/form-data";
    let is_known = request.method() != "POST" || Syntax::of(request.headers()).is_some();
    ensure!(is_known, ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    Ok(next.run(request).await)
}

fn pack(message: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(message).expect("a message is plain data")
}

fn packed(bytes: impl Into<axum::body::Body>) -> Response {
    ([(header::CONTENT_TYPE, "application/msgpack")], bytes.into()).into_response()
}

/// The rate of bare samples.
fn rate(given: Option<Integer>) -> Result<u32> {
    let rate = given.map_or(RATE, Integer::rate);
    ensure!(
        SAMPLE_RATES.contains(&rate),
        ApiError::must_be("sample_rate", format!("one of {SAMPLE_RATES:?}"))
    );
    Ok(rate)
}

fn defaults(server: &Server) -> Defaults {
    Defaults {
        rate: RATE,
        may_fall_back: server.compat().is_fish(),
        is_stock_model: |name| (DEFAULTS.is_stock_model)(name) || is_one_of(name, &MODELS),
        ignores_unknown_model: server.compat().is_fish(),
        ..DEFAULTS
    }
}

/// The codec of the model that a request names.
async fn codec(server: &Server, model: Option<&str>) -> Result<CodecHandle> {
    Ok(match server.speech_model(model, defaults(server), &mut Vec::new()).await? {
        (_, Some(model)) => server.engine()?.codec_of(&model)?,
        (id, None) => server.engine()?.codec(id.as_deref())?,
    })
}

/// Where Fish Audio's clients name it.
fn model_header(headers: &HeaderMap) -> Option<String> {
    headers.get("model").map(|name| String::from_utf8_lossy(name.as_bytes()).into_owned())
}

/// Speak a text, at 44.1 kHz
#[utoipa::path(
    post, path = "/v1/tts", tag = "Fish Speech",
    request_body(content((Body<FishFields> = "application/json"), (Body<FishFields> = "application/msgpack"))),
    responses((status = OK, content_type = "audio/wav"))
)]
async fn tts(caller: Caller, headers: HeaderMap, Parsed(body): Parsed<Body<FishFields>>) -> Result<Response> {
    let server = &caller.server;
    let mut fields = body.translate()?.requiring_text("text")?;
    let limit = server.engine()?.limits().max_text_length;
    let fits = limit == 0 || fields.text.iter().all(|text| text.chars().count() <= limit);
    ensure!(fits, ApiError::invalid("text", format!("Text is too long, max length is {limit}")));
    fields.model = fields.model.or(model_header(&headers));
    let speech = server.validate(fields, defaults(server)).await;
    let mut speech = speech.map_err(ApiError::with_unknown_voice_as_404)?;
    if speech.is_zip {
        return caller.reply(speech).await;
    }
    let format = speech.encoding.format;
    // Fish Speech's own client plays a streamed WAV as bare samples.
    if (format, speech.request.delivery, server.compat()) == (Format::Wav, Delivery::Live, Compat::Fish) {
        speech.encoding.format = Format::Pcm;
    }
    let media_type = if format == Format::Pcm { "application/octet-stream" } else { format.media_type() };
    let disposition = format!("attachment; filename=audio.{}", format.name());
    let headers = [(header::CONTENT_TYPE, media_type), (header::CONTENT_DISPOSITION, &disposition)];
    Ok((headers, caller.reply(speech).await?).into_response())
}
