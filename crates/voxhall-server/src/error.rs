//! The one error type, and the body that most clients can read.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use voxhall_audio::AudioError;
use voxhall_engine::Error;
use voxhall_voices::VoiceError;

/// The engine checks these against a range, which the replaced servers did in their schemas.
const RANGED_FIELDS: [&str; 5] = ["speed", "temperature", "top_p", "repetition_penalty", "chunk_length"];

pub(crate) const TOO_LONG: &str = "context_length_exceeded";

pub(crate) type Result<T, E = ApiError> = std::result::Result<T, E>;

/// Returns the error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $error:expr) => {
        let holds = $condition;
        if !holds {
            return Err($error);
        }
    };
}
pub(crate) use ensure;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct ApiError {
    pub status: StatusCode,
    message: String,
    param: Option<String>,
    code: Option<&'static str>,
    /// Whether the body breaks the route's schema, which some dialects answer with 422.
    is_violation: bool,
}

/// One body that the clients of OpenAI and of FastAPI servers can all read.
#[derive(Serialize, ToSchema)]
pub(crate) struct ErrorBody {
    /// `message`, `type`, `param` and `code`. A dialect may put the status's name here, and add `statusCode`.
    error: Value,
    /// The message, or with status 422 a list of `type`, `loc`, `msg` and `input`.
    detail: Value,
    message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), param: None, code: None, is_violation: false }
    }

    pub fn invalid(param: &str, message: impl Into<String>) -> Self {
        let param = (!param.is_empty()).then(|| param.to_owned());
        Self { param, ..Self::new(StatusCode::BAD_REQUEST, message) }
    }

    pub fn violation(param: &str, message: impl Into<String>) -> Self {
        Self { is_violation: true, ..Self::invalid(param, message) }
    }

    pub fn must_be(param: &str, what: impl Display) -> Self {
        Self::violation(param, format!("{param} must be {what}"))
    }

    pub fn unavailable(message: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn unsupported(message: &str) -> Self {
        Self::new(StatusCode::NOT_IMPLEMENTED, message)
    }

    /// The cause goes to the log only, since it may name files or internals.
    pub fn internal(cause: impl Display) -> Self {
        tracing::error!(cause = cause.to_string(), "a request failed");
        let message = "the request failed; the server's log has the cause";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    pub fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn code(&self) -> Option<&'static str> {
        self.code
    }

    pub fn is_unknown_voice(&self) -> bool {
        self.param.as_deref() == Some("voice") && !self.is_violation
    }

    pub fn is_about_cloning(&self) -> bool {
        self.message == Error::CannotClone.to_string()
    }

    pub fn with_unknown_voice_as_404(self) -> Self {
        if self.is_unknown_voice() { Self { status: StatusCode::NOT_FOUND, ..self } } else { self }
    }

    /// With the status that a FastAPI server would give.
    pub fn strict(self) -> Self {
        if self.is_violation { Self { status: StatusCode::UNPROCESSABLE_ENTITY, ..self } } else { self }
    }

    /// OpenAI's error object.
    pub fn object(&self) -> Value {
        let kind = match self.status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_client_error() => "invalid_request_error",
            _ => "server_error",
        };
        json!({"message": self.message, "type": kind, "param": self.param, "code": self.code})
    }

    /// FastAPI's account of the error.
    pub fn detail(&self) -> Value {
        if self.status != StatusCode::UNPROCESSABLE_ENTITY {
            return json!(self.message);
        }
        let place: Vec<_> = ["body"].into_iter().chain(self.param.as_deref()).collect();
        json!([{"type": "value_error", "loc": place, "msg": self.message, "input": null}])
    }

    pub fn with_body(&self, body: impl IntoResponse) -> Response {
        let advice = match self.status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some([("retry-after", "1")]),
            StatusCode::NOT_IMPLEMENTED => Some([("x-should-retry", "false")]),
            StatusCode::UNAUTHORIZED => Some([("www-authenticate", "Bearer")]),
            StatusCode::UNSUPPORTED_MEDIA_TYPE => {
                Some([("accept", "application/msgpack, application/json, multipart/form-data")])
            }
            _ => None,
        };
        (self.status, advice, body).into_response()
    }
}

/// Gives a response another shape, if it is an error in the usual one. The headers that layers have added stay.
pub(crate) fn reshape(mut response: Response, shape: impl FnOnce(ApiError) -> Response) -> Response {
    let Some(error) = response.extensions_mut().remove() else { return response };
    let (mut head, body) = shape(error).into_parts();
    response.headers_mut().extend(head.headers);
    head.headers = response.into_parts().0.headers;
    Response::from_parts(head, body)
}

/// A layer for the routes of FastAPI servers.
pub(crate) async fn strictly(response: Response) -> Response {
    reshape(response, |error| error.strict().into_response())
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Invalid { field, message } => {
                Self { is_violation: RANGED_FIELDS.contains(&field), ..Self::invalid(field, message) }
            }
            Error::UnknownModel(_) => {
                Self { status: StatusCode::NOT_FOUND, ..Self::invalid("model", message) }
                    .with_code("model_not_found")
            }
            Error::TooLong(_) => Self::invalid("messages", message).with_code(TOO_LONG),
            Error::Busy => Self::new(StatusCode::TOO_MANY_REQUESTS, message).with_code("rate_limit_exceeded"),
            Error::Unavailable => Self::unavailable(&message),
            Error::ReaderStalled => Self::new(StatusCode::REQUEST_TIMEOUT, message),
            Error::Truncated | Error::StoppedEarly => {
                tracing::warn!("{message}");
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
            }
            Error::CannotClone | Error::CannotListen | Error::Unsupported(_) => Self::unsupported(&message),
            _ => Self::internal(message),
        }
    }
}

impl From<VoiceError> for ApiError {
    fn from(error: VoiceError) -> Self {
        match error {
            VoiceError::Request(error) => error.into(),
            VoiceError::Taken => Self::new(StatusCode::CONFLICT, error.to_string()),
            _ => Self {
                message: "the voice store failed; the server's log has the cause".into(),
                ..Self::internal(error)
            },
        }
    }
}

impl From<AudioError> for ApiError {
    fn from(error: AudioError) -> Self {
        match error {
            AudioError::UnknownFormat { .. } => Self::invalid("response_format", error.to_string()),
            AudioError::UnsupportedRate(_) => Self::invalid("sample_rate", error.to_string()),
            AudioError::Setting { field, .. } => Self::violation(field, error.to_string()),
            _ => Self::internal(error),
        }
    }
}

/// The error rides along, for a layer that wants another shape.
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let body = ErrorBody { error: self.object(), detail: self.detail(), message: self.message.clone() };
        self.with_body((Extension(self.clone()), Json(body)))
    }
}
