//! The one error type, in a shape that the clients of every dialect can read.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use voxhall_audio::AudioError;
use voxhall_engine::Error;
use voxhall_voices::VoiceError;

#[derive(Debug)]
pub(crate) struct ApiError {
    status: StatusCode,
    message: String,
    param: Option<&'static str>,
    code: Option<&'static str>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), param: None, code: None }
    }

    pub fn invalid(param: &'static str, message: impl Into<String>) -> Self {
        Self { param: Some(param), ..Self::new(StatusCode::BAD_REQUEST, message) }
    }

    pub fn unavailable(message: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// The cause goes to the log only, since it may name files or internals.
    pub fn internal(cause: impl std::fmt::Display) -> Self {
        tracing::error!(cause = cause.to_string(), "a request failed");
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "speech could not be made; the server's log has the cause",
        )
    }

    pub fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Invalid { field, message } => Self::invalid(field, message),
            Error::Busy => Self::new(StatusCode::TOO_MANY_REQUESTS, message).with_code("rate_limit_exceeded"),
            Error::Unavailable => Self::unavailable(&message),
            Error::ReaderStalled => Self::new(StatusCode::REQUEST_TIMEOUT, message),
            Error::Truncated | Error::StoppedEarly => {
                tracing::warn!("{message}");
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
            }
            Error::CannotClone => Self::new(StatusCode::NOT_IMPLEMENTED, message),
            _ => Self::internal(message),
        }
    }
}

impl From<VoiceError> for ApiError {
    fn from(error: VoiceError) -> Self {
        match error {
            VoiceError::Request(error) => error.into(),
            _ => Self::internal(error),
        }
    }
}

impl From<AudioError> for ApiError {
    fn from(error: AudioError) -> Self {
        match error {
            AudioError::UnknownFormat(_) => Self::invalid("response_format", error.to_string()),
            AudioError::UnsupportedRate(_) => Self::invalid("sample_rate", error.to_string()),
            _ => Self::internal(error),
        }
    }
}

impl std::fmt::Display for ApiError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self { status, message, param, code } = self;
        let kind = match status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            _ if status.is_client_error() => "invalid_request_error",
            _ => "server_error",
        };
        let error = json!({"message": message, "type": kind, "param": param, "code": code});
        let mut response =
            (status, Json(json!({"error": error, "detail": message, "message": message}))).into_response();
        if [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE].contains(&status) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(1));
        }
        if status == StatusCode::NOT_IMPLEMENTED {
            response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        }
        response
    }
}
