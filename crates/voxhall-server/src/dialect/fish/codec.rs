//! Fish Speech's codec routes, which answer in MessagePack however they are asked.

use axum::body::{Body, Bytes};
use axum::response::Response;
use half::f16;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use utoipa::ToSchema;
use utoipa_axum::routes;
use voxhall_engine::Codes;

use crate::budget::Lease;
use crate::dialect::fish;
use crate::error::ApiError;
use crate::http::body::Parsed;
use crate::http::lenient::{Audio, Whole, short_list};
use crate::tasks::codec::Rows;
use crate::{Routes, Server, blocking};

/// The last half float under 1. Fish's clients multiply by 32768, which would turn 1 into the lowest sample.
const LOUDEST: f32 = 1.0 - 1.0 / 2048.0;

#[derive(Deserialize, ToSchema)]
struct ClipsToEncode {
    /// Audio files.
    #[serde(default, deserialize_with = "short_list")]
    audios: Option<Vec<Audio>>,
    /// The loaded model whose codec is wanted.
    model: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct EncodedClips {
    /// By clip, then book, then frame.
    tokens: Vec<Vec<Vec<u32>>>,
}

#[derive(Deserialize, ToSchema)]
struct ClipsToDecode {
    /// By clip, then book, then frame.
    #[serde(default, deserialize_with = "short_list")]
    tokens: Option<Vec<Rows>>,
    /// The loaded model whose codec made them.
    model: Option<String>,
    /// 44100 unless given.
    sample_rate: Option<Whole>,
}

#[derive(Serialize, ToSchema)]
struct DecodedClips {
    /// Each is bare half floats, little-endian.
    #[schema(value_type = Vec<String>)]
    audios: Vec<ByteBuf>,
}

/// An answer that counts towards the budget until its caller has read it, since a few codes make many samples.
struct Leased {
    bytes: Bytes,
    _lease: Lease,
}

impl AsRef<[u8]> for Leased {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(encode)).routes(routes!(decode))
}

/// Turn recordings into a codec's codes
#[utoipa::path(
    post, path = "/v1/vqgan/encode", tag = "Fish Speech",
    request_body(content((ClipsToEncode = "application/json"), (ClipsToEncode = "application/msgpack"))),
    responses((status = OK, body = EncodedClips, content_type = "application/msgpack"))
)]
async fn encode(server: Server, Parsed(fields): Parsed<ClipsToEncode>) -> Result<Response, ApiError> {
    let codec = fish::codec(&server, fields.model.as_deref())?;
    let clips = server.encode_files(&codec, required("audios", fields.audios)?).await?;
    Ok(fish::packed(&EncodedClips { tokens: clips.iter().map(Codes::rows).collect() }))
}

/// Turn a codec's codes into samples
#[utoipa::path(
    post, path = "/v1/vqgan/decode", tag = "Fish Speech",
    request_body(content((ClipsToDecode = "application/json"), (ClipsToDecode = "application/msgpack"))),
    responses((status = OK, body = DecodedClips, content_type = "application/msgpack"))
)]
async fn decode(server: Server, Parsed(fields): Parsed<ClipsToDecode>) -> Result<Response, ApiError> {
    let (codec, rate) = (fish::codec(&server, fields.model.as_deref())?, fish::rate(fields.sample_rate)?);
    let clips = required("tokens", fields.tokens)?.into_iter().map(|rows| rows.into_codes("tokens", &codec));
    let (clips, mut lease) =
        server.decode_codes("tokens", &codec, clips.collect::<Result<_, _>>()?, rate).await?;
    let halves = |clip: Vec<f32>| {
        ByteBuf::from(
            clip.into_iter()
                .flat_map(|x| f16::from_f32(x.clamp(-1.0, LOUDEST)).to_le_bytes())
                .collect::<Vec<_>>(),
        )
    };
    let pack = move || fish::packed(&DecodedClips { audios: clips.into_iter().map(halves).collect() });
    let (head, body) = blocking(pack).await?.into_parts();
    let bytes = axum::body::to_bytes(body, usize::MAX).await.map_err(ApiError::internal)?;
    lease.shrink_to(bytes.len());
    Ok(Response::from_parts(head, Body::from(Bytes::from_owner(Leased { bytes, _lease: lease }))))
}

fn required<T>(field: &str, clips: Option<Vec<T>>) -> Result<Vec<T>, ApiError> {
    let refusal = || ApiError::violation(field, format!("{field} must hold at least one clip"));
    clips.filter(|clips| !clips.is_empty()).ok_or_else(refusal)
}
