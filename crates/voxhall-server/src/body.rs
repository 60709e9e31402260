//! Reads a JSON body, with errors that name the field at fault and never repeat its value.

use std::collections::HashMap;
use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::error::ApiError;

/// Room for the default longest text with every character escaped, and for 30 s of 24-bit stereo in base64.
const MAX_BYTES: usize = 16 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// The fields of a JSON object. Unknown ones are never parsed, and null means absent.
pub(crate) struct Fields(HashMap<String, Box<RawValue>>);

impl Fields {
    /// The content type is not checked, since `curl -d` calls everything a form.
    pub async fn read(body: Body) -> Result<Self, ApiError> {
        let too_slow = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive");
        let bytes = tokio::time::timeout(READ_TIMEOUT, collect(body)).await.map_err(too_slow)??;
        let bad = |message: String| ApiError::new(StatusCode::BAD_REQUEST, message);
        match serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)) {
            Ok(fields) => Ok(Self(fields)),
            Err(error) if error.is_data() => Err(bad("the body must be a JSON object".to_owned())),
            Err(error) => Err(bad(format!("the body is not valid JSON: {error}"))),
        }
    }

    /// `kind` completes "`name` must be ...".
    pub fn take<T: DeserializeOwned>(
        &mut self,
        name: &'static str,
        kind: &str,
    ) -> Result<Option<T>, ApiError> {
        let Some(value) = self.0.remove(name) else { return Ok(None) };
        serde_json::from_str(value.get())
            .map_err(|_| ApiError::invalid(name, format!("{name} must be {kind}")))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| !["null", "[]", "\"\""].contains(&value.get()))
    }

    pub fn string(&mut self, name: &'static str) -> Result<Option<String>, ApiError> {
        self.take(name, "a string of whole Unicode characters")
    }

    pub fn number(&mut self, name: &'static str) -> Result<Option<f32>, ApiError> {
        self.take(name, "a number")
    }
}

async fn collect(body: Body) -> Result<Vec<u8>, ApiError> {
    let (mut chunks, mut bytes, mut received) = (body.into_data_stream(), Vec::new(), 0);
    // A client that is still sending when the connection closes sees a reset instead of the error, so
    // a body is read some way past the limit.
    while received <= 4 * MAX_BYTES
        && let Some(chunk) = chunks.next().await
    {
        let chunk = chunk.map_err(|_| ApiError::new(StatusCode::BAD_REQUEST, "the body was cut short"))?;
        received += chunk.len();
        if received <= MAX_BYTES {
            bytes.extend_from_slice(&chunk);
        }
    }
    if received > MAX_BYTES {
        let message = format!("the body is larger than the limit of {} MiB", MAX_BYTES >> 20);
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    Ok(bytes)
}
