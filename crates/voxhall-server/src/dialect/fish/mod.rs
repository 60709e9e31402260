//! Fish Speech's own server, fish-cpp, and the part of the hosted service that its SDK speaks to.

mod asr;
mod chat;
mod codec;
pub(super) mod live;
pub(super) mod references;

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa_axum::routes;
use voxhall_audio::{Format, SAMPLE_RATES};
use voxhall_engine::{CodecHandle, Delivery};

use crate::error::{ApiError, reshape};
use crate::http::body::{Parsed, Syntax};
use crate::http::lenient::Whole;
use crate::speech::fields::Speech;
use crate::speech::model_names::{FISH_MODELS, ModelRule};
use crate::speech::order::Plan;
use crate::speech::reply::Caller;
use crate::{Compat, Routes, Server};

const RATE: u32 = 44_100;

pub(super) fn routes() -> Routes {
    let routes = asr::routes().merge(chat::routes()).merge(codec::routes());
    routes.routes(routes!(tts)).layer(middleware::from_fn(as_fish))
}

pub(super) fn is_fish_route(path: &str) -> bool {
    ["/v1/tts", "/v1/asr", "/v1/chat", "/v1/health", "/v1/references/", "/v1/vqgan/"]
        .into_iter()
        .any(|start| path.starts_with(start))
}

async fn as_fish(request: Request, next: Next) -> Response {
    let response = match Syntax::of(request.headers()) {
        None if request.method() == "POST" && request.uri().path() == "/v1/tts" => {
            let message = "Content-Type must be application/msgpack, application/json or multipart/form-data";
            ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message).into_response()
        }
        _ => next.run(request).await,
    };
    reshape(response, ApiError::into_fish_response)
}

pub(super) fn packed(body: &impl Serialize) -> Response {
    let bytes = rmp_serde::to_vec_named(body).expect("an answer is plain data");
    ([(header::CONTENT_TYPE, "application/msgpack")], bytes).into_response()
}

/// The rate of bare samples.
pub(super) fn rate(given: Option<Whole>) -> Result<u32, ApiError> {
    let unknown =
        || ApiError::violation("sample_rate", format!("sample_rate must be one of {SAMPLE_RATES:?}"));
    let rate = given.map_or(Some(RATE), |Whole(rate)| rate.try_into().ok());
    rate.filter(|rate| SAMPLE_RATES.contains(rate)).ok_or_else(unknown)
}

fn model_rule(server: &Server) -> ModelRule {
    ModelRule { stock_names: &FISH_MODELS, ignores_unknown: server.compat().is_fish() }
}

/// The codec of the model that a request names.
pub(super) fn codec(server: &Server, model: Option<&str>) -> Result<CodecHandle, ApiError> {
    let id = server.speech_model(model, model_rule(server), &mut Vec::new())?;
    Ok(server.engine()?.codec(id.as_deref())?)
}

/// Where Fish Audio's clients name it.
pub(super) fn model_header(headers: &HeaderMap) -> Option<String> {
    headers.get("model").map(|name| String::from_utf8_lossy(name.as_bytes()).into_owned())
}

/// `model` is for fields that name none.
pub(super) async fn plan(
    server: &Server,
    text: String,
    fields: Speech,
    model: Option<String>,
) -> Result<Plan, ApiError> {
    let limit = server.engine()?.limits().max_text_length;
    if limit > 0 && text.chars().count() > limit {
        return Err(ApiError::invalid("text", format!("Text is too long, max length is {limit}")));
    }
    let mut order = fields.order(text, Format::Wav, RATE, Delivery::Whole)?;
    order.may_fall_back = server.compat().is_fish();
    order.model_rule = model_rule(server);
    order.request.model = order.request.model.or(model);
    server.plan(order).await.map_err(ApiError::with_unknown_voice_as_404)
}

/// Speak a text, at 44.1 kHz
#[utoipa::path(
    post, path = "/v1/tts", tag = "Fish Speech",
    request_body(content((Speech = "application/json"), (Speech = "application/msgpack"))),
    responses((status = OK, content_type = "audio/wav"))
)]
async fn tts(
    caller: Caller,
    headers: HeaderMap,
    Parsed(mut fields): Parsed<Speech>,
) -> Result<Response, ApiError> {
    let mut plan =
        plan(&caller.server, fields.required_text("text")?, fields, model_header(&headers)).await?;
    if plan.is_zip {
        return caller.reply(plan).await;
    }
    let format = plan.encoding.format;
    // Fish Speech's own client plays a streamed WAV as bare samples.
    if (format, plan.request.delivery, caller.server.compat()) == (Format::Wav, Delivery::Live, Compat::Fish)
    {
        plan.encoding.format = Format::Pcm;
    }
    let mut response = caller.reply(plan).await?;
    let media_type = if format == Format::Pcm { "application/octet-stream" } else { format.media_type() };
    let disposition =
        format!("attachment; filename=audio.{}", format.name()).try_into().map_err(ApiError::internal)?;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    response.headers_mut().insert(header::CONTENT_DISPOSITION, disposition);
    Ok(response)
}
