//! Wyoming's framing: a line of JSON, more JSON, then a payload.

use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, StreamExt};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use crate::error::ApiError;

/// Room for the default longest text, with every character escaped.
const MAX_PART_BYTES: u64 = 4 << 20;
const VERSION: &str = "1.8.0";

pub(super) struct Event {
    pub kind: String,
    pub data: Map<String, Value>,
}

#[derive(Deserialize)]
struct Header {
    r#type: String,
    data: Option<Map<String, Value>>,
    data_length: Option<u64>,
    payload_length: Option<u64>,
}

/// Waiting for an event may be given up without losing it.
pub(super) fn events(
    reader: impl AsyncRead + Send + Unpin + 'static,
) -> BoxStream<'static, Result<Event, ApiError>> {
    stream::try_unfold(BufReader::new(reader), |mut reader| async {
        Ok(read(&mut reader).await?.map(|event| (event, reader)))
    })
    .boxed()
}

/// How many events there are before the first fault. It is for fuzzing.
pub fn count_events(bytes: Vec<u8>) -> usize {
    let events = events(std::io::Cursor::new(bytes)).filter(|event| std::future::ready(event.is_ok()));
    events.count().now_or_never().unwrap_or(0)
}

async fn read(reader: &mut BufReader<impl AsyncRead + Unpin>) -> Result<Option<Event>, ApiError> {
    let malformed = || {
        ApiError::invalid("", format!("the event is malformed, or larger than {} MiB", MAX_PART_BYTES >> 20))
    };
    let mut line = Vec::new();
    if reader.take(MAX_PART_BYTES).read_until(b'\n', &mut line).await.unwrap_or(0) == 0 {
        return Ok(None);
    }
    let header: Header = serde_json::from_slice(&line).map_err(|_| malformed())?;
    let mut parts = [Vec::new(), Vec::new()];
    for (part, len) in
        parts.iter_mut().zip([header.data_length, header.payload_length].map(Option::unwrap_or_default))
    {
        if len > MAX_PART_BYTES || reader.take(len).read_to_end(part).await.ok() != Some(len as usize) {
            return Err(malformed());
        }
    }
    let mut data = header.data.unwrap_or_default();
    if !parts[0].is_empty() {
        data.extend(serde_json::from_slice::<Map<_, _>>(&parts[0]).map_err(|_| malformed())?);
    }
    Ok(Some(Event { kind: header.r#type, data }))
}

pub(super) fn write(kind: &str, data: &Value, payload: &[u8], bytes: &mut Vec<u8>) {
    let data = data.to_string();
    let mut header = json!({"type": kind, "version": VERSION, "data_length": data.len()});
    if !payload.is_empty() {
        header["payload_length"] = payload.len().into();
    }
    bytes.extend([format!("{header}\n{data}").as_bytes(), payload].concat());
}
