//! Reads JSON, MessagePack or a form into a handler's type. Errors name the field and never repeat its value.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, StatusCode, header};
use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};

use crate::blocking;
use crate::error::ApiError;
use crate::visit::Visit;

/// Room for the 25 MB recordings that OpenAI takes.
pub(crate) const MAX_BYTES: usize = 32 << 20;
/// Anything longer is parsed off the threads that serve the sockets.
const QUICK_BYTES: usize = 64 << 10;
const MAX_DEPTH: usize = 64;
const MAX_PARTS: usize = 64;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syntax {
    Json,
    MessagePack,
    Form,
}

/// Unknown fields are skipped, and null means absent.
pub(crate) struct Parsed<T>(pub T);

/// For a handler that reads a body in more than one way.
pub(crate) struct Unparsed {
    pub syntax: Syntax,
    bytes: Bytes,
}

impl Syntax {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let kind = content_type(headers).split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        match kind.as_str() {
            "application/json" => Some(Self::Json),
            "application/msgpack" | "application/x-msgpack" | "application/vnd.msgpack" => {
                Some(Self::MessagePack)
            }
            "multipart/form-data" => Some(Self::Form),
            _ => None,
        }
    }

    pub async fn parse<T: DeserializeOwned + Send + 'static>(self, bytes: Bytes) -> Result<T, ApiError> {
        let is_quick = bytes.len() <= QUICK_BYTES;
        let parse = move || if self == Self::Json { from_json(&bytes) } else { from_message_pack(&bytes) };
        if is_quick { parse() } else { blocking(parse).await? }
    }
}

impl Unparsed {
    pub async fn parse<T: DeserializeOwned + Send + 'static>(&self) -> Result<T, ApiError> {
        self.syntax.parse(self.bytes.clone()).await
    }
}

impl<T: DeserializeOwned + Send + 'static, S: Sync + Send> FromRequest<S> for Parsed<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        Unparsed::from_request(request, state).await?.parse().await.map(Self)
    }
}

impl<S: Sync> FromRequest<S> for Unparsed {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let (head, body) = request.into_parts();
        let too_slow = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive");
        let mut bytes = tokio::time::timeout(READ_TIMEOUT, collect(body, Visit::of(&head.extensions)))
            .await
            .map_err(too_slow)??;
        // `curl -d` gives JSON the type of a plain form.
        let syntax = Syntax::of(&head.headers).unwrap_or(Syntax::Json);
        if syntax == Syntax::Form {
            bytes = repack_form(content_type(&head.headers), bytes).await?;
        }
        Ok(Self { syntax, bytes })
    }
}

fn content_type(headers: &HeaderMap) -> &str {
    headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ApiError> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let malformed = |error| ApiError::violation("", format!("the body is not valid JSON: {error}"));
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Err(ApiError::violation("", "the body must be a JSON object"));
    }
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    let value =
        serde_path_to_error::deserialize(&mut reader).map_err(|error| match error.inner().is_data() {
            true => explain(
                error.path(),
                error.inner().to_string().rsplit_once(" at line ").map_or("", |(cause, _)| cause),
            ),
            false => malformed(error.into_inner()),
        })?;
    reader.end().map(|()| value).map_err(malformed)
}

fn from_message_pack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ApiError> {
    if !matches!(bytes.first(), Some(0x80..=0x8f | 0xde | 0xdf)) {
        return Err(ApiError::violation("", "the body must be a MessagePack map"));
    }
    let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
    reader.set_max_depth(MAX_DEPTH);
    serde_path_to_error::deserialize(&mut reader).map_err(|error| match error.inner() {
        rmp_serde::decode::Error::Syntax(cause) => explain(error.path(), cause),
        _ => ApiError::violation("", "the body is not valid MessagePack, or is nested too deeply"),
    })
}

/// serde's own message would quote the value.
fn explain(path: &serde_path_to_error::Path, cause: &str) -> ApiError {
    let field: String = path.to_string().chars().take(64).collect();
    let named = |prefix| cause.strip_prefix(prefix).and_then(|rest: &str| rest.strip_suffix('`'));
    match (named("missing field `"), named("duplicate field `"), cause.rsplit_once(", expected ")) {
        (Some(name), ..) => ApiError::violation(name, format!("{name} is required")),
        (_, Some(name), _) => ApiError::violation(name, format!("{name} is given twice")),
        (.., Some((_, kind))) => ApiError::violation(&field, format!("{field} must be {kind}")),
        _ => ApiError::violation(&field, format!("{field} is not valid")),
    }
}

/// A form's field: a file, or text.
struct Part {
    bytes: Bytes,
    is_file: bool,
}

impl Serialize for Part {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match std::str::from_utf8(&self.bytes) {
            Ok(text) if !self.is_file => serializer.serialize_str(text),
            _ => serializer.serialize_bytes(&self.bytes),
        }
    }
}

/// Turns a form into MessagePack, so that the same types can read it.
async fn repack_form(content_type: &str, bytes: Bytes) -> Result<Bytes, ApiError> {
    let malformed = |_| ApiError::violation("", "the body is not a valid multipart form");
    let boundary = multer::parse_boundary(content_type).map_err(malformed)?;
    let mut form = multer::Multipart::new(stream::iter([Ok::<_, multer::Error>(bytes)]), boundary);
    let mut parts = BTreeMap::new();
    for _ in 0..=MAX_PARTS {
        let Some(field) = form.next_field().await.map_err(malformed)? else {
            return rmp_serde::to_vec(&parts).map(Bytes::from).map_err(ApiError::internal);
        };
        let (name, is_file) = (field.name().unwrap_or_default().to_owned(), field.file_name().is_some());
        let mut bytes = field.bytes().await.map_err(malformed)?;
        // The items of a list come as parts of one name, and are joined by commas.
        if let Some(Part { bytes: earlier, .. }) =
            parts.get(&name).filter(|_| name.ends_with("[]") && bytes.len() < QUICK_BYTES)
        {
            bytes = [&earlier[..], &bytes].join(&b',').into();
        }
        parts.insert(name, Part { bytes, is_file });
    }
    Err(ApiError::violation("", format!("the form has more than {MAX_PARTS} parts")))
}

/// A client that is still sending would see a reset, and not the advice to try again.
pub(crate) async fn discard(body: Body) {
    let chunks = body.into_data_stream().take_while(|chunk| std::future::ready(chunk.is_ok()));
    drop(tokio::time::timeout(DISCARD_TIMEOUT, chunks.count()).await);
}

async fn collect(body: Body, visit: Option<&Visit>) -> Result<Bytes, ApiError> {
    let (mut chunks, mut bytes, mut received) = (body.into_data_stream(), Vec::new(), 0);
    // A client that is still sending when the connection closes sees a reset instead of the error, so
    // a body is read some way past the limit.
    while received <= 4 * MAX_BYTES
        && let Some(chunk) = chunks.next().await
    {
        let chunk = chunk.map_err(|_| ApiError::new(StatusCode::BAD_REQUEST, "the body was cut short"))?;
        received += chunk.len();
        if received <= MAX_BYTES {
            if received > QUICK_BYTES && visit.is_some_and(|visit| !visit.reserve(chunk.len())) {
                drop(bytes);
                discard(Body::from_stream(chunks)).await;
                return Err(ApiError::unavailable(
                    "too many large requests are in progress; try again shortly",
                ));
            }
            bytes.extend_from_slice(&chunk);
        }
    }
    if received > MAX_BYTES {
        let message = format!("the body is larger than the limit of {} MiB", MAX_BYTES >> 20);
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    Ok(bytes.into())
}
